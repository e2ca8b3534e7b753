"""Predicted memory and time against published measurements, and the cost of a prediction.

With --write, it also makes datasets/gpu_efficiencies.csv from the same measurements.

BERT's and DistilBERT's allocated memory and times are from the Transformers documentation (torch
2.2 and 2.3). BERT-base's other times are PyTorch's, from NVIDIA's FasterTransformer guide.
BERT-large's are NeuSight's, whose inference times calibrate fp32. Lambda's throughputs in mixed
precision give only the ratios between GPUs.

Llama's figures are optimum-benchmark's, with Transformers 4.35. That release copied all logits to
fp32 and held the key-value cache twice, so both are added to our predictions. Mistral's full tuning
seems to have used AdamW's `foreach` kernels, which need a temporary copy of the weights. We predict
the fused ones, which the Trainer now uses.

The K80's figures are Chris McCormick's (July 2020). Its CUDA context is fitted to them, and so
includes the libraries of that year. For each batch size, he gives a length that fits and one that
fails, and our error is how far the prediction lies outside that range. His epochs are compared at
the K80's assumed efficiency. The efficiency that we ship for it is calibrated on them.
"""

import argparse
import csv
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from scipy.optimize import minimize_scalar
from torch._subclasses.fake_tensor import FakeTensorMode

import published
from published import CONFIGS, FINE_TUNING, PAGES, Step, predictor, read
from transformerbench.jobs.rows import grouped
from transformerbench.simulator.catalogue import find_gpu
from transformerbench.simulator.efficiency import SAME_CORES, CalibratedShare, chip
from transformerbench.simulator.memory import MIB, memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.timing import HOST_SECONDS, step_seconds
from transformerbench.storage.files import GPU_EFFICIENCIES
from transformerbench.wording import listing

EPOCH_SECONDS = {"K80": 447, "T4": 257, "P100": 136}  # Chris McCormick, July 2020
GPU_BOUND = 1.4  # times the host's time; only such a step says much about the GPU
LARGE_BATCH = 3072  # tokens
ATTENTIONS = ("eager", "sdpa")
FIT_OPTIONS = (
    "--lora 16 --weights nf4 --head causal-lm --gradient-checkpointing",
    "--lora 16 --weights bf16 --head causal-lm --gpu l4",
    "--gpu t4",
    "--new-tokens 512 --weights bf16",
)
FIT_SECONDS = 30


def report(
    what: str, errors: Iterable[float], median: float = 0, worst: float = 0, inside: str = ""
) -> bool:
    sizes = [abs(error) for error in errors]
    middle, most = statistics.median(sizes), max(sizes)
    met = middle <= (median or math.inf) and most <= (worst or math.inf)
    goals = (("median", median), ("worst", worst))
    target = ", ".join(f"{name} {goal:.0%}" for name, goal in goals if goal)
    verdict = "" if met else " MISSED"
    print(f"| {what} | {len(sizes)} | {middle:.1%} | {most:.1%} | {inside} | {target}{verdict} |")
    return met


def report_times(
    what: str, tried: list[tuple[Step, list[CalibratedShare]]], median: float = 0, inside: float = 0
) -> bool:
    """Each step comes with the calibrations that its prediction may use."""
    ranges = [(step.seconds, *step.predicted(known)) for step, known in tried]
    within = sum(low <= seconds <= high for seconds, _, low, high in ranges)
    errors = [likely / seconds - 1 for seconds, likely, _, _ in ranges]
    enough = within >= inside * len(ranges)
    return report(what, errors, median, inside=f"{within}{'' if enough else ' MISSED'}") and enough


def allocated_mb(step: Step) -> float:
    return memory_on(step.recording, step.gpu).allocated_mib * MIB / 1e6


