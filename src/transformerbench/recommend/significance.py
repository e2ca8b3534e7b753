"""Whether the best configuration really is more accurate than the others and the baselines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from transformerbench.jobs.rows import TableRow
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.statistics import fold_difference, holm
from transformerbench.recommend.training_rows import (
    PooledScores,
    ScoredBaseline,
    ScoredConfiguration,
    ScoredFold,
)

TIE = 0.01  # scores that are shown to lie this close together are a tie
SIGNIFICANCE = 0.05
VERDICT_WORDS = {
    "better": "is shown to beat",
    "worse": "is shown to fall short of",
    "tie": "ties with",
    "not enough evidence": "is not shown to differ from",
}


@dataclass(kw_only=True)
class AccuracyTest(TableRow):
    """A row of finetune_tests.csv: one configuration against another, or against a baseline."""

    machine: str | None = None
    dataset: str | None = None
    configuration: int | None = None
    against_configuration: int | None = None
    against_floor: str | None = None
    metric: str = "accuracy"
    difference: float = math.nan
    difference_low: float = math.nan
    difference_high: float = math.nan
    p: float = math.nan
    p_adjusted: float = math.nan
    verdict: str = ""


def against_the_best(
    best: ScoredConfiguration,
    others: Sequence[ScoredConfiguration | ScoredBaseline],
    metric: str = "accuracy",
) -> list[AccuracyTest]:
    """One paired test for each of `others`, corrected for the number of tests."""
    tests = [_paired_test(best, other, metric) for other in others]
    for test, adjusted in zip(tests, holm([test.p for test in tests]), strict=True):
        test.p_adjusted = adjusted
        test.verdict = _verdict(test)
    return tests


def paired_lead(
    ours: PooledScores, theirs: PooledScores, metric: str
) -> tuple[float, float, float, float]:
    """On the same held-out rows: the lead, its interval, and the p-value of its being 0."""
    pairs = zip(ours.by_fold, theirs.by_fold, strict=True)
    by_fold = [one.score_by(metric) - other.score_by(metric) for one, other in pairs]
    by_row = np.subtract(*(r.task.influences(metric, r.truth, r.predicted) for r in (ours, theirs)))
    rows = effective_rows(by_row.tolist(), ours.clusters)
    # McNemar's variance, assuming that the two differ on at least one row.
    least_variance = max(float(by_row.var()), 1 / rows) / rows
    return fold_difference(by_fold, held_out_ratio(ours.by_fold), least_variance)


def _paired_test(
    best: ScoredConfiguration, other: ScoredConfiguration | ScoredBaseline, metric: str
) -> AccuracyTest:
    lead, low, high, p = paired_lead(best, other, metric)
    return AccuracyTest(
        machine=best.machine,
        dataset=best.dataset,
        configuration=best.configuration,
        against_configuration=None if isinstance(other, ScoredBaseline) else other.configuration,
        against_floor=other.floor if isinstance(other, ScoredBaseline) else None,
        metric=metric,
        difference=lead,
        difference_low=min(lead, max(-1, low)),
        difference_high=max(lead, min(1, high)),
        p=p,
    )


def _verdict(test: AccuracyTest) -> str:
    if test.difference_low >= -TIE and test.difference_high <= TIE:
        return "tie"
    if test.p_adjusted < SIGNIFICANCE:
        return "better" if test.difference > 0 else "worse"
    return "not enough evidence"


def held_out_ratio(folds: Sequence[ScoredFold]) -> float:
    return sum(len(fold.truth) for fold in folds) / sum(fold.train_rows for fold in folds)
