"""Speed-ups between engines and between models, from the timed rows of one device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from transformerbench.engines.traits import PLAIN_ENGINE
from transformerbench.jobs.rows import grouped, hidden
from transformerbench.measure.settling import relative_time
from transformerbench.measure.statistics import (
    CALIBRATION_BLINDNESS,
    CALIBRATION_ERROR,
    Estimate,
    geometric_mean,
    process_medians,
    unpaired_speedup,
    verdict,
    widened,
)
from transformerbench.recommend.inference_rows import ConclusionRow, TimedRow, where

NOISY_INTERVAL = 1.5  # an interval's high end over its low end


@dataclass(kw_only=True)
class ComparisonRow(ConclusionRow):
    """A row of comparisons.csv."""

    kind: str = ""
    baseline: str = ""  # an engine or a model, depending on `kind`
    speedup: float = math.nan
    speedup_low: float | None = None
    speedup_high: float | None = None
    speedup_less_drift: float | None = None  # only between models, as are the next two
    speedup_as_timed: float | None = None
    head_to_head: bool | None = None
    verdict: str = ""
    task: str = hidden("")
    agreement: float | None = hidden()
    eligible: bool | None = hidden()


def quickest(rows: Sequence[TimedRow]) -> TimedRow:
    return min(rows, key=lambda row: row.seconds / row.drift)


def note_drift(on_dataset: Sequence[TimedRow]) -> None:
    """So that a quiet spell of the machine does not choose the model."""
    jobs = grouped(on_dataset, where)
    paces = [
        geometric_mean([seconds for row in rows for seconds in row.calibration_seconds]).value
        for rows in jobs
    ]
    for rows, pace in zip(jobs, paces, strict=True):
        for row in rows:
            row.drift = pace / geometric_mean(paces).value
    # The first heat has each model at its quickest, and tells better than the calibration does.
    leaders = [row for row in on_dataset if 0 in row.heats]
    drifts = [row.seconds / geometric_mean(process_medians(row.heats[0])).value for row in leaders]
    if leaders:
        scale = geometric_mean([row.drift for row in leaders]).value / geometric_mean(drifts).value
        by_model = {where(row): scale * drift for row, drift in zip(leaders, drifts, strict=True)}
        for row in on_dataset:
            row.drift = by_model.get(where(row), row.drift)


def shown_faster(row: TimedRow, same_job: Sequence[TimedRow]) -> bool | None:
    """Whether a setting that changes the outputs beats the best that keeps them, if any does."""
    exact = [other for other in same_job if other.agreement is None]
    if row.agreement is None or not exact:
        return None
    return verdict(row.against(quickest(exact))) == "faster"


def between_engines(timed: list[TimedRow]) -> list[ComparisonRow]:
    """Each setting against the plain engine in fp32, with which it took turns.

    The plain engine has the same batch size and attention if the grid has such a cell. Otherwise
    it has its quickest ones.
    """
    compared = []
    for same in grouped(timed, lambda row: (row.model, row.dataset, row.threads, row.max_length)):
        plain = [row for row in same if row.is_plain]
        for row in (row for row in same if plain and not row.is_plain):
            alike = [
                p for p in plain if (p.batch_size, p.attention) == (row.batch_size, row.attention)
            ]
            speedup = row.against(quickest(alike or plain))
            compared.append(_comparison(row, "engine", PLAIN_ENGINE, speedup))
    return compared


def between_models(timed: list[TimedRow]) -> list[ComparisonRow]:
    """Each model against the study's first, per token, since tokenizers split rows differently."""
    return [
        across_jobs(row, first, "per_token")
        for first, *rest in grouped(timed, lambda row: (row.dataset, *row.settings.values()))
        for row in rest
    ]


def lead_of(best: TimedRow, on_dataset: list[TimedRow]) -> ComparisonRow | None:
    """`best` against the quickest setting of any other model."""
    rivals = [row for row in on_dataset if row.model != best.model]
    return across_jobs(best, quickest(rivals), "lead") if rivals else None


def close_second(best: TimedRow, on_dataset: list[TimedRow]) -> TimedRow | None:
    """The same model's quickest other setting that `best` is not shown to beat."""
    close = [
        row
        for row in on_dataset
        if row.model == best.model and row is not best and verdict(best.against(row)) != "faster"
    ]
    return quickest(close) if close else None


def across_jobs(
    row: TimedRow, baseline: TimedRow, kind: Literal["lead", "per_token"]
) -> ComparisonRow:
    """The ratio from the head-to-head, if they met in it. Otherwise it is corrected by the
    calibration workload, in an interval that doubts the correction.
    """
    work, other_work = (run.tokens if kind == "per_token" else run.rows for run in (row, baseline))
    own, other = np.divide(row.medians, work), np.divide(baseline.medians, other_work)
    adaptive = row.adaptive or baseline.adaptive
    timed = unpaired_speedup(own.tolist(), other.tolist(), adaptive)
    corrected = unpaired_speedup(
        (own / row.calibration_seconds).tolist(),
        (other / baseline.calibration_seconds).tolist(),
        adaptive,
    )
    if shared := row.heats.keys() & baseline.heats.keys():
        by_process = map(relative_time, baseline.heats[min(shared)], row.heats[min(shared)])
        ratios = [ratio * work / other_work for ratio in by_process]
        speedup = corrected = geometric_mean(ratios, adaptive)
    else:
        drift = max(timed.value / corrected.value, corrected.value / timed.value)
        speedup = widened(corrected, CALIBRATION_BLINDNESS * drift**CALIBRATION_ERROR)
    comparison = _comparison(row, kind, baseline.model, speedup)
    comparison.speedup_less_drift, comparison.speedup_as_timed = corrected.value, timed.value
    comparison.head_to_head = bool(shared)
    return comparison


def _comparison(row: TimedRow, kind: str, baseline: str, speedup: Estimate) -> ComparisonRow:
    return ComparisonRow(
        **row.serving,
        batch_size=row.batch_size,
        agreement=row.agreement,
        eligible=row.eligible,
        kind=kind,
        baseline=baseline,
        speedup=speedup.value,
        speedup_low=speedup.low,
        speedup_high=speedup.high,
        verdict=verdict(speedup),
    )


def is_noisy(row: TimedRow) -> bool:
    """By the scatter of its processes alone, which more of them would average out."""
    _, low, high = geometric_mean(row.medians, row.adaptive)
    return bool(low and high and high / low > NOISY_INTERVAL)
