"""The highest rate that a study reports, checked by MLPerf's LoadGen in its server scenario.

It runs a study with a `serving` section, and then the code that the study hands over, in as many
processes as it says. 80% of the rate must hold the limit, and 150% must not.
"""

import argparse
import csv
import multiprocessing
import queue
import re
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import Any, NamedTuple

import yaml

SHARES = {0.8: True, 1.5: False}  # of the reported rate, and whether each must hold
FEWEST_QUERIES = 1000  # for each process; LoadGen needs several hundred to pass a 99th percentile


class Verdict(NamedTuple):
    valid: bool
    p99_ms: float
    queries: int


def reported(given: argparse.Namespace) -> dict[str, str]:
    study = {
        "device": "cpu",
        "models": [given.model],
        "datasets": [{"path": str(given.table), "text": given.text}],
        "serving": {"requests_per_second": 200, "p99_ms": given.p99_ms, "gpus": []},
    }
    Path("config.yaml").write_text(yaml.safe_dump(study), "utf-8")
    command = [Path(sys.executable).with_name("transformerbench"), "run"]
    subprocess.run(command, check=True, capture_output=True)
    with Path("results/tables/capacity.csv").open(newline="", encoding="utf-8") as file:
        return next(csv.DictReader(file))


def under_loadgen(
    row: dict[str, str], texts: list[str], rate: float, seconds: float, ready: Barrier, seed: int
) -> Verdict:
    import mlperf_loadgen as loadgen

    handed_over: dict[str, Any] = {}
    exec(row["code"], handed_over)
    batcher, refused = handed_over["batcher"], []
    for future in list(map(batcher.submit, texts[:64])):
        future.result()

    def complete(query: int, _: Future[Any] | None = None) -> None:
        loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query, 0, 0)])

    def issue(samples: list[Any]) -> None:
        for sample in samples:
            try:
                batcher.submit(texts[sample.index]).add_done_callback(partial(complete, sample.id))
            except queue.Full:
                refused.append(sample.id)

    def flush() -> None:
        """LoadGen knows no refusal, so such a query is answered only now, which makes it late."""
        for query in refused:
            complete(query)

    settings = loadgen.TestSettings()
    settings.scenario, settings.mode = loadgen.TestScenario.Server, loadgen.TestMode.PerformanceOnly
    settings.server_target_qps = rate
    settings.server_target_latency_ns = round(1e6 * float(row["asked_p99_ms"]))
    settings.server_target_latency_percentile = 0.99
    settings.min_duration_ms, settings.min_query_count = round(1e3 * seconds), FEWEST_QUERIES
    settings.schedule_rng_seed = settings.sample_index_rng_seed = seed
    with tempfile.TemporaryDirectory() as folder:
        logs = loadgen.LogSettings()
        logs.log_output.outdir, logs.enable_trace = folder, False
        system = loadgen.ConstructSUT(issue, flush)
        samples = loadgen.ConstructQSL(len(texts), len(texts), lambda _: None, lambda _: None)
        ready.wait()
        loadgen.StartTestWithLogSettings(system, samples, settings, logs)
        loadgen.DestroyQSL(samples)
        loadgen.DestroySUT(system)
        summary = Path(folder, "mlperf_log_summary.txt").read_text("utf-8")
        detail = Path(folder, "mlperf_log_detail.txt").read_text("utf-8")
    (p99_ns,) = re.findall(r"^99.00 percentile latency \(ns\)\s*: (\d+)", summary, re.MULTILINE)
    (queries,) = re.findall(r'"result_query_count", "value": (\d+)', detail)
    return Verdict("Result is : VALID" in summary, int(p99_ns) / 1e6, int(queries))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=lambda path: Path(path).resolve(), help="a CSV file")
    parser.add_argument("--text", default="text", help="its column of texts")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--p99-ms", type=float, default=100)
    parser.add_argument("--seconds", type=float, default=60, help="of each LoadGen run")
    given = parser.parse_args()
    with given.table.open(newline="", encoding="utf-8") as file:
        texts = [text for row in csv.DictReader(file) if (text := row[given.text].strip())]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        row = reported(given)
    if not (highest := float(row["requests_per_second"])):
        sys.exit("No rate holds this limit.")
    processes, met, spawn = int(row["processes"]), [], multiprocessing.get_context("spawn")
    print(
        f"Reported: {highest:.1f} requests a second at a p99 of {float(row['p99_ms']):.1f} ms, in "
        f"{processes} process(es) of\n\n{row['code']}\n"
    )
    print("| Share | Rate | Queries | Worst p99, ms | LoadGen |\n" + "|---" * 5 + "|")
    for share, must_hold in SHARES.items():
        with spawn.Manager() as manager, ProcessPoolExecutor(processes, spawn) as pool:
            load = share * highest / processes, given.seconds, manager.Barrier(processes)
            verdicts = list(pool.map(partial(under_loadgen, row, texts, *load), range(processes)))
        # Under too much load, no process may be valid. Under less, all must be.
        met.append({verdict.valid for verdict in verdicts} == {must_hold})
        words = ", ".join("valid" if verdict.valid else "invalid" for verdict in verdicts)
        print(
            f"| {share:.0%} | {share * highest:.1f} | {sum(v.queries for v in verdicts):,} | "
            f"{max(v.p99_ms for v in verdicts):,.1f} | {words}{'' if met[-1] else ' MISSED'} |"
        )
    if not all(met):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
