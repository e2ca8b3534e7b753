"""Serving: each machine's highest rate, the replicas that the traffic takes, and their cost."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace

from transformerbench.classify.registry import METHODS
from transformerbench.experiments.serving.config import ReplayJob, Traffic
from transformerbench.experiments.serving.records import Capacity, MeasuredCapacity, Replayed, Trial
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import JobRow, TableRow, job_results
from transformerbench.recommend.prices import gpu_name, price_of
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.speed_words import engine_note
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    disturbed,
    subject,
    table_of,
    unfinished,
)
from transformerbench.simulator.catalogue import reported_gpu
from transformerbench.storage.files import model_folder
from transformerbench.storage.records import read_record
from transformerbench.wording import duration, figure, listing

# Of `Runner`'s options, the code leaves these out.
UNSAID = {"task": "representations", "attention": "sdpa", "weights": "pretrained"}


@dataclass(kw_only=True)
class TrialRow(TableRow):
    """A row of serving_trials.csv: requests that arrived at one rate."""

    machine: str | None
    model: str | None
    dataset: str | None
    source: str
    target: str
    stage: str  # search, highest or curve
    processes: int
    threads: int | None
    batch_size: int
    wait_ms: float
    requests_per_second: float
    requests: int
    p50_ms: float | None
    p99_ms: float | None
    holds: bool


def analyse(manifest: Manifest) -> SectionResult:
    rows: list[CapacityRow] = []
    trials: list[TrialRow] = []
    result = SectionResult(rows=rows)
    own = list(_measured(manifest))
    measured = [row for row, _ in own]
    for row, capacity in (*own, *_predicted(manifest)):
        if capacity:
            row.status, row.reason = capacity.status, capacity.reason
            row.unloaded_p99_ms = capacity.unloaded_p99_ms
        if row.is_replaced_by(measured):
            continue
        rows.append(row)
        if not capacity or capacity.status != "ok":
            continue
        _add_capacity(row, capacity)
        trials += _trial_rows(row, capacity)
        if isinstance(capacity, MeasuredCapacity):
            result.findings.append(finding := _finding(row))
            result.describing[finding] = row
            result.warnings += _warnings(row, capacity)
    result.warnings += unfinished("Serving", measured) + disturbed("serving", measured)
    result.warnings += unfinished("Predicting serving", (r for r in rows if r not in measured))
    result.tables = {
        "capacity": table_of(CapacityRow, rows),
        "serving_trials": table_of(TrialRow, trials),
    }
    return result


def _asked(manifest: Manifest, shared: JobRow, source: str) -> CapacityRow:
    traffic = Traffic.model_validate(manifest.study["serving"])
    return CapacityRow(
        **vars(shared),
        source=source,
        asked_requests_per_second=traffic.requests_per_second,
        asked_p99_ms=traffic.p99_ms,
        headroom=traffic.headroom,
    )


def _measured(manifest: Manifest) -> Iterator[tuple[CapacityRow, Capacity | None]]:
    for entry, shared, job in job_results(manifest, "serving", MeasuredCapacity):
        row = _asked(manifest, shared, "measured")
        if job:
            row.model, row.device = job.saved or row.model, job.options.get("device", row.device)
            row.other_cores, row.other_gpu_processes = job.other_cores, job.other_gpu_processes
            row.lowest_rate = min((trial.rate for trial in job.search), default=None)
            row.engine = job.options.get("engine")
            row.dtype = None if row.engine in METHODS else job.options.get("dtype", "fp32")
            row.code = _code(manifest, entry, job)
            if job.highest:
                row.requests_per_second_low, row.requests_per_second_high = _rate_range(job)
        row.target = gpu_name(manifest) if row.device == "cuda" else str(row.device)
        row.cores = manifest.threads, manifest.machine.logical_cores
        if row.device == "cuda" and (gpu := reported_gpu(manifest.machine.gpu)):
            row.memory_gb = gpu.memory_gb
        row.price_per_hour = price_of(manifest, str(row.device))
        yield row, job


def _rate_range(job: MeasuredCapacity) -> tuple[float, float]:
    """From the highest rate down to any that failed in its setting, and up to any that held."""
    assert job.highest
    own = [trial for trial in (*job.search, *job.curve) if trial.setting == job.highest.setting]
    failed = [trial.rate for trial in own if not trial.holds]
    held = [trial.rate for trial in own if trial.holds]
    return min([job.highest.rate, *failed]), max([job.highest.rate, *held])


def _predicted(manifest: Manifest) -> Iterator[tuple[CapacityRow, Capacity | None]]:
    for entry, shared, job in job_results(manifest, "replay", Replayed):
        row = replace(_asked(manifest, shared, "predicted"), machine=None)
        served = next(path for path in reversed(entry.needs) if path.parent.name == "serving")
        if not served.exists():  # the measurement's own row says why
            continue
        if not entry.left_out:
            row.model = read_record(served, MeasuredCapacity).result.saved or row.model
        if job:
            row.status, row.reason = job.status, job.reason
            row.engine, row.dtype = job.engine, job.dtype
        if not job or job.status != "ok":
            gpus = ReplayJob.model_validate(entry.settings).gpus
            yield from ((replace(row, target=gpu.name), None) for gpu in gpus)
            continue
        for forecast in job.forecasts:
            own = replace(row, target=forecast.gpu.name, memory_gb=forecast.gpu.memory_gb)
            own.basis = forecast.basis
            own.price_per_hour = manifest.serving_prices.get(own.target)
            own.requests_per_second_low = forecast.rate_low
            own.requests_per_second_high = forecast.rate_high
            yield own, forecast


def _add_capacity(row: CapacityRow, capacity: Capacity) -> None:
    row.requests_per_second = 0
    if not (trial := capacity.highest):
        return
    row.requests_per_second, row.requests = trial.rate, trial.requests
    row.p50_ms, row.p99_ms = trial.p50_ms, trial.p99_ms
    row.processes, row.threads = trial.setting.processes, trial.setting.threads
    row.batch_size, row.wait_ms = trial.setting.batch_size, trial.setting.wait_ms
    row.replicas = row.replicas_for(trial.rate)
    row.replicas_low = row.replicas_for(row.requests_per_second_high)
    row.replicas_high = row.replicas_for(row.requests_per_second_low)
    if row.price_per_hour is not None and row.hours_per_million:
        row.cost_per_million = row.price_per_hour * row.hours_per_million


def _trial_rows(row: CapacityRow, capacity: Capacity) -> Iterator[TrialRow]:
    stages: dict[str, list[Trial]] = {
        "search": capacity.search if isinstance(capacity, MeasuredCapacity) else [],
        "highest": [capacity.highest] if capacity.highest else [],
        "curve": capacity.curve,
    }
    for stage, trials in stages.items():
        for trial in trials:
            yield TrialRow(
                **vars(trial.setting),
                machine=row.machine,
                model=row.model,
                dataset=row.dataset,
                source=row.source,
                target=row.target,
                stage=stage,
                requests_per_second=trial.rate,
                requests=trial.requests,
                p50_ms=trial.p50_ms,
                p99_ms=trial.p99_ms,
                holds=trial.holds,
            )


def _code(manifest: Manifest, entry: Entry, job: MeasuredCapacity) -> str | None:
    """Python for one of its processes. Every value is a literal."""
    if not job.highest:
        return None
    setting, options = job.highest.setting, dict(job.options)
    if job.saved:
        source, call = model_folder(str(entry.dataset)).as_posix(), "run.predict"
    else:
        note = next(note for note in manifest.models if note.name == entry.model)
        source, call, options["revision"] = note.source, "run", note.on_hub and note.revision
    if options.get("engine") in METHODS:  # it has no engine
        del options["engine"]
    options |= {"threads": setting.threads, "batch_size": setting.batch_size}
    said = (
        f"{key}={value!r}" for key, value in options.items() if value and value != UNSAID.get(key)
    )
    arguments = textwrap.fill(", ".join(said), 88, initial_indent="    ", subsequent_indent="    ")
    wait = f", wait_ms={setting.wait_ms:g}" if setting.wait_ms else ""
    return (
        "from transformerbench.api import Batcher, Runner\n\n"
        f"{engine_note(options.get('engine'))}run = Runner(\n    {source!r},\n{arguments},\n)\n"
        f"batcher = Batcher({call}, batch_size={setting.batch_size}{wait})"
    )


def _finding(row: CapacityRow) -> str:
    limit = f"p99 under {row.asked_p99_ms:,.10g} ms"
    if not row.requests_per_second:
        return (
            f"On {row.place}, {subject(row)} held {limit} at no rate that was tried. A long text "
            f"alone takes {duration((row.unloaded_p99_ms or 0) / 1e3)}."
        )
    return (
        f"On {row.place}, {subject(row)} held {limit} up to {figure(row.requests_per_second)} "
        f"requests a second ({row.setting()})."
    )


def _warnings(row: CapacityRow, job: MeasuredCapacity) -> Iterator[str]:
    lower = (trial for trial in job.curve if trial.rate < (row.requests_per_second or 0))
    if missed := [figure(trial.rate) for trial in lower if not trial.holds]:
        yield (
            f"{subject(row)} missed the limit at {listing(missed)} requests a second, below its "
            "highest rate. Its p99 varies that much, so raise serving.headroom or serving.seconds."
        )
    if job.skipped_processes:
        yield (
            f"{subject(row)} was not served in {listing(map(str, job.skipped_processes))} "
            "processes, which would not fit in the host's memory. To try those, take a machine "
            "with more."
        )


SECTIONS = (
    ReportSection(
        name="serving",
        steps=("serving", "replay"),
        analyse=analyse,
        tables={"capacity": CapacityRow, "serving_trials": TrialRow},
        title="How much traffic",
        templates=("capacity",),
        figures="transformerbench.experiments.serving.figures",
        shown_once=("replay",),
    ),
)
