"""By how much one classifier leads another on the same rows, and whether that is shown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transformerbench.classify.evaluation import Fold
from transformerbench.classify.ranking import pooled
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.intervals import fold_difference
from transformerbench.tasks.task import Floats, Task

TIE = 0.01  # scores that are shown to lie this close together are a tie
SIGNIFICANCE = 0.05
COSTLIER = 1.5  # times; the timings' noise must not choose the model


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

    def gives_way(self, cost_ratio: float) -> bool:
        """Whether the one that leads, at so many times the other's cost, has not earned that."""
        return self.verdict == "tie" or (self.verdict != "better" and cost_ratio >= COSTLIER)


def fold_lead(task: Task, metric: str, ours: Sequence[Fold], theirs: Sequence[Fold]) -> Lead:
    one, other = ([task.score(metric, f.truth, f.predicted) for f in own] for own in (ours, theirs))
    by_fold = np.subtract(one, other).tolist()
    by_row = np.subtract(*(task.influences(metric, *pooled(own)[:2]) for own in (ours, theirs)))
    ratio = len(by_row) / sum(fold.train_rows for fold in ours)
    lead, low, high, p = fold_difference(by_fold, ratio, row_variance(by_row, pooled(ours)[2]))
    return Lead(lead, min(lead, max(-1, low)), max(lead, min(1, high)), p, p)


def row_variance(by_row: Floats, clusters: Sequence[int]) -> float:
    """Of a paired difference. It is McNemar's, assuming that the two differ on at least one row."""
    rows = effective_rows(by_row.tolist(), clusters)
    return max(float(by_row.var()), 1 / rows) / rows
