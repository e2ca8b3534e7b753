"""Profiles and the study's own traces: where the time goes, what limits it, and what would help."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from transformerbench.experiments.profile.config import ProfileSettings
from transformerbench.experiments.profile.records import Profile
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, TableRow, grouped, hidden, job_results, only
from transformerbench.measure.rows import case_row
from transformerbench.reporting.peaks import peaks_by_device
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    disturbed,
    subject,
    table_of,
    unfinished,
)
from transformerbench.storage.files import TRACE
from transformerbench.storage.records import Outcome
from transformerbench.traces import topdown
from transformerbench.traces.advice import advice, verdict_words
from transformerbench.traces.diagnosis import (
    Diagnosis,
    OperatorTime,
    RooflinePoint,
    Verdict,
    imported,
)
from transformerbench.traces.records import Traced
from transformerbench.traces.roofline import device_of
from transformerbench.traces.summary import summarise
from transformerbench.wording import counted, listing, percent, shortened

NAMED_IN_A_FINDING = 3  # of the costliest operators or kernels
NOTABLY_SLOWER = 0.1


@dataclass(kw_only=True)
class TraceRow(JobRow):
    """What all rows of one trace share. A trace that the study lists has none of these settings."""

    mode: str | None = None
    engine: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    rows: int | None = None
    tokens: int | None = None
    padding_share: float | None = hidden()
    stage_ms: dict[str, float] = hidden({})  # of what came before the trace


@dataclass(kw_only=True)
class _TimesRow(TraceRow):
    """In a class of its own, so that these columns come before the verdict's."""

    gpu: str | None = None
    clock: str | None = None
    busy_ms: float | None = None
    idle_ms: float | None = None
    plain_ms: float | None = None  # the same work without the profiler
    padding_share: float | None = None


@dataclass(kw_only=True)
class ProfileRow(Verdict, _TimesRow):
    matrix_dtype: str | None = None
    ceiling_gflops_per_s: float | None = None
    ceiling_gb_per_s: float | None = None
    verdict: str | None = None
    advice: str | None = None  # one sentence on each line
    notes: str | None = None
    trace: str | None = None


@dataclass(kw_only=True)
class BreakdownRow(topdown.Node, TraceRow):
    trace: str | None = None


@dataclass(kw_only=True)
class RooflineRow(RooflinePoint, TraceRow):
    trace: str | None = None


@dataclass(kw_only=True)
class OperatorRow(TraceRow):
    operator: str | None = None
    clock: str | None = None
    rank: int | None = None
    self_ms: float | None = None
    share: float | None = None
    calls: int | None = None
    trace: str | None = None


@dataclass(kw_only=True)
class KernelRow(TraceRow):
    kernel: str | None = None
    rank: int | None = None
    self_ms: float | None = None
    share: float | None = None
    calls: int | None = None
    trace: str | None = None


@dataclass(kw_only=True)
class TracePair(TableRow):
    trace: str | None = None
    baseline: str | None = None


@dataclass(kw_only=True)
class DifferenceRow(topdown.Difference, TracePair):
    pass


TRACE_TABLES: dict[str, type[TableRow]] = {
    "profiles": ProfileRow,
    "breakdown": BreakdownRow,
    "roofline": RooflineRow,
    "operators": OperatorRow,
    "kernels": KernelRow,
}
Case = tuple[TraceRow, Diagnosis | None]  # `None` unless the job's status is ok
Diagnosed = list[tuple[TraceRow, Diagnosis]]


def analyse(manifest: Manifest) -> SectionResult:
    recorded, listed = list(_recorded(manifest)), list(_listed(manifest))
    rows = [row for job, diagnosis in recorded + listed for row in _rows(job, diagnosis)]
    tables = {name: table_of(kind, only(kind, rows)) for name, kind in TRACE_TABLES.items()}
    described = dict(_findings(_diagnosed(recorded), _diagnosed(listed)))
    differences, findings = _differences(_diagnosed(listed))
    if listed:
        tables["side_by_side"] = table_of(DifferenceRow, differences)
    return SectionResult(
        tables=tables,
        findings=[*described, *findings],
        describing={text: job for text, job in described.items() if job},
        warnings=list(_warnings(recorded, listed)),
    )


def _diagnosed(cases: list[Case]) -> Diagnosed:
    return [(job, diagnosis) for job, diagnosis in cases if diagnosis]


