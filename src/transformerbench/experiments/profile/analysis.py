"""Profiles and the study's own traces: where the time goes, what limits it, and what would help."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from transformerbench.experiments.profile.records import Profile
from transformerbench.pipeline.files import TRACE
from transformerbench.pipeline.manifest import Manifest
from transformerbench.reporting.peaks import peaks_by_device
from transformerbench.reporting.tables import (
    OUTCOME,
    SUBJECT,
    ReportSection,
    Row,
    SectionResult,
    disturbed,
    frame,
    grouped,
    results,
    subject,
    unfinished,
)
from transformerbench.reporting.wording import counted, listing, percent, shortened
from transformerbench.traces import topdown
from transformerbench.traces import topdown as side_by_side
from transformerbench.traces.advice import advice, verdict_words
from transformerbench.traces.diagnosis import ROOFLINE, Cost, Diagnosis, imported
from transformerbench.traces.records import Traced
from transformerbench.traces.roofline import device_of
from transformerbench.traces.summary import summarise

AXES = [*SUBJECT, "mode", "engine", "dtype", "batch_size", "rows", "tokens"]
SOURCE = ["trace", *OUTCOME]
COST = ["rank", "self_ms", "share", "calls", *SOURCE]
PROFILES = [
    *(*AXES, "gpu", "clock", "busy_ms", "idle_ms", "plain_ms", "padding_share", "flops", "bytes"),
    *("bound", "bound_share", "ceiling_share", "most_gain", "unrated_share", "ceilings"),
    *("matrix_dtype", "ceiling_gflops_per_s", "ceiling_gb_per_s", "verdict", "advice", "notes"),
    *SOURCE,
]
STAGES = {"loading": "load_seconds", "tokenizing": "tokenize_seconds", "copying": "copy_seconds"}
CALLED_OUT = 3
NOTABLY_SLOWER = 0.1


class Case(NamedTuple):
    row: Row
    diagnosis: Diagnosis | None = None


def analyse(manifest: Manifest) -> SectionResult:
    own, given = list(_own(manifest)), list(_given(manifest))
    rows: dict[str, list[Row]] = {
        n: [] for n in ("profiles", "breakdown", "roofline", "operators", "kernels")
    }
    for row, diagnosis in own + given:
        for name, found in _rows(row, diagnosis).items():
            rows[name] += [row | each for each in found]
    part = SectionResult(
        {
            "profiles": frame(rows["profiles"], PROFILES),
            "breakdown": frame(rows["breakdown"], [*AXES, *topdown.COLUMNS, *SOURCE]),
            "roofline": frame(rows["roofline"], [*AXES, *ROOFLINE, *SOURCE]),
            "operators": frame(rows["operators"], [*AXES, "operator", "clock", *COST]),
            "kernels": frame(rows["kernels"], [*AXES, "kernel", *COST]),
        },
        list(_findings(own, given)),
        list(_warnings(own, given)),
        {"profiles": rows["profiles"]},
    )
    if given:
        read, compared = [(row["trace"], d) for row, d in given if d], []
        # GPU times and the host's cannot be compared.
        for (first, baseline), *others in grouped(read, lambda case: case[1].traced.clock):
            for name, diagnosis in others:
                part.findings.append(
                    side_by_side.difference_words((first, name), baseline, diagnosis)
                )
                found = side_by_side.differences(baseline, diagnosis)
                compared += [{"trace": name, "baseline": first} | row for row in found]
        part.tables["side_by_side"] = frame(
            compared, ["trace", "baseline", *side_by_side.DIFFERENCE_COLUMNS]
        )
    return part


def _own(manifest: Manifest) -> Iterator[Case]:
    roofs = peaks_by_device(manifest)
    for entry, row, profile in results(manifest, "profile", Profile):
        row |= entry.settings | (profile.model_dump() if profile else {})
        trace = entry.record.with_suffix(TRACE)
        if row["status"] == "ok" and not trace.exists():
            row |= {"status": "failed", "reason": f"its trace is gone; delete {entry.record} too"}
        if row["status"] != "ok":
            yield Case(row)
            continue
        assert profile and profile.positions and profile.traced_seconds
        row |= {"trace": trace.as_posix(), "padding_share": 1 - profile.tokens / profile.positions}
        traced = summarise(trace, str(trace))
        computes = entry.device == "cpu" or traced.clock == "gpu"
        slower = traced.busy_ms / (1e3 * min(profile.plain_seconds)) - 1
        if computes and slower > NOTABLY_SLOWER:
            traced.notes.append(
                f"Its busy time alone is {percent(slower)} over a run without the profiler, "
                "through "
                "the profiler or drift, so the shares of the ceilings are too low."
            )
        seconds = profile.traced_seconds, min(profile.plain_seconds)
        yield Case(
            row, Diagnosis(traced, roofs.get(entry.device), computes, *(1e3 * s for s in seconds))
        )


def _given(manifest: Manifest) -> Iterator[Case]:
    roofs = peaks_by_device(manifest)
    for entry, row, traced in results(manifest, "trace", Traced):
        row["machine"] = roof = None
        if traced and entry.trace in manifest.traces_from_here:
            device = device_of(traced, manifest.machine.gpu)
            if roof := roofs.get(device):
                row |= {"machine": manifest.machine_name, "device": device}
            else:
                cure = (
                    f"add {device} to `device`"
                    if device
                    else "it is not from this machine's GPU, or lacks its kernels"
                )
                traced.notes.append(
                    f"It is not held to this machine's ceilings, despite `here`: {cure}."
                )
        yield Case(row, imported(traced, roof) if traced else None)


def _rows(row: Row, diagnosis: Diagnosis | None) -> dict[str, list[Row]]:
    if diagnosis is None:
        return {"profiles": [{}], "operators": [{}]}
    traced, roof, dtype = diagnosis.traced, diagnosis.roof, diagnosis.matrix_dtype()
    before = {name: 1e3 * row[key] for name, key in STAGES.items() if row.get(key) is not None}
    flops_per_s = roof and roof.flops_per_s.get(dtype or "fp32")
    no_kernels = [{"status": "skipped", "reason": traced.unavailable}]
    summary = diagnosis.verdict() | {
        **traced.model_dump(include={"gpu", "clock", "busy_ms"}),
        "idle_ms": sum(diagnosis.idle_ms.values()),
        "plain_ms": diagnosis.plain_ms,
        "matrix_dtype": dtype,
        "ceiling_gflops_per_s": flops_per_s and flops_per_s / 1e9,
        "ceiling_gb_per_s": roof and roof.bytes_per_s / 1e9,
        "verdict": f"It is {verdict_words(diagnosis)}",
        "advice": "\n".join(_advice(row, diagnosis)) or None,
        "notes": " ".join(diagnosis.notes()) or None,
    }
    return {
        "profiles": [summary],
        "breakdown": topdown.breakdown(diagnosis, before),
        "roofline": diagnosis.roofline(),
        "operators": [
            r | {"clock": traced.clock} for r in _costs("operator", diagnosis.operators())
        ],
        "kernels": _costs("kernel", diagnosis.kernels()) if diagnosis.computes else no_kernels,
    }


def _costs(column: str, costs: list[Cost]) -> list[Row]:
    total = sum(cost.ms for cost in costs)
    return [
        {column: name, "rank": rank, "self_ms": ms, "share": ms / total, "calls": calls}
        for rank, (name, ms, calls) in enumerate(costs, 1)
    ]


def _advice(row: Row, diagnosis: Diagnosis) -> list[str]:
    return advice(diagnosis, row.get("padding_share", 0))


def _findings(own: list[Case], given: list[Case]) -> Iterator[str]:
    """Of the profiles of one setting that agree, the longest speaks for all."""
    setting = itemgetter("device", "mode", "engine", "dtype", "batch_size")
    measured = [(row, diagnosis) for row, diagnosis in own if diagnosis]
    for same in grouped(measured, lambda case: (setting(case[0]), case[1].bound)):
        row, diagnosis = max(same, key=lambda case: case[1].whole.ms)
        others = listing(subject(other) for other, _ in same if other is not row)
        what = "A training step" if row["mode"] == "training" else "Inference"
        text = (
            f"{what} of {subject(row)} ({row['engine']}, batch "
            f"{min(row['rows'], row['batch_size'])}, "
            f"{row['device']}) is {_findings_of(row, diagnosis)}"
        )
        yield text + f" The verdict is the same for {others}." * bool(others)
    for row, found in given:
        if found:
            yield f"The trace {row['trace']} is {_findings_of(row, found)}"


def _findings_of(row: Row, diagnosis: Diagnosis) -> str:
    kind = "kernels" if diagnosis.traced.clock == "gpu" else "operators"
    costs = diagnosis.kernels() or diagnosis.operators()
    total = sum(cost.ms for cost in costs)
    top = listing(f"{shortened(c.name)} ({percent(c.ms / total)})" for c in costs[:CALLED_OUT])
    return " ".join(
        [verdict_words(diagnosis), f"The costliest {kind} are {top}.", *_advice(row, diagnosis)[:1]]
    )


def _warnings(own: list[Case], given: list[Case]) -> Iterator[str]:
    yield from unfinished("Profiling", (row for row, _ in own))
    yield from unfinished("The analysis", (row for row, _ in given))
    yield from disturbed("profile", (row for row, _ in own))
    if few := [
        f"{subject(r)} ({counted(r['rows'], 'row')}, batch {r['batch_size']})"
        for r, d in own
        if d and r["rows"] < r["batch_size"]
    ]:
        yield f"Too few rows to fill one batch, so a smaller one was profiled: {listing(few)}."
    read = [(row, diagnosis) for row, diagnosis in own + given if diagnosis]
    blind = [(row, d.traced.unavailable) for row, d in read if not d.computes]
    for same in grouped(blind, lambda case: (case[0]["device"] == "mps", case[1])):
        mps = same[0][0]["device"] == "mps"
        yield (
            f"GPU time is unavailable for {listing(subject(row) for row, _ in same)}, which shows "
            f"the host's times: {'torch records no kernels on MPS' if mps else same[0][1]}."
        )
    if above := [subject(row) for row, d in read if row["machine"] and d.beats_its_ceiling()]:
        yield (
            f"The matrix products of {listing(above)} ran faster than the measured ceiling, so the "
            "shares of it are too high. Measure it again with --forcerun ceilings."
        )


SECTIONS = (
    ReportSection(
        name="profile",
        steps=("profile", "trace"),
        analyse=analyse,
        title="Where the time goes",
        templates=("profiles", "side_by_side"),
        figures="transformerbench.experiments.profile.figures",
        shown_once=("trace",),
    ),
)
