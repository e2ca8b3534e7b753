"""Inference: throughput with intervals, latencies, estimates for whole files, and what to run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.inference import findings
from transformerbench.experiments.inference.records import Cell, HeadToHead, Inference, grid
from transformerbench.jobs.manifest import Manifest, ModelNote
from transformerbench.jobs.rows import JobRow, grouped, hidden, job_results
from transformerbench.measure.statistics import geometric_mean, pass_time, process_medians
from transformerbench.recommend import speed
from transformerbench.recommend.evidence import only
from transformerbench.recommend.inference_rows import (
    InferenceRow,
    LatencyRow,
    ServingRow,
    TimedRow,
    engine_note,
)
from transformerbench.recommend.speed import ComparisonRow
from transformerbench.reporting.compare import dataset_identity, timing
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    Timing,
    disturbed,
    table_of,
    unfinished,
)
from transformerbench.reporting.telemetry import energy_of
from transformerbench.storage.records import Status
from transformerbench.study.grid import InferenceSettings

FEWEST_BEYOND = 10  # a percentile is shown only with this many samples beyond it
TEXTS = ["A first text", "A second text"]
PAIRS = [("A text", "Its partner"), ("A query", "A passage")]


@dataclass(kw_only=True)
class RecommendationRow(ServingRow):
    """A row of recommendations.csv: the quickest eligible setting for a dataset and device."""

    batch_size: int = 0
    rows_per_s: float | None = None
    agreement: float | None = None
    code: str = ""
    status: Status = hidden("ok")
    reason: str | None = hidden()
    record: str | None = hidden()


def analyse(manifest: Manifest) -> SectionResult:
    rows, result = list(_inference_rows(manifest)), SectionResult()
    timed = only(TimedRow, rows)
    result.warnings += _add_heats(manifest, timed)
    models = {model.name: model for model in manifest.models}
    prepared = (entry for entry in manifest.entries if entry.step == "prepare")
    paired = {e.dataset for e in prepared if "text_pair" in e.settings.get("reading", {})}
    comparisons, recommendations = [], []
    for on_device in grouped(timed, lambda row: row.device):
        for on_dataset in grouped(on_device, lambda row: row.dataset):
            speed.note_drift(on_dataset)
            if eligible := [row for row in on_dataset if row.eligible and not row.is_unproven]:
                best = speed.quickest(eligible)
                if lead := speed.lead_of(best, eligible):
                    comparisons.append(lead)
                second = speed.close_second(best, eligible)
                result.findings.append(findings.winner(best, lead, second))
                result.describing[result.findings[-1]] = best
                code = runner_code(best, models[best.model], best.dataset in paired)
                recommendations.append(RecommendationRow.of(best, code=code))
            result.warnings += findings.passed_over(on_dataset, manifest.min_agreement)
        engines, per_token = speed.between_engines(on_device), speed.between_models(on_device)
        comparisons += engines + per_token
        gains = findings.gains(engines, per_token)
        result.findings += gains
        result.describing |= {text: row for text, row in gains.items() if row}
        result.findings += findings.drift(on_device)
    result.warnings += findings.warnings(rows, timed)
    result.warnings += [f"{m.name} {m.recipe_warning}" for m in manifest.models if m.recipe_warning]
    latencies = [_latency_row(row) for row in timed if row.request_seconds]
    result.tables = {
        "inference": table_of(InferenceRow, rows),
        "comparisons": table_of(ComparisonRow, comparisons),
        "latency": table_of(LatencyRow, latencies),
        "recommendations": table_of(RecommendationRow, recommendations),
    }
    result.rows = {"inference": rows, "latency": latencies}
    return result


def _add_heats(manifest: Manifest, timed: list[TimedRow]) -> list[str]:
    """Gives the rows their passes in the head-to-head, and returns its warnings."""
    jobs = []
    for _, shared, job in job_results(manifest, "head_to_head", HeadToHead):
        jobs.append(JobRow.of(shared, job or {}))
        own = [row for row in timed if (row.dataset, row.device) == (shared.dataset, shared.device)]
        for number, heat in enumerate(job.heats if job else []):
            for entrant, row in product(heat.entrants if heat.status == "ok" else [], own):
                cell = entrant.candidate.model_dump(include=set(row.settings))
                cell["threads"] = cell["threads"] or manifest.threads
                if (entrant.job, cell) == (Path(str(row.record)).stem, row.settings):
                    row.heats[number] = entrant.candidate.pass_seconds
    return unfinished("The head-to-head of the models", jobs) + disturbed("head_to_head", jobs)


def _inference_rows(manifest: Manifest) -> Iterator[InferenceRow]:
    for entry, shared, job in job_results(manifest, "inference", Inference):
        if job:
            rows = [_candidate_row(shared, job, candidate) for candidate in job.candidates]
        else:
            rows = [
                InferenceRow.of(candidate, shared)
                for candidate in grid(InferenceSettings(**entry.settings))
            ]
        for row in rows:
            row.task = entry.settings.get("task", "representations")
            row.threads = row.threads or manifest.threads
        timed = only(TimedRow, rows)
        for row in timed:
            row.eligible = row.agreement is None or row.agreement >= manifest.min_agreement
            row.shown_faster = speed.shown_faster(row, timed)
            row.pays_after_rows = _pays_after_rows(row, timed)
        yield from rows


def _candidate_row(shared: JobRow, job: Inference, candidate: Cell) -> InferenceRow:
    tokens = candidate.tokens or job.tokens
    row = InferenceRow.of(shared, candidate, tokens=tokens, rows=job.rows, file_rows=job.file_rows)
    row.other_gpu_processes = job.other_gpu_processes
    if candidate.status != "ok":
        return row
    assert candidate.positions and candidate.file_positions
    row.medians = process_medians(candidate.pass_seconds)
    row.processes = len(row.medians)
    seconds, row.seconds_low, row.seconds_high = (
        pass_time(candidate.pass_seconds, job.adaptive)
        if candidate.calibration_seconds
        else geometric_mean(row.medians)  # the first release kept disturbed passes
    )
    row.seconds = seconds
    row.rows_per_s = job.rows / seconds
    row.tokens_per_s = tokens / seconds
    row.batch_ms = 1e3 * seconds / (candidate.batches or math.ceil(job.rows / candidate.batch_size))
    row.padding_share = 1 - tokens / candidate.positions
    if job.rows < job.file_rows:
        # Scaled by positions and not rows, since a sample's rows may be shorter than the file's.
        row.estimated_file_seconds = seconds * candidate.file_positions / candidate.positions
    row.calibration_seconds, row.adaptive = job.yardstick_seconds, job.adaptive
    if candidate.calibration_seconds:
        row.calibrated_between_passes = True
        row.calibration_seconds = np.divide(row.medians, candidate.relative_times).tolist()
    row.yardstick_seconds = geometric_mean(job.yardstick_seconds).value
    row.other_cores = _other_cores(job)
    energy = energy_of(candidate.metered).per(job.rows * candidate.metered_passes / 1000)
    row.gpu_energy_j_per_1000_rows = energy.gpu_energy_j
    row.cpu_energy_j_per_1000_rows = energy.cpu_energy_j
    row.gpu_energy_source = energy.gpu_energy_source
    return TimedRow.of(row)


def _other_cores(job: Inference) -> float | None:
    return max((cores for cores in job.other_cores if cores is not None), default=None)


def _pays_after_rows(row: TimedRow, same_job: list[TimedRow]) -> int | None:
    """How many rows repay its setup time, against the quickest fp32 loop that needs no setup.

    It is `None` if the row is no quicker than that loop.
    """
    stock = [
        other
        for other in same_job
        if ENGINE_TRAITS[other.engine].stock
        and (other.dtype, other.max_length) == ("fp32", row.max_length)
    ]
    if not stock or row.setup_seconds is None:
        return None
    plain = speed.quickest(stock)
    if plain.seconds <= row.seconds:
        return None
    saved_per_row = (plain.seconds - row.seconds) / row.rows
    return math.ceil(max(0, row.setup_seconds - (plain.setup_seconds or 0)) / saved_per_row)


def _latency_row(row: TimedRow) -> LatencyRow:
    seconds = row.request_seconds

    def percentile_ms(p: int) -> float | None:
        if len(seconds) * (100 - p) < 100 * FEWEST_BEYOND:
            return None
        return 1e3 * float(np.percentile(seconds, p))

    return LatencyRow.of(
        row,
        requests=len(seconds),
        p50_ms=percentile_ms(50),
        p90_ms=percentile_ms(90),
        p99_ms=percentile_ms(99),
    )


def runner_code(row: TimedRow, model: ModelNote, paired: bool = False) -> str:
    """Python that runs this setting. Every value is a literal, whatever a folder is called."""
    usual = {
        "engine": row.engine,
        "dtype": row.dtype,
        "batch_size": row.batch_size,
        "device": row.device,
    }
    unusual = {
        "task": row.task != "representations" and row.task,
        "attention": row.attention != "sdpa" and row.attention,
        "max_length": row.max_length,
        "threads": row.device == "cpu" and row.threads,
        "revision": model.on_hub and model.revision,
        "weights": model.random_weights and "random",
        "trust_remote_code": model.remote_code,
    }
    lines = [
        ", ".join(f"{key}={value!r}" for key, value in options.items() if value)
        for options in (usual, unusual)
    ]
    arguments = "".join(f"    {line},\n" for line in [repr(model.source), *lines] if line)
    return (
        "from transformerbench.api import Runner\n\n"
        f"{engine_note(row.engine)}run = Runner(\n{arguments})\n"
        f"outputs = run({PAIRS if paired else TEXTS})  # one row for each, in order"
    )


def timings(manifest: Manifest) -> Iterator[Timing]:
    for entry, shared, job in job_results(manifest, "inference", Inference):
        assert entry.dataset
        work = [
            dataset_identity(manifest, entry.dataset),
            *map(entry.settings.get, ("task", "max_rows")),
        ]
        calibration = None
        if job:
            shared.other_cores = _other_cores(job)
            shared.other_gpu_processes = job.other_gpu_processes
        if job and job.yardstick_seconds:
            calibration = geometric_mean(job.yardstick_seconds).value
        for each in job.candidates if job else grid(InferenceSettings(**entry.settings)):
            # A candidate has its own status only if its job finished.
            row = InferenceRow.of(shared, each) if job else InferenceRow.of(each, shared)
            threads = f"{each.threads} threads" if each.threads else ""
            found = timing("pass", row, process_medians(each.pass_seconds), work, more=threads)
            yield found._replace(
                calibration_seconds=calibration, adaptive=bool(job and job.adaptive)
            )


SECTIONS = (
    ReportSection(
        name="inference",
        steps=("inference",),
        analyse=analyse,
        tables={
            "inference": InferenceRow,
            "comparisons": ComparisonRow,
            "latency": LatencyRow,
            "recommendations": RecommendationRow,
        },
        title="How fast",
        templates=("inference",),
        figures="transformerbench.experiments.inference.figures",
        timings=timings,
        judges_outputs=True,
    ),
)