def _recorded(manifest: Manifest) -> Iterator[Case]:
    """The profiles that the study's jobs recorded."""
    peaks = peaks_by_device(manifest)
    for entry, shared, profile in job_results(manifest, "profile", Profile):
        settings = ProfileSettings.model_validate(entry.settings)
        shared = case_row(shared, profile, profile or Outcome())
        job = TraceRow(**vars(shared), **settings.model_dump(exclude={"max_rows"}))
        if profile:
            job.rows, job.tokens = profile.rows, profile.tokens
        trace = entry.record.with_suffix(TRACE)
        if job.status == "ok" and not trace.exists():
            job.status, job.reason = "failed", f"its trace is gone; delete {entry.record} too"
        if job.status != "ok":
            yield job, None
            continue
        assert profile and profile.positions and profile.traced_seconds
        job.trace = trace.as_posix()
        job.padding_share = 1 - profile.tokens / profile.positions
        stages = {
            "loading": profile.load_seconds,
            "tokenizing": profile.tokenize_seconds,
            "copying": profile.copy_seconds,
        }
        job.stage_ms = {name: 1e3 * took for name, took in stages.items() if took is not None}
        traced = summarise(trace, str(trace))
        computes = entry.device == "cpu" or traced.clock == "gpu"
        traced_ms, plain_ms = 1e3 * profile.traced_seconds, 1e3 * min(profile.plain_seconds)
        if computes and (slower := traced.busy_ms / plain_ms - 1) > NOTABLY_SLOWER:
            traced.notes.append(
                f"Its busy time alone is {percent(slower)} over a run without the profiler, "
                "because of the profiler or drift, so the shares of the peaks are too low."
            )
        yield job, Diagnosis(traced, peaks.get(entry.device), computes, traced_ms, plain_ms)


def _listed(manifest: Manifest) -> Iterator[Case]:
    """The user's own traces, which belong to no machine unless the study says `here`."""
    measured = peaks_by_device(manifest)
    for entry, shared, traced in job_results(manifest, "trace", Traced):
        job, peaks = TraceRow(**vars(replace(shared, machine=None))), None
        if traced and entry.trace in manifest.traces_from_here:
            device = device_of(traced, manifest.machine.gpu)
            if peaks := measured.get(device):
                job.machine, job.device = manifest.machine_name, device
            else:
                cure = (
                    f"add {device} to `device`"
                    if device
                    else "it is not from this machine's GPU, or lacks its kernels"
                )
                traced.notes.append(
                    f"It is not compared with this machine's peaks, despite `here`: {cure}."
                )
        yield job, imported(traced, peaks) if traced else None


def _rows(job: TraceRow, diagnosis: Diagnosis | None) -> Iterator[TraceRow]:
    """One trace's rows of every table."""
    shared = vars(job)
    if diagnosis is None:
        yield from (ProfileRow(**shared), OperatorRow(**shared))
        return
    yield _profile_row(job, diagnosis)
    for node in topdown.breakdown(diagnosis, job.stage_ms):
        yield BreakdownRow(**shared, **vars(node))
    for point in diagnosis.roofline():
        yield RooflineRow(**shared, **vars(point))
    for name, columns in _ranking(diagnosis.operators()):
        yield OperatorRow(**shared, **columns, operator=name, clock=diagnosis.traced.clock)
    for name, columns in _ranking(diagnosis.kernels()):
        yield KernelRow(**shared, **columns, kernel=name)
    if not diagnosis.computes:
        yield replace(KernelRow(**shared), status="skipped", reason=diagnosis.traced.unavailable)


def _profile_row(job: TraceRow, diagnosis: Diagnosis) -> ProfileRow:
    traced, dtype = diagnosis.traced, diagnosis.matrix_dtype()
    row = ProfileRow(
        **vars(job),
        **vars(diagnosis.verdict()),
        gpu=traced.gpu,
        clock=traced.clock,
        busy_ms=traced.busy_ms,
        idle_ms=sum(diagnosis.idle_ms.values()),
        plain_ms=diagnosis.plain_ms,
        matrix_dtype=dtype,
        verdict=f"It is {verdict_words(diagnosis)}",
        advice="\n".join(_advice(job, diagnosis)) or None,
        notes=" ".join(diagnosis.notes()) or None,
    )
    if peaks := diagnosis.peaks:
        flops_per_s = peaks.flops_per_s.get(dtype or "fp32")
        row.ceiling_gflops_per_s = flops_per_s and flops_per_s / 1e9
        row.ceiling_gb_per_s = peaks.bytes_per_s / 1e9
    return row