def memory(folder: Path) -> list[bool]:
    met = []
    for name, (model, gpu_name) in PAGES.items():
        for attention in ATTENTIONS:
            steps = published.page(folder, name, attention)
            errors = (allocated_mb(s) / float(s.cells[f"{attention}_peak_mb"]) - 1 for s in steps)
            met.append(report(f"Allocated: {model}, {gpu_name}, {attention}", errors, 0.04, 0.12))
    k80, fine_tuning = find_gpu("K80"), predictor("bert", FINE_TUNING)
    at = fine_tuning.recordings(k80).at
    errors = (
        memory_on(at(int(row["batch_size"]), int(row["max_len"])), k80).used_mib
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


def large_models_memory(folder: Path) -> list[bool]:
    training = [
        1e6 * allocated_mb(step) / int(step.cells["peak_allocated_bytes"]) - 1
        for step in published.mistral(folder)
    ]
    prefill, generation = [], []
    for prompt, whole in zip(published.llama(folder), published.llama(folder, True), strict=True):
        # That Transformers release copied all logits to fp32, and held the cache twice.
        logits_mb = 4 * prompt.rows * prompt.length * CONFIGS["llama"].vocab_size / 1e6
        cache_mb = memory_on(whole.recording, whole.gpu).cache_mib * MIB / 1e6
        prefill.append(
            (allocated_mb(prompt) + logits_mb) / int(prompt.cells["prefill_peak_mb"]) - 1
        )
        generation.append(
            (allocated_mb(whole) + cache_mb) / int(whole.cells["generate_peak_mb"]) - 1
        )
    return [
        report("Allocated: mistral training", training, median=0.08),
        report("Allocated: llama prefill", prefill, median=0.05),
        report("Allocated: llama generation", generation, worst=0.05),
    ]


def calibrate(steps: list[Step]) -> list[CalibratedShare]:
    """One share for each chip and kind of core, whatever the model and the attention."""

    def cores(step: Step) -> tuple[object, ...]:
        return chip(step.gpu), SAME_CORES.get(step.workload.dtype, step.workload.dtype)

    bound = [s for s in steps if s.seconds > GPU_BOUND * HOST_SECONDS * len(s.recording.kinds)]
    known = []
    for same in grouped(bound, cores):
        share, source = best_share(same), listing(step.source for step in same)
        settings = {(s.gpu.name, s.workload.dtype, s.workload.attention): None for s in same}
        known += [CalibratedShare(*setting, share, source) for setting in settings]
    return known


def best_share(steps: list[Step]) -> float:
    """Each source counts as much as any other, however many rows it has."""
    by_source = [[(s, s.recording) for s in own] for own in grouped(steps, lambda s: s.source)]

    def misfit(share: float) -> float:
        shares = (share, share)  # each of these steps multiplies in one dtype only
        return sum(
            statistics.fmean(
                math.log(step_seconds(recording, s.gpu, s.workload.dtype, shares) / s.seconds) ** 2
                for s, recording in own
            )
            for own in by_source
        )

    return round(minimize_scalar(misfit, bounds=(0.05, 1)).x, 3)


def times(folder: Path) -> tuple[list[bool], list[CalibratedShare]]:
    pages = {(n, a): published.page(folder, n, a) for n in PAGES for a in ATTENTIONS}
    half, tf32 = published.guide(folder, "fp16"), published.guide(folder, "tf32")
    large_models = {"mistral training": published.mistral(folder)}
    large_models["llama prefill"] = published.llama(folder)
    # The guide's smaller batches wait for hosts that are slower than we assume.
    large = [step for step in half + tf32 if step.rows * step.length >= LARGE_BATCH]
    steps = published.neusight(folder, "inf") + large
    steps += [step for table in (*pages.values(), *large_models.values()) for step in table]
    known = calibrate(steps)

    def with_all(tried: list[Step]) -> list[tuple[Step, list[CalibratedShare]]]:
        return [(step, known) for step in tried]

    training = with_all(published.neusight(folder, "train"))
    met = [report_times("Step: bert-large training, calibrated on inference", training, 0.12)]
    report_times(
        "Step: NVIDIA's bert, fp32, not calibrated on", with_all(published.guide(folder, "fp32"))
    )
    for (name, attention), table in pages.items():
        report_times(f"Step: {', '.join(PAGES[name])}, {attention}", with_all(table))
    for name, table in large_models.items():
        met.append(report_times(f"Step: {name}", with_all(table), 0.15))
        others = calibrate([step for step in steps if step.source != table[0].source])
        report_times(f"Step: {name}, that table left out", [(step, others) for step in table])
    report_times("Whole generation: llama", with_all(published.llama(folder, True)))
    report_times("Step: NVIDIA's bert, fp16, every batch", with_all(half))
    left_out = []
    for own in grouped((s for s in large if s in half), lambda s: s.gpu):
        # Its other forms go too, and its measurements in every dtype.
        others = calibrate([s for s in steps if not s.gpu.name.startswith(own[0].cells["gpu"])])
        left_out += [(step, others) for step in own]
    met.append(report_times("Step: NVIDIA's bert, fp16, GPU left out", left_out, 0.2, 0.9))
    first, *others = published.lambda_labs(folder)
    scale = first.seconds / first.predicted(known)[0]
    errors = (scale * step.predicted(known)[0] / step.seconds - 1 for step in others)
    report(f"Ratio to the {first.gpu.name}: Lambda's bert training, fp16", errors)
    return [*met, never_beats_fused_code(half, known)], known


def never_beats_fused_code(steps: list[Step], known: list[CalibratedShare]) -> bool:
    fused = [replace(step, workload=step.workload.but(attention="sdpa")) for step in steps]
    least = min(1e3 * step.predicted(known)[0] / float(step.cells["ft_ms"]) for step in fused)
    print(f"\nWith sdpa, a prediction takes at least {least:.2f} times NVIDIA's own fused code.")
    return least >= 1


def old_epochs(known: list[CalibratedShare]) -> tuple[bool, list[CalibratedShare]]:
    """The K80 has no published step time. Its ratio to the P100 comes in only after the check."""
    source = "a published epoch, against the P100's"
    steps = {
        n: Step(source, "bert", FINE_TUNING, find_gpu(n), 16, 128, 0, {}) for n in EPOCH_SECONDS
    }
    seconds = {name: step.predicted(known)[0] for name, step in steps.items()}
    ratios = {name: epoch / EPOCH_SECONDS["P100"] for name, epoch in EPOCH_SECONDS.items()}
    for name in steps:
        predicted = seconds[name] / seconds["P100"]
        print(f"{name}: {predicted:.2f} times the P100's epoch; published {ratios[name]:.2f}")
    k80 = replace(steps["K80"], seconds=ratios["K80"] * seconds["P100"])
    return sorted(steps, key=seconds.get) == sorted(steps, key=ratios.get), calibrate([k80])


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


def cost_of_fit() -> bool:
    """The whole command for Mistral-7B, imports included."""
    slowest = 0.0
    with tempfile.TemporaryDirectory() as folder:
        CONFIGS["mistral"].save_pretrained(folder)
        command = [Path(sys.executable).with_name("transformerbench"), "fit", folder]
        for options in FIT_OPTIONS:
            start, shape = time.perf_counter(), ["--batch-size", "8", "--length", "2048"]
            subprocess.run([*command, *shape, *options.split()], check=True, capture_output=True)
            slowest = max(slowest, seconds := time.perf_counter() - start)
            print(f"fit {options}: {seconds:.1f} s")
    return slowest <= FIT_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with the published tables, such as k80_memory.csv"
    )
    parser.add_argument("--write", action="store_true")
    given = parser.parse_args()
    print("| Quantity | Points | Median error | Worst | In range | Target |\n" + "|---" * 6 + "|")
    met = memory(given.folder) + large_models_memory(given.folder)
    in_time, known = times(given.folder)
    in_order, k80 = old_epochs(known)
    if given.write:
        with GPU_EFFICIENCIES.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([CalibratedShare._fields, *known, *k80])
    if not all([*met, *in_time, in_order, cost(given.folder), cost_of_fit()]):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
