"""Predicted memory and time against published measurements, and the cost of a frontier.

With --write, it also makes datasets/gpu_efficiencies.csv from the same measurements.
"""

import argparse
import csv
import math
import statistics
import sys
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from scipy.optimize import minimize_scalar
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers import AutoConfig

from transformerbench.pipeline.files import GPU_EFFICIENCIES
from transformerbench.simulator.catalogue import GpuSpec, find_gpu
from transformerbench.simulator.memory import MIB, memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.recording import Recording
from transformerbench.simulator.records import Workload
from transformerbench.simulator.timing import HOST_SECONDS, Calibration, step_seconds

LARGE = {"hidden_size": 1024, "intermediate_size": 4096}
LARGE |= {"num_hidden_layers": 24, "num_attention_heads": 16}
CONFIGS = {
    "bert": AutoConfig.for_model("bert"),
    "bert-large": AutoConfig.for_model("bert", **LARGE),
    "distilbert": AutoConfig.for_model("distilbert"),
}
PAGES = {
    "bert_base_a100": ("bert", "A100 SXM 80GB"),
    "distilbert_rtx2060": ("distilbert", "RTX 2060"),
}
BARE = Workload(optimizer="none", head="masked-lm", attention="eager")
INFERENCE = Workload(mode="inference", optimizer="none", attention="eager")
FINE_TUNING = Workload(attention="eager")
EPOCH_SECONDS = {"K80": 447, "T4": 257, "P100": 136}  # Chris McCormick, July 2020
GPU_BOUND = 1.4  # times the host's time; only such a step says much about the GPU

Timing = tuple[Recording, float]


@cache
def predictor(model: str, workload: Workload) -> Predictor:
    return Predictor(CONFIGS[model], workload)


def recording_of(model: str, workload: Workload, gpu: GpuSpec, row: dict[str, str]) -> Recording:
    length = int(row.get("seq_len") or row["max_len"])
    return predictor(model, workload).recordings(gpu).at(int(row["batch_size"]), length)


