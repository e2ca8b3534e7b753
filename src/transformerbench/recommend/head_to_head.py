"""Saved models on the same rows: whether one is shown to be better, and which classes changed."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from transformerbench.classify.checked import Checked
from transformerbench.classify.leads import Lead, row_variance
from transformerbench.measure.intervals import fold_difference
from transformerbench.measure.statistics import holm
from transformerbench.tasks.matching import with_new_labels

SWAPS, MOST_SWAPPED_ROWS = 200, 20_000
RARE_ROWS = 30
FEWEST_ROWS = 5  # a smaller class comes last


class ClassChange(NamedTuple):
    label: str
    rows: int
    f1_before: float
    f1_after: float


def leads_between(models: Sequence[Checked], metric: str) -> dict[tuple[int, int], Lead]:
    """Of each model over each earlier one, by their places, corrected for the number of tests."""
    pairs = [(later, earlier) for earlier, later in combinations(range(len(models)), 2)]
    leads = [_lead(models[one], models[other], metric) for one, other in pairs]
    adjusted = zip(pairs, leads, holm([lead.p for lead in leads]), strict=True)
    return {pair: lead._replace(p_adjusted=p) for pair, lead, p in adjusted}


def _lead(ours: Checked, theirs: Checked, metric: str) -> Lead:
    by_row = np.subtract(*(m.task.influences(metric, m.truth, m.predicted) for m in (ours, theirs)))
    difference = ours.scores.score_by(metric) - theirs.scores.score_by(metric)
    variance = row_variance(by_row, ours.scored(ours.given.clusters))
    sizes = (each.rows for each in ours.task.by_label(ours.truth, ours.predicted))
    if metric == "f1" and min(sizes) < RARE_ROWS and len(by_row) <= MOST_SWAPPED_ROWS:
        variance = max(variance, _swapped_variance(ours, theirs, metric))
    lead, low, high, p = fold_difference([difference], 0, variance)
    return Lead(lead, low, high, p, p)


def _swapped_variance(ours: Checked, theirs: Checked, metric: str) -> float:
    """Of the difference, if the two swap answers at random.

    One row can decide a rare class's F1, which the rows' influences do not show.
    """
    cluster = np.unique(ours.scored(ours.given.clusters), return_inverse=True)[1]
    task, others = with_new_labels(ours.task, list(map(theirs.task.stored, theirs.predicted)))
    pairs = list(zip(ours.predicted, others, strict=True))
    differences = []
    for swapped in np.random.default_rng(0).integers(2, size=(SWAPS, cluster.max() + 1)):
        answers = [
            pair[::-1] if swap else pair for pair, swap in zip(pairs, swapped[cluster], strict=True)
        ]
        one, other = (task.score(metric, ours.truth, own) for own in zip(*answers, strict=True))
        differences.append(one - other)
    return float(np.var(differences))


def class_changes(before: Checked, after: Checked) -> list[ClassChange]:
    """The largest first, where a change counts for less in a class of few rows."""
    scores = (m.task.by_label(m.truth, m.predicted) for m in (before, after))
    old, new = ({each.label: each for each in own if each.rows} for own in scores)
    changes = [ClassChange(k, old[k].rows, old[k].f1, new[k].f1) for k in old if k in new]
    changed = (each for each in changes if each.f1_before != each.f1_after)
    return sorted(changed, key=_size, reverse=True)


def _size(change: ClassChange) -> tuple[bool, float]:
    return change.rows >= FEWEST_ROWS, abs(change.f1_after - change.f1_before) * change.rows**0.5
