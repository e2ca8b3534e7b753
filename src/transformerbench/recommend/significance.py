"""Whether one classifier really scores better than others on the same held-out rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.statistics import fold_difference, holm
from transformerbench.recommend.scores import PooledScores

TIE = 0.01  # scores that are shown to lie this close together are a tie
SIGNIFICANCE = 0.05


class Lead(NamedTuple):
    """By the dataset's metric."""

    difference: float
    difference_low: float
    difference_high: float
    p: float  # of its being 0
    p_adjusted: float  # for the number of tests

    @property
    def verdict(self) -> str:
        if self.difference_low >= -TIE and self.difference_high <= TIE:
            return "tie"
        if self.p_adjusted < SIGNIFICANCE:
            return "better" if self.difference > 0 else "worse"
        return "not enough evidence"


def leads_over(ours: PooledScores, others: Sequence[PooledScores]) -> list[Lead]:
    """One paired test for each of `others`, corrected for the number of tests."""
    leads = [lead_over(ours, other) for other in others]
    adjusted = holm([lead.p for lead in leads])
    return [lead._replace(p_adjusted=p) for lead, p in zip(leads, adjusted, strict=True)]


def lead_over(ours: PooledScores, theirs: PooledScores) -> Lead:
    metric, pairs = ours.metric, zip(ours.fold_scores, theirs.fold_scores, strict=True)
    by_fold = [one.score_by(metric) - other.score_by(metric) for one, other in pairs]
    by_row = np.subtract(*(r.task.influences(metric, r.truth, r.predicted) for r in (ours, theirs)))
    rows = effective_rows(by_row.tolist(), ours.clusters)
    # McNemar's variance, assuming that the two differ on at least one row.
    least_variance = max(float(by_row.var()), 1 / rows) / rows
    lead, low, high, p = fold_difference(by_fold, ours.held_out_ratio, least_variance)
    return Lead(lead, min(lead, max(-1, low)), max(lead, min(1, high)), p, p)