def read(folder: Path, name: str) -> list[dict[str, str]]:
    with (folder / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def report(what: str, errors: Iterable[float], median: float = 0, worst: float = 0) -> bool:
    sizes = [abs(error) for error in errors]
    middle, most = statistics.median(sizes), max(sizes)
    met = middle <= (median or math.inf) and most <= (worst or math.inf)
    targets = [
        f"{name} {goal:.0%}" for name, goal in (("median", median), ("worst", worst)) if goal
    ]
    verdict = "" if met else " MISSED"
    print(f"| {what} | {len(sizes)} | {middle:.1%} | {most:.1%} | {', '.join(targets)}{verdict} |")
    return met


def memory(folder: Path) -> list[bool]:
    met = []
    for name, (model, gpu_name) in PAGES.items():
        for attention in ("eager", "sdpa"):
            gpu, workload = find_gpu(gpu_name), BARE.but(dtype="fp16", attention=attention)
            errors = (
                memory_on(recording_of(model, workload, gpu, row), gpu).allocated_mib
                / (float(row[f"{attention}_peak_mb"]) * 1e6 / MIB)
                - 1
                for row in read(folder, name)
            )
            met.append(report(f"Allocated: {model}, {gpu_name}, {attention}", errors, 0.04, 0.12))
    k80, fine_tuning = find_gpu("K80"), predictor("bert", FINE_TUNING)
    errors = (
        memory_on(recording_of("bert", FINE_TUNING, k80, row), k80).used_mib
        / int(row["mem_use_mib"])
        - 1
        for row in read(folder, "k80_memory")
        if row["mem_use_mib"] != "-1"
    )
    met.append(report("Used: bert, K80", errors, worst=0.07))
    outside = []
    for row in read(folder, "k80_frontier"):
        fit = fine_tuning.frontier(k80, int(row["batch_size"])).longest_fit
        low, high = int(row["largest_len_fit"]), int(row["smallest_len_oom"] or 512)
        outside.append(fit / min(max(fit, low), high) - 1)
    return [*met, report("Longest length, outside its bracket: bert, K80", outside, worst=0.07)]


def calibrated(gpu: GpuSpec, workload: Workload, timings: list[Timing], source: str) -> Calibration:
    timings = [(t, s) for t, s in timings if s > GPU_BOUND * HOST_SECONDS * len(t.kinds)]

    def misfit(share: float) -> float:
        shares = (share, share)  # each of these steps multiplies in one dtype only
        guesses = [step_seconds(recording, gpu, workload.dtype, shares) for recording, _ in timings]
        return float(np.square(np.log(guesses) - np.log([s for _, s in timings])).sum())

    assert timings
    share = round(minimize_scalar(misfit, bounds=(0.05, 1)).x, 3)
    return Calibration(gpu.name, workload.dtype, workload.attention, share, source)


def latencies(folder: Path, mode: str) -> dict[GpuSpec, list[Timing]]:
    found: dict[GpuSpec, list[Timing]] = {}
    for row in read(folder, "bert_large_latency"):
        if row["mode"] == mode:
            gpu = find_gpu(row["gpu"])
            recording = recording_of("bert-large", INFERENCE if mode == "inf" else BARE, gpu, row)
            found.setdefault(gpu, []).append((recording, float(row["e2e_ms"]) / 1e3))
    return found


def times(folder: Path) -> tuple[list[bool], list[Calibration]]:
    known = [
        calibrated(gpu, INFERENCE, timings, "NeuSight's BERT-large inference")
        for gpu, timings in latencies(folder, "inf").items()
    ]
    training, fine_tuning = predictor("bert-large", BARE), predictor("bert", FINE_TUNING)
    training.known = fine_tuning.known = list(known)
    guessed = [
        (training.seconds(gpu, recording), seconds)
        for gpu, timings in latencies(folder, "train").items()
        for recording, seconds in timings
    ]
    errors = [likely / seconds - 1 for (likely, _, _), seconds in guessed]
    met = [report("Step: bert-large training, calibrated on inference", errors, median=0.12)]
    for name, (model, gpu_name) in PAGES.items():
        for attention in ("eager", "sdpa"):
            gpu, workload = find_gpu(gpu_name), BARE.but(dtype="fp16", attention=attention)
            rows = read(folder, name)
            timings = [
                (recording_of(model, workload, gpu, r), float(r[f"{attention}_s"])) for r in rows
            ]
            known.append(calibrated(gpu, workload, timings, f"Transformers' page on {model}"))
            predictor(model, workload).known = list(known)
            own = [(predictor(model, workload).seconds(gpu, t), s) for t, s in timings]
            errors = [likely / seconds - 1 for (likely, _, _), seconds in own]
            report(f"Step: {model}, {gpu_name}, {attention}, calibrated on these", errors)
            guessed += own
    inside = sum(low <= seconds <= high for (_, low, high), seconds in guessed)
    print(f"\n{inside} of these {len(guessed)} steps lie within their predicted range.")
    steps = {
        name: fine_tuning.seconds(gpu, fine_tuning.recordings(gpu).at(16, 128))[0]
        for name, gpu in zip(EPOCH_SECONDS, map(find_gpu, EPOCH_SECONDS), strict=True)
    }
    for name, seconds in steps.items():
        published = EPOCH_SECONDS[name] / EPOCH_SECONDS["P100"]
        print(
            f"{name}: {seconds / steps['P100']:.2f} times the P100's epoch; published "
            f"{published:.2f}"
        )
    # The K80 has no published step time. Its ratio to the P100 comes in only after the check.
    k80, seconds = find_gpu("K80"), steps["P100"] * EPOCH_SECONDS["K80"] / EPOCH_SECONDS["P100"]
    timing = (fine_tuning.recordings(k80).at(16, 128), seconds)
    known.append(calibrated(k80, FINE_TUNING, [timing], "a published epoch, against the P100's"))
    return [*met, sorted(steps, key=steps.get) == sorted(steps, key=EPOCH_SECONDS.get)], known


def cost(folder: Path) -> bool:
    """Both runs start from the config, and neither finds anything that the other has traced."""
    k80, sizes = find_gpu("K80"), [int(r["batch_size"]) for r in read(folder, "k80_frontier")]
    ratios = []
    for _ in range(3):
        FakeTensorMode.cache_clear()
        start = time.perf_counter()
        Predictor(CONFIGS["bert"], FINE_TUNING).recordings(k80).trace(16, 128)
        FakeTensorMode.cache_clear()
        middle = time.perf_counter()
        fresh = Predictor(CONFIGS["bert"], FINE_TUNING)
        for size in sizes:
            fresh.frontier(k80, size)
        one, nine = middle - start, time.perf_counter() - middle
        ratios.append(nine / one)
        print(
            f"One step {one:.2f} s, a frontier of {len(sizes)} points {nine:.2f} s: "
            f"{nine / one:.1f}×"
        )
    return statistics.median(ratios) <= 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with the published tables, such as k80_memory.csv"
    )
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    print("| Quantity | Points | Median error | Worst | Target |\n|---|---|---|---|---|")
    met = memory(given.folder)
    in_time, known = times(given.folder)
    if given.write:
        with GPU_EFFICIENCIES.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([Calibration._fields, *known])
    if not all([*met, *in_time, cost(given.folder)]):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
