"""Which classifier is better. Page one, `screen`, `save` and `score` all rank by `merit`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from transformerbench.classify.evaluation import Fold
from transformerbench.measure.clusters import effective_rows
from transformerbench.tasks.task import Task, Values

# Standard deviations above chance. It is strict, since a study tries many classifiers.
LEARNED_Z = 3.0


class Merit(NamedTuple):
    """A larger one is better."""

    learned: bool  # it beats the baseline that ignores the text, and not by luck
    score: float


def merit(
    task: Task, metric: str, truth: Values, predicted: Values, clusters: Sequence[int]
) -> Merit:
    """Rows of one cluster are not independent, so they are less evidence."""
    rows = independent_rows(task, truth, predicted, clusters)
    score = task.score(metric, truth, predicted)
    baseline = task.score(metric, truth, [task.constant(truth)] * len(truth))
    evidence = task.above_chance(truth, predicted) * (rows / len(truth)) ** 0.5
    return Merit(score > baseline and evidence > LEARNED_Z, score)


def independent_rows(
    task: Task, truth: Values, predicted: Values, clusters: Sequence[int]
) -> float:
    return effective_rows(task.influences(task.metrics[0], truth, predicted).tolist(), clusters)


def pooled(folds: Sequence[Fold]) -> tuple[list[Any], list[Any], list[int]]:
    """The labels, predictions and clusters of all folds' held-out rows."""
    return (
        [label for fold in folds for label in fold.truth],
        [label for fold in folds for label in fold.predicted],
        [cluster for fold in folds for cluster in fold.clusters],
    )
