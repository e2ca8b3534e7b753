"""`transformerbench trace`: where the time of any PyTorch profiler trace goes."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from transformerbench.cli.terminal import show_fact, show_table
from transformerbench.errors import UserError, local_file
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.peaks import peaks_of
from transformerbench.storage.progress import Progress
from transformerbench.study.lock import resolve_devices, resolve_threads
from transformerbench.traces import topdown
from transformerbench.traces.advice import advice, verdict_words
from transformerbench.traces.diagnosis import Diagnosis, OperatorTime, imported
from transformerbench.traces.groups import TRANSFERS
from transformerbench.traces.records import Traced
from transformerbench.traces.roofline import Peaks, device_of, measured_peaks
from transformerbench.traces.summary import summarise
from transformerbench.wording import MISSING, counted, figure, percent, shortened, signed

LISTED = 8


def show_traces(names: Sequence[str], here: bool, as_json: bool) -> None:
    paths = [local_file(name) for name in names]
    read = [(name, summarise(path, name)) for name, path in zip(names, paths, strict=True)]
    found = [imported(traced, _peaks_here(traced, name) if here else None) for name, traced in read]
    if as_json:
        said, *more = each = list(map(_as_json, names, found))
        if more:
            said = {"traces": each, "differences": list(map(asdict, topdown.differences(*found)))}
        print(json.dumps(said))
    elif len(found) == 1:
        _show_facts(names[0], found[0])
        _show_tables(found[0])
    else:
        _show_both((names[0], names[1]), *found)


def _peaks_here(traced: Traced, name: str) -> Peaks:
    gpu = visible_gpu()
    if not (device := device_of(traced, gpu.name if gpu else None)):
        problem = (
            f"is from {traced.gpu or 'a GPU'}, and this machine has {gpu.name if gpu else 'none'}"
            if traced.clock == "gpu"
            else "is of work on a GPU, but lacks its kernels"
        )
        raise UserError(f"{name} {problem}. Leave out --here.")
    return _measure(*resolve_devices([device], gpu))


@cache
def _measure(device: str) -> Peaks:
    threads = resolve_threads("auto")
    print(f"Measuring the peaks of {device}, with {counted(threads, 'thread')}.", file=sys.stderr)
    return measured_peaks(peaks_of(device, threads, Progress()))


def _as_json(name: str, diagnosis: Diagnosis) -> dict[str, Any]:
    traced = diagnosis.traced
    on_gpu = traced.clock == "gpu"
    return {
        "file": name,
        **traced.model_dump(include={"gpu", "clock", "unavailable", "steps"}),
        "busy_ms": traced.busy_ms if on_gpu else None,
        "idle_ms": diagnosis.whole.idle_ms if on_gpu else None,
        **asdict(diagnosis.verdict()),
        "advice": advice(diagnosis),
        "notes": diagnosis.notes(),
        "kernels": [cost._asdict() for cost in diagnosis.kernels()],
        "operators": [cost._asdict() for cost in diagnosis.operators()],
        "roofline": [asdict(point) for point in diagnosis.roofline()],
        "breakdown": [asdict(node) for node in topdown.breakdown(diagnosis)],
    }


def _show_facts(name: str, diagnosis: Diagnosis) -> None:
    traced = diagnosis.traced
    details = [name, traced.gpu, traced.steps and counted(traced.steps, "step")]
    show_fact("Trace", ", ".join(map(str, filter(None, details))))
    if traced.unavailable:
        show_fact("GPU time", f"unavailable: {traced.unavailable}. The times below are the host's.")
    else:
        busy, idle = traced.busy_ms, diagnosis.whole.idle_ms
        show_fact("GPU time", f"busy {figure(busy)} ms, idle {figure(idle)} ms")
    verdict = f"It is {verdict_words(diagnosis)}"
    if not (diagnosis.peaks or (traced.launches and traced.unavailable)):
        verdict += (
            f" If it ran on this machine's {'CPU' if traced.unavailable else 'GPU'}, add --here."
        )
    show_fact("Verdict", verdict)
    for sentence in advice(diagnosis):
        show_fact("Advice", sentence)
    for note in diagnosis.notes():
        show_fact("Note", note)


def _show_tables(diagnosis: Diagnosis) -> None:
    tree = [
        [
            "  " * depth + node.name,
            f"{node.calls:,}" if node.calls else "",
            figure(node.ms),
            percent(node.share) if node.parent else "",
        ]
        for node, depth, _ in topdown.outline(topdown.breakdown(diagnosis))
    ]
    show_table(["Top-down", "Calls", "ms", "Of parent"], tree)
    points = diagnosis.roofline()
    groups = [
        [
            point.group,
            figure(point.flops and point.flops / 1e9),
            figure(point.bytes and point.bytes / 1e9),
            figure(point.gflops_per_s),
            figure(point.gb_per_s),
            point.bound or MISSING,
            percent(point.ceiling_share),
            figure(point.most_gain),
        ]
        for point in points
    ]
    if any(point.bytes for point in points if point.group != TRANSFERS):
        header = ["Roofline", "GFLOP", "GB", "GFLOP/s", "GB/s", "Bound", "Of peak", "Most gain"]
        show_table(header, groups)
    _show_costs("Operator", diagnosis.operators())
    _show_costs("Kernel", diagnosis.kernels())


def _show_costs(title: str, costs: list[OperatorTime]) -> None:
    total = sum(cost.ms for cost in costs)
    rows = [
        [shortened(name, 200), f"{calls:,}", figure(ms), percent(ms / total)]
        for name, ms, calls in costs[:LISTED]
    ]
    show_table([title, "Calls", "ms", "Share"], rows)


def _show_both(names: tuple[str, str], baseline: Diagnosis, other: Diagnosis) -> None:
    for name, diagnosis in zip(names, (baseline, other), strict=True):
        _show_facts(name, diagnosis)
        print()
    show_fact("Difference", topdown.difference_words(names, baseline, other))
    rows = topdown.differences(baseline, other)
    titles = {
        "Time": ("stage", "state"),
        "Idle": ("cause",),
        "Busy": ("group",),
        "Operator": ("operator",),
    }
    for title, levels in titles.items():
        chosen = [row for row in rows if row.level in levels]
        cells = [
            [row.name, figure(row.baseline_ms), figure(row.ms), signed(row.difference_ms)]
            for row in (chosen[:LISTED] if title == "Operator" else chosen)
        ]
        show_table([title, "First, ms", "Second, ms", "Change, ms"], cells)
