"""SAXPY and feedforward networks: times, and the sizes at which a kernel and PyTorch cross over."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from transformerbench.experiments.kernels.config import FeedforwardJob
from transformerbench.experiments.kernels.records import Feedforward, kernel_cases
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import JobRow, TableRow, grouped, hidden, job_results
from transformerbench.measure.rows import case_row
from transformerbench.measure.statistics import (
    geometric_mean,
    paired_speedup,
    process_medians,
    verdict,
)
from transformerbench.reporting.compare import timing
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    Timing,
    disturbed,
    table_of,
    unfinished,
)
from transformerbench.wording import figure, listing

SAXPY_BYTES = 12  # for each element: two reads and a write
MAX_CROSSOVERS = 2  # in a finding


@dataclass(kw_only=True)
class ImplementationRow(JobRow):
    """One implementation of a network or, with a `size`, of SAXPY."""

    model: str | None = hidden()
    dataset: str | None = hidden()
    implementation: str = ""
    width: int | None = None
    depth: int | None = None
    batch_size: int | None = None
    size: int | None = None
    seconds: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    kernel_seconds: float | None = None
    seconds_with_transfers: float | None = None
    against_pytorch: float | None = None
    against_pytorch_low: float | None = None
    against_pytorch_high: float | None = None
    verdict: str | None = None
    relative_error: float | None = None
    gb_per_s: float | None = None
    medians: list[float] = hidden([])  # a call's seconds in each process

    @property
    def axis(self) -> str:
        """The name of the dimension that grows along a curve."""
        return "size" if self.size else "width"

    @property
    def axis_value(self) -> int:
        return self.size or self.width or 0


@dataclass(kw_only=True)
class NetworkRow(ImplementationRow):
    size: int | None = hidden()
    gb_per_s: float | None = hidden()


@dataclass(kw_only=True)
class SaxpyRow(ImplementationRow):
    width: int | None = hidden()
    depth: int | None = hidden()
    batch_size: int | None = hidden()


@dataclass(kw_only=True)
class CrossoverRow(TableRow):
    """The two sizes between which the lead changes, or a curve on which it does not."""

    machine: str | None = None
    device: str | None = None
    implementation: str = ""
    problem: str = ""
    depth: int | None = None
    batch_size: int | None = None
    below: int | None = None
    above: int | None = None
    leader_below: str | None = None
    words: str = ""


def analyse(manifest: Manifest) -> SectionResult:
    jobs = list(job_results(manifest, "feedforward", Feedforward))
    rows = [row for job in jobs for row in _rows(*job)]
    warnings = _warnings(rows)
    if all(row.device != "cuda" for row in rows):  # the report says why those have no times
        entry, reason = jobs[0][0], "the study's device is not cuda"
        absent = JobRow(
            machine=manifest.machine_name, device="cuda", status="skipped", reason=reason
        )
        rows += [row for row in _rows(entry, absent, None) if row.implementation != "pytorch"]
    timed = [row for row in rows if row.status == "ok"]
    for same in grouped(timed, lambda r: (r.device, r.width, r.depth, r.batch_size, r.size)):
        _add_speedups(same)
    tiled = [row for row in timed if row.implementation.endswith("_tiled") and row.verdict]
    curves = grouped(tiled, lambda row: (row.device, row.depth, row.batch_size))
    crossovers = [row for curve in curves for row in _crossovers(curve)]
    findings = [_finding(own, crossovers) for own in grouped(tiled, lambda row: row.device)]
    tables = {
        "feedforward": table_of(NetworkRow, (row for row in rows if not row.size)),
        "saxpy": table_of(SaxpyRow, (row for row in rows if row.size)),
        "crossovers": table_of(CrossoverRow, crossovers),
    }
    return SectionResult(tables, findings, warnings)


def _rows(entry: Entry, shared: JobRow, job: Feedforward | None) -> Iterator[ImplementationRow]:
    assert shared.device
    settings = FeedforwardJob.model_validate(entry.settings)
    for case in job.laps if job else kernel_cases(settings, shared.device):
        row = ImplementationRow(
            **vars(case_row(shared, job, case)),
            implementation=case.implementation,
            relative_error=case.relative_error,
            kernel_seconds=case.kernel_seconds,
            medians=process_medians(case.seconds),
        )
        row.width, row.depth, row.batch_size, row.size = case.problem
        if row.status == "ok" and row.medians:
            row.seconds, row.seconds_low, row.seconds_high = geometric_mean(row.medians)
            if with_transfers := process_medians(case.seconds_with_transfers):
                row.seconds_with_transfers = geometric_mean(with_transfers).value
            if row.size:
                row.gb_per_s = SAXPY_BYTES * row.size / 1e9 / row.seconds
        yield row


def _add_speedups(rows: list[ImplementationRow]) -> None:
    """Against PyTorch in its faster mode, which is eager or under a CUDA graph."""
    pytorch = [row for row in rows if row.implementation.startswith("pytorch")]
    if not pytorch:
        return
    fastest = min(pytorch, key=lambda row: row.seconds or math.inf)
    for row in rows:
        if row not in pytorch:
            speedup = paired_speedup(row.medians, fastest.medians)
            row.against_pytorch, row.against_pytorch_low, row.against_pytorch_high = speedup
            row.verdict = verdict(speedup)


def _crossovers(curve: list[ImplementationRow]) -> Iterator[CrossoverRow]:
    """Only sizes at which one of the two is shown to be faster count."""
    first, axis = curve[0], curve[0].axis
    shared = CrossoverRow(
        machine=first.machine,
        device=first.device,
        implementation=first.implementation,
        problem="saxpy" if first.size else "network",
        depth=first.depth,
        batch_size=first.batch_size,
    )
    leaders = {"faster": first.implementation, "slower": "PyTorch"}
    decided = [(row.axis_value, leaders[row.verdict]) for row in curve if row.verdict in leaders]
    changes = [(a, b) for a, b in pairwise(decided) if a[1] != b[1]]
    for (below, before), (above, after) in changes:
        words = f"{before} leads at {axis} {below:,}, and {after} at {above:,}"
        yield replace(shared, below=below, above=above, leader_below=before, words=words)
    if not decided:
        yield replace(shared, words=f"neither is shown to lead at any {axis}")
    elif not changes:
        leader, where = decided[0][1], f"every {axis}"
        if len(decided) < len(curve):
            sizes = listing(f"{size:,}" for size, _ in decided)
            where = f"{axis} {sizes}, and the others are too close to tell"
        words = f"no crossover is shown: {leader} leads at {where}"
        yield replace(shared, leader_below=leader, words=words)


def _finding(tiled: list[ImplementationRow], crossovers: list[CrossoverRow]) -> str:
    """For one device."""
    first = tiled[0]
    speedups = [row.against_pytorch for row in tiled if row.against_pytorch]
    span = " to ".join(dict.fromkeys([figure(min(speedups)), figure(max(speedups))]))
    text = (
        f"On {first.device}, {first.implementation} ran networks and SAXPY at {span} times the "
        "speed of PyTorch in its fastest mode."
    )
    changes = [
        f"at depth {row.depth} and batch {row.batch_size:,}, {row.words}"
        if row.depth
        else f"in SAXPY, {row.words}"
        for row in crossovers
        if row.device == first.device and row.above
    ]
    if not changes:
        return f"{text} No crossover is shown within these sizes."
    text += f" The lead depends on the size: {'; '.join(changes[:MAX_CROSSOVERS])}."
    if len(changes) > MAX_CROSSOVERS:
        text += f" The report lists {len(changes) - MAX_CROSSOVERS} more."
    return text


def _warnings(rows: list[ImplementationRow]) -> list[str]:
    """These jobs have no model by which a warning could name them."""
    kernels = (replace(row, model=row.implementation) for row in rows)
    jobs = (replace(row, model=f"the kernel benchmark on {row.device}") for row in rows)
    return unfinished("The benchmark", kernels) + disturbed("feedforward", jobs)


def timings(manifest: Manifest) -> Iterator[Timing]:
    for job in job_results(manifest, "feedforward", Feedforward):
        for row in _rows(*job):
            problem = f"SAXPY of {row.size:,}" if row.size else f"{row.depth} × {row.width}"
            yield timing("call", row, row.medians, more=f"{problem}, {row.implementation}")


SECTIONS = (
    ReportSection(
        name="feedforward",
        steps=("feedforward",),
        analyse=analyse,
        tables={"feedforward": NetworkRow, "saxpy": SaxpyRow, "crossovers": CrossoverRow},
        title="Hand-written kernels",
        templates=("feedforward",),
        figures="transformerbench.experiments.kernels.figures",
        timings=timings,
    ),
)
