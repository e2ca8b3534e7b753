"""Scaling: what each strategy gains over one process, and what it costs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from transformerbench.experiments.scaling.config import ScalingSettings
from transformerbench.experiments.scaling.records import (
    SINGLE,
    ParallelConfig,
    Scaling,
    parallel_configs,
)
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, grouped, hidden, job_results
from transformerbench.measure.rows import case_row
from transformerbench.measure.statistics import (
    geometric_mean,
    process_medians,
    unpaired_speedup,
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
from transformerbench.wording import counted, duration, figure, interval, listing, percent


@dataclass(kw_only=True)
class ScalingRow(JobRow):
    """One strategy on a number of processes."""

    dataset: str | None = hidden()
    dtype: str = ""
    batch_size: int = 0  # of all processes together
    length: int = 0
    strategy: str = ""
    processes: int = 1
    threads: int | None = None  # of each process
    steps: int = 0
    repeats: int = 0
    step_seconds: float | None = None
    step_seconds_low: float | None = None
    step_seconds_high: float | None = None
    speedup: float | None = None  # over one process
    speedup_low: float | None = None
    speedup_high: float | None = None
    verdict: str | None = None
    efficiency: float | None = None  # the speed-up divided by the processes
    peak_mib: float | None = None
    communication_share: float | None = None
    loss: float | None = None
    loss_error: float | None = None
    shares_cores: bool | None = None
    medians: list[float] = hidden([])  # a step's seconds in each launch


def analyse(manifest: Manifest) -> SectionResult:
    rows, findings = [], []
    for settings, (single, *parallel) in _rows_by_job(manifest):
        # On one process, every strategy is the plain loop.
        names = settings.strategies if 1 in settings.processes else [SINGLE]
        own = [replace(single, strategy=name) for name in names] + parallel
        rows += [row for same in grouped(own, lambda row: row.strategy) for row in same]
        if timed := [row for row in parallel if row.status == "ok"]:
            findings.append(_finding(single, timed))
    warnings = [*unfinished("Scaling", rows), *disturbed("scaling", rows), *_warnings(rows)]
    return SectionResult({"scaling": table_of(ScalingRow, rows)}, findings, warnings)


def _rows_by_job(manifest: Manifest) -> Iterator[tuple[ScalingSettings, list[ScalingRow]]]:
    """The single process comes first."""
    for entry, shared, job in job_results(manifest, "scaling", Scaling):
        settings, rows = ScalingSettings.model_validate(entry.settings), []
        for config in job.teams if job else parallel_configs(settings):
            row = ScalingRow(
                **vars(case_row(shared, job, config)),
                **settings.model_dump(exclude={"strategies", "processes"}),
                strategy=config.strategy,
                processes=config.processes,
            )
            rows.append(row)
            if job:
                row.length, row.threads = job.length, job.threads
                if row.status == "ok":
                    _add_measurements(row, config, rows[0])
                    row.shares_cores = row.processes * job.threads > job.cores
        yield settings, rows


def _add_measurements(row: ScalingRow, config: ParallelConfig, single: ScalingRow) -> None:
    row.medians = process_medians(config.step_seconds)
    row.step_seconds, row.step_seconds_low, row.step_seconds_high = geometric_mean(row.medians)
    row.peak_mib = config.peak_mib
    row.communication_share = config.communication_share
    row.loss = config.losses[-1]
    if row is single:
        row.speedup = row.efficiency = 1.0
        return
    row.loss_error = config.loss_error
    if single.medians:
        speedup = unpaired_speedup(row.medians, single.medians)
        row.speedup, row.speedup_low, row.speedup_high = speedup
        row.verdict = verdict(speedup)
        row.efficiency = speedup.value / row.processes


def _finding(single: ScalingRow, parallel: list[ScalingRow]) -> str:
    best = min(parallel, key=lambda row: row.step_seconds or math.inf)
    text = (
        f"A training step of {best.model} ({best.device}, {best.dtype}, "
        f"{counted(best.batch_size, 'row')} of {counted(best.length, 'token')}) took "
        f"{duration(best.step_seconds)} with {best.strategy} on {best.processes} processes"
    )
    if best.speedup:
        text += f", {figure(best.speedup)} times the speed of one process"
        text += interval(best.speedup_low, best.speedup_high)
        text += f": {best.verdict}. The scaling efficiency is {percent(best.efficiency)}"
    if single.peak_mib:
        least = min(parallel, key=lambda row: row.peak_mib or math.inf)
        text += (
            f". One process alone needs {figure(single.peak_mib)} MiB. With several, each needs "
            f"at least {figure(least.peak_mib)} MiB ({least.strategy} on {least.processes})"
        )
    return f"{text}."


def _warnings(rows: list[ScalingRow]) -> Iterator[str]:
    parallel = [row for row in rows if row.status == "ok" and row.processes > 1]
    if crowded := [str(row.processes) for row in parallel if row.shares_cores]:
        yield (
            f"Scaling to {listing(crowded)} processes had too few cores for each to have its own, "
            "so those times do not show what more hardware would give. Measure on more cores."
        )
    if unchecked := [str(row.model) for row in parallel if row.loss_error is None]:
        yield (
            f"One process could not train {listing(unchecked)}, so the losses on several "
            "processes are unchecked, and there is no scaling efficiency. Lower the batch size "
            "to get both."
        )


def timings(manifest: Manifest) -> Iterator[Timing]:
    for settings, rows in _rows_by_job(manifest):
        most = max(settings.processes)  # among which the threads are divided
        for row in rows:
            yield timing("training step", row, row.medians, most, more=f"length {settings.length}")


SECTIONS = (
    ReportSection(
        name="scaling",
        steps=("scaling",),
        analyse=analyse,
        tables={"scaling": ScalingRow},
        title="On several processes",
        templates=("scaling",),
        figures="transformerbench.experiments.scaling.figures",
        timings=timings,
    ),
)
