"""Each inference setting's throughput with its interval, its latencies, and the machine's drift."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.inference.records import Cell, HeadToHead, Inference, grid
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, grouped, job_results, only
from transformerbench.measure.benchmark import highest
from transformerbench.measure.rows import case_row
from transformerbench.measure.statistics import geometric_mean, pass_time, process_medians
from transformerbench.recommend import speed
from transformerbench.recommend.inference_rows import InferenceRow, LatencyRow, TimedRow
from transformerbench.study.grid import InferenceSettings

FEWEST_BEYOND = 10  # a percentile is shown only with this many samples beyond it


def gather(manifest: Manifest) -> list[JobRow]:
    """The rows of `inference` and of `latency`, and one plain row for each head-to-head."""
    rows = list(inference_rows(manifest))
    timed = only(TimedRow, rows)
    heats = _add_heats(manifest, timed)
    for on_dataset in grouped(timed, lambda row: (row.device, row.dataset)):
        speed.note_drift(on_dataset)
    return [*rows, *(_latency_row(row) for row in timed if row.request_seconds), *heats]


def _add_heats(manifest: Manifest, timed: list[TimedRow]) -> list[JobRow]:
    """Gives the rows their passes in the head-to-head, and returns its jobs."""
    jobs = []
    for _, shared, job in job_results(manifest, "head_to_head", HeadToHead):
        jobs.append(case_row(shared, job, job) if job else shared)
        own = [row for row in timed if (row.dataset, row.device) == (shared.dataset, shared.device)]
        for number, heat in enumerate(job.heats if job else []):
            for entrant, row in product(heat.entrants if heat.status == "ok" else [], own):
                cell = entrant.candidate.model_dump(include=set(row.settings))
                cell["threads"] = cell["threads"] or manifest.threads
                if (entrant.job, cell) == (Path(str(row.record)).stem, row.settings):
                    row.heats[number] = entrant.candidate.pass_seconds
    return jobs


def inference_rows(manifest: Manifest) -> Iterator[InferenceRow]:
    for entry, shared, job in job_results(manifest, "inference", Inference):
        settings = InferenceSettings.model_validate(entry.settings)
        rows = []
        for cell in job.candidates if job else grid(settings):
            row = InferenceRow(
                **vars(shared),
                task=settings.task,
                max_rows=settings.max_rows,
                paired=manifest.is_paired(entry.dataset),
                engine=cell.engine,
                dtype=cell.dtype,
                attention=cell.attention,
                threads=cell.threads or manifest.threads,
                sweeps_threads=bool(cell.threads),
                max_length=cell.max_length,
                batch_size=cell.batch_size,
            )
            rows.append(_measured(row, job, cell) if job else row)
        timed = only(TimedRow, rows)
        for row in timed:
            row.eligible = row.agreement is None or row.agreement >= manifest.min_agreement
            row.shown_faster = speed.shown_faster(row, timed)
            row.pays_after_rows = _pays_after_rows(row, timed)
        yield from rows


def _measured(row: InferenceRow, job: Inference, candidate: Cell) -> InferenceRow:
    tokens = candidate.tokens or job.tokens
    row = replace(
        row.ended(candidate),
        rows=job.rows,
        tokens=tokens,
        file_rows=job.file_rows,
        relative_error=candidate.relative_error,
        agreement=candidate.agreement,
        worst_agreement=candidate.worst_agreement,
        neighbour_overlap=candidate.neighbour_overlap,
        neighbours=candidate.neighbours,
        peak_mib=candidate.peak_mib,
        load_seconds=candidate.load_seconds,
        setup_seconds=candidate.setup_seconds,
        first_call_seconds=candidate.first_call_seconds,
        request_seconds=candidate.request_seconds,
        other_gpu_processes=job.other_gpu_processes,
    )
    if candidate.status != "ok":
        return row
    assert candidate.positions and candidate.file_positions
    row.medians = process_medians(candidate.pass_seconds)
    row.processes = len(row.medians)
    seconds, row.seconds_low, row.seconds_high = pass_time(candidate.pass_seconds, job.adaptive)
    row.seconds = seconds
    row.rows_per_s = job.rows / seconds
    row.tokens_per_s = tokens / seconds
    row.batch_ms = 1e3 * seconds / (candidate.batches or math.ceil(job.rows / candidate.batch_size))
    row.padding_share = 1 - tokens / candidate.positions
    if job.rows < job.file_rows:
        # Scaled by positions and not rows, since a sample's rows may be shorter than the file's.
        row.estimated_file_seconds = seconds * candidate.file_positions / candidate.positions
    row.calibration_seconds = np.divide(row.medians, candidate.relative_times).tolist()
    row.adaptive = job.adaptive
    row.yardstick_seconds = geometric_mean(job.yardstick_seconds).value
    row.other_cores = highest(job.other_cores)
    row.metered = candidate.metered, job.rows * candidate.metered_passes
    return TimedRow(**vars(row))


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

    return LatencyRow(
        **row.serving,
        requests=len(seconds),
        p50_ms=percentile_ms(50),
        p90_ms=percentile_ms(90),
        p99_ms=percentile_ms(99),
    )
