"""A classifier's scores from its predictions. A class that is never predicted has precision 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from transformerbench.classify.evaluation import Scores
from transformerbench.classify.threshold import positive_probability
from transformerbench.jobs.rows import TableRow
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.intervals import bounded_interval, wilson
from transformerbench.tasks.task import Decoded, Task, Values

LOWEST_SCORES = {"spearman": -1, "pearson": -1, "r2": -math.inf}


@dataclass(kw_only=True)
class ScoreColumns(TableRow):
    """The main scores of every task. A row has those of its own."""

    accuracy: float | None = None
    f1: float | None = None
    f1_micro: float | None = None
    spearman: float | None = None
    pearson: float | None = None
    rmse: float | None = None
    r2: float | None = None

    @property
    def scores(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SCORES}

    def score_by(self, metric: str) -> float:
        """A constant prediction has no correlation, and ranks as if that were 0."""
        return getattr(self, metric) or 0.0


SCORES = ScoreColumns.columns()


def main_scores(scores: Scores) -> ScoreColumns:
    return ScoreColumns(**{name: scores.get(name) for name in SCORES})


@dataclass(kw_only=True)
class Metrics(ScoreColumns):
    """With macro averages and, for two classes, the scores of the positive one."""

    precision: float | None = None
    recall: float | None = None
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None


BINARY_SCORES = ("precision_binary", "recall_binary", "roc_auc", "average_precision")


def metrics(
    task: Task,
    truth: Values,
    predicted: Values,
    positive: str | None = None,
    probability: Sequence[float] = (),
    classes: int | None = None,
) -> Metrics:
    """`probability` is each predicted class's. The model has `classes` of the labels, or all."""
    scores: dict[str, Any] = task.scores(truth, predicted)
    found = Metrics(**scores)
    if task.kind == "class" and (classes or task.outputs) == 2:
        binary = task.by_label(truth, predicted)[index := positive_index(positive, task)]
        found.positive, found.f1_binary = binary.label, binary.f1
        found.precision_binary, found.recall_binary = binary.precision, binary.recall
        if probability and 0 < binary.rows < len(truth):
            from sklearn.metrics import average_precision_score, roc_auc_score

            own = positive_probability(Decoded(list(predicted), list(probability)), index)
            is_positive = [label == index for label in truth]
            found.roc_auc = float(roc_auc_score(is_positive, own))
            found.average_precision = float(average_precision_score(is_positive, own))
    return found


def positive_index(positive: str | None, task: Task) -> int:
    return task.labels.index(positive) if positive in task.labels else 1


def score_interval(
    task: Task, metric: str, truth: Values, predicted: Values, clusters: Sequence[int]
) -> tuple[float | None, float | None]:
    """Wilson's for accuracy. Any other score's is from the influence that each row has on it."""
    if (score := task.scores(truth, predicted).get(metric)) is None:
        return None, None
    influences = task.influences(metric, truth, predicted)
    rows = effective_rows(influences.tolist(), clusters)
    if metric == "accuracy":
        return wilson(score, rows)
    error = float(influences.std()) / rows**0.5
    return bounded_interval(score, error, rows, LOWEST_SCORES.get(metric, 0))