def _ranking(costs: list[OperatorTime]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each name, with the columns that operators and kernels share."""
    total = sum(cost.ms for cost in costs)
    for rank, (name, ms, calls) in enumerate(costs, 1):
        yield name, {"rank": rank, "self_ms": ms, "share": ms / total, "calls": calls}


def _differences(listed: Diagnosed) -> tuple[list[DifferenceRow], list[str]]:
    """Each trace against the first with its clock, since GPU and host times cannot be compared."""
    rows, findings = [], []
    for (first, baseline), *others in grouped(listed, lambda case: case[1].traced.clock):
        for job, diagnosis in others:
            names = str(first.trace), str(job.trace)
            findings.append(topdown.difference_words(names, baseline, diagnosis))
            rows += [
                DifferenceRow(**vars(difference), trace=job.trace, baseline=first.trace)
                for difference in topdown.differences(baseline, diagnosis)
            ]
    return rows, findings


def _advice(job: TraceRow, diagnosis: Diagnosis) -> list[str]:
    return advice(diagnosis, job.padding_share or 0)


def _findings(recorded: Diagnosed, listed: Diagnosed) -> Iterator[tuple[str, TraceRow | None]]:
    """Of the profiles of one setting that have the same verdict, only the longest is described.

    A finding comes with its job if an answer for that model would give the same verdict.
    """

    def setting_and_bound(case: tuple[TraceRow, Diagnosis]) -> tuple[object, ...]:
        job, diagnosis = case
        return job.device, job.mode, job.engine, job.dtype, job.batch_size, diagnosis.bound

    for same in grouped(recorded, setting_and_bound):
        job, diagnosis = max(same, key=lambda case: case[1].whole.ms)
        what = "A training step" if job.mode == "training" else "Inference"
        text = (
            f"{what} of {subject(job)} ({job.engine}, batch {_profiled_batch_size(job)}, "
            f"{job.device}) is {_described(job, diagnosis)}"
        )
        if others := listing(subject(other) for other, _ in same if other is not job):
            text += f" The verdict is the same for {others}."
        yield text, job if len(recorded) == 1 else None
    for job, diagnosis in listed:
        yield f"The trace {job.trace} is {_described(job, diagnosis)}", None


def _profiled_batch_size(job: TraceRow) -> int:
    return min(job.rows or 0, job.batch_size or 0)


def _described(job: TraceRow, diagnosis: Diagnosis) -> str:
    """To follow "It is": the verdict, the costliest operators or kernels, and the first advice."""
    kind = "kernels" if diagnosis.traced.clock == "gpu" else "operators"
    costs = diagnosis.kernels() or diagnosis.operators()
    total = sum(cost.ms for cost in costs)
    top = listing(
        f"{shortened(cost.name)} ({percent(cost.ms / total)})"
        for cost in costs[:NAMED_IN_A_FINDING]
    )
    return " ".join(
        [verdict_words(diagnosis), f"The costliest {kind} are {top}.", *_advice(job, diagnosis)[:1]]
    )


def _warnings(recorded: list[Case], listed: list[Case]) -> Iterator[str]:
    yield from unfinished("Profiling", (job for job, _ in recorded))
    yield from unfinished("The analysis", (job for job, _ in listed))
    yield from disturbed("profile", (job for job, _ in recorded))
    if few := [
        f"{subject(job)} ({counted(_profiled_batch_size(job), 'row')}, batch {job.batch_size})"
        for job, _ in _diagnosed(recorded)
        if _profiled_batch_size(job) != job.batch_size
    ]:
        yield (
            f"Too few rows to fill one batch, so a smaller one was profiled: {listing(few)}. "
            "Raise profile.max_rows, or lower the batch size."
        )
    diagnosed = _diagnosed(recorded + listed)
    without_kernels = [
        (job, "torch records no kernels on MPS" if job.device == "mps" else d.traced.unavailable)
        for job, d in diagnosed
        if not d.computes
    ]
    for same in grouped(without_kernels, lambda case: case[1]):
        yield (
            f"GPU time is unavailable for {listing(subject(job) for job, _ in same)}, which shows "
            f"the host's times: {same[0][1]}. To see the GPU's, record a trace with CUDA activity."
        )
    if above := [subject(job) for job, d in diagnosed if job.machine and d.exceeds_peak()]:
        yield (
            f"The matrix multiplications of {listing(above)} ran faster than the measured peak, so "
            "their shares of it are too high. Measure it again with --forcerun ceilings."
        )


SECTIONS = (
    ReportSection(
        name="profile",
        steps=("profile", "trace"),
        analyse=analyse,
        tables=TRACE_TABLES | {"side_by_side": DifferenceRow},
        title="Where the time goes",
        templates=("profiles", "side_by_side"),
        figures="transformerbench.experiments.profile.figures",
        shown_once=("trace",),
    ),
)
