"""How preparing, describing and tokenizing grow from 100,000 rows to 1,000,000.

    python benchmarks/large_tables.py

Each step is the pipeline's own job, in a process of its own, on a generated table. Exits with 1
if a row of the large table costs over 1.25 times a row of the small one, or at 2 GiB of memory.
Starting a job is timed on 100 rows and taken off, or it would flatter the large table.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import numpy as np

from transformerbench.experiments.registry import EXPERIMENTS, STUDY_SCHEMA
from transformerbench.pipeline.plan import Plan
from transformerbench.storage.files import LOCK
from transformerbench.storage.records import read_stored
from transformerbench.study.loading import load_study
from transformerbench.study.lock import Lock

ROOT = Path(__file__).resolve().parents[1]
STARTING, SMALL, LARGE = 100, 100_000, 1_000_000
MOST_GROWTH = 1.25
MOST_MIB = 2048
STEPS = ["check", "prepare", "describe", "tokenize"]
CHECK = """
from transformerbench.experiments.registry import STUDY_SCHEMA
from transformerbench.study.loading import load_study
from transformerbench.study.lock import resolve
resolve(load_study(STUDY_SCHEMA)).save()
"""
WRITE = "import runpy, sys; runpy.run_path(sys.argv[1])['write_table'](*sys.argv[2:])"


def write_table(path: str, rows: str, words: str) -> None:
    """Distinct texts of skewed lengths, from the samples' words, with commas, quotes and emoji."""
    sample = "".join(p.read_text("utf-8") for p in sorted(ROOT.glob("datasets/*s.csv")))
    vocabulary = np.array([*sample.split(), "café", "🙂"], object)
    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(int(words)) - 0.32, 0.8, int(rows)).astype(int) + 1
    table = (
        {"text": f"{row} " + " ".join(random.choice(vocabulary, length)), "label": row % 7}
        for row, length in enumerate(lengths.tolist())
    )
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        if path.endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in table)
        else:
            writer = csv.DictWriter(file, ["text", "label"])
            writer.writeheader()
            writer.writerows(table)


def measured(*arguments: object) -> tuple[float, float]:
    """A process's seconds and peak resident MiB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-P", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed.")
    units_per_mib = 2**20 if sys.platform == "darwin" else 2**10
    return time.perf_counter() - start, usage.ru_maxrss / units_per_mib


def costs(rows: int, given: argparse.Namespace) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        table = Path(f"table.{given.format}")
        measured("-c", WRITE, ROOT / "benchmarks/large_tables.py", table, rows, given.words)
        dataset = {"path": str(table), "text": "text", "label": "label"}
        study = {"device": "cpu", "models": [given.model], "datasets": [dataset], "inference": {}}
        Path("config.yaml").write_text(json.dumps(study))
        found = {"check": measured("-c", CHECK)}
        plan = Plan(EXPERIMENTS, load_study(STUDY_SCHEMA), read_stored(LOCK, Lock), ROOT)
        for spec in (job.spec for job in plan.jobs.values() if job.spec.step in STEPS):
            found[spec.step] = measured(plan.script(spec.step), spec.model_dump_json())
            if json.loads(spec.record.read_bytes())["result"].get("rows", rows) != rows:
                sys.exit(f"{spec.step} lost rows.")
        print(f"{rows:,} rows, {table.stat().st_size / 2**20:,.0f} MiB", flush=True)
        os.chdir(ROOT)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--words", type=int, default=60, help="in the mean row")
    parser.add_argument("--format", choices=["csv", "jsonl"], default="csv")
    given = parser.parse_args()
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    costs(STARTING, given)  # fetches the tokenizer, and warms the disk's cache
    starting = costs(STARTING, given)
    # The small table runs ten times, half before the large one and half after. So both sizes do
    # as much work, and meet the same drift.
    runs = [costs(rows, given) for rows in [SMALL] * 5 + [LARGE] + [SMALL] * 5]
    large = runs.pop(5)

    print("step      start, s  100,000, s  1,000,000, s  cost of a row  peak MiB")
    missed = []
    for step in STEPS:
        start, (seconds, mib) = starting[step][0], large[step]
        small = fmean(run[step][0] for run in runs)
        growth = (seconds - start) / LARGE / ((small - start) / SMALL)
        print(f"{step:<9}{start:>9.1f}{small:>12.1f}{seconds:>14.1f}{growth:>14.2f}×{mib:>10.0f}")
        if growth > MOST_GROWTH or mib >= MOST_MIB:
            missed.append(step)
    if missed:
        sys.exit(f"The target is missed for {', '.join(missed)}.")


if __name__ == "__main__":
    main()
