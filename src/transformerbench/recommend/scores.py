"""A classifier's scores from its predictions. A class that is never predicted has precision 0."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from transformerbench.classify.evaluation import Fold, Scores
from transformerbench.classify.ranking import Merit, independent_rows, merit, pooled
from transformerbench.data.reading import LabelKind
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow, hidden
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.statistics import (
    bounded_interval,
    fold_difference,
    geometric_mean,
    wilson,
)
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Task, Values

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


@dataclass(kw_only=True)
class RankedColumns(ScoreColumns):
    """With the score that ranks the dataset's models, and its interval."""

    metric: str = "accuracy"
    score: float | None = None
    score_low: float | None = None
    score_high: float | None = None


@dataclass(kw_only=True)
class PooledColumns(RankedColumns):
    """The scores of all folds' predictions together. Training rows and times are per fold."""

    folds: int | None = None
    train_rows: int | None = None
    held_out_rows: int | None = None
    effective_rows: float | None = None
    train_seconds: float | None = None
    train_seconds_low: float | None = None
    train_seconds_high: float | None = None
    precision: float | None = None
    recall: float | None = None
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    accuracy_mean: float | None = None
    accuracy_mean_low: float | None = None
    accuracy_mean_high: float | None = None
    f1_mean: float | None = None
    f1_mean_low: float | None = None
    f1_mean_high: float | None = None
    label_kind: LabelKind = "class"


@dataclass(kw_only=True)
class PooledScores(PooledColumns):
    """With the predictions that they come from."""

    train_rows: int
    held_out_rows: int
    train_seconds: float
    task: Task = hidden()
    by_fold: list[Fold] = hidden([])
    fold_scores: list[Metrics] = hidden([])
    learned: bool = hidden(False)  # it is shown to beat the baseline that ignores the text
    # Each of these has one value for each held-out row.
    truth: list[Any] = hidden([])
    predicted: list[Any] = hidden([])
    clusters: list[int] = hidden([])

    @property
    def held_out(self) -> list[int]:
        return [position for fold in self.by_fold for position in fold.held_out]

    @property
    def confidence(self) -> list[float]:
        return [value for fold in self.by_fold for value in fold.confidence]

    @property
    def held_out_ratio(self) -> float:
        return self.held_out_rows / sum(fold.train_rows for fold in self.by_fold)

    @property
    def constant(self) -> Any:
        """The best answer that ignores the text."""
        return self.task.constant(self.truth)

    @property
    def constant_scores(self) -> ScoreColumns:
        return metrics(self.task, self.truth, [self.constant] * len(self.truth))

    @property
    def merit(self) -> Merit:
        return Merit(self.learned, self.score_by(self.metric))


@dataclass(kw_only=True)
class LabelColumns(TableRow):
    """The scores of one class or label."""

    label: str
    rows: int
    precision: float
    recall: float
    f1: float


def task_of(manifest: Manifest, dataset: str | None, classes: list[str]) -> Task:
    return TASKS[manifest.label_kind(dataset)](classes)


def metrics(task: Task, truth: Values, predicted: Values, positive: str | None = None) -> Metrics:
    scores: dict[str, Any] = task.scores(truth, predicted)
    found = Metrics(**scores)
    if task.kind == "class" and len(task.labels) == 2:
        index = task.labels.index(positive) if positive in task.labels else 1
        binary = task.by_label(truth, predicted)[index]
        found.positive, found.f1_binary = binary.label, binary.f1
        found.precision_binary, found.recall_binary = binary.precision, binary.recall
    return found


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


def pool(
    folds: Sequence[Fold], classes: list[str], manifest: Manifest, dataset: str | None
) -> PooledScores:
    """The scores of all folds' predictions together, and the means over the folds."""
    task, positive = task_of(manifest, dataset, classes), manifest.positives.get(dataset or "")
    metric, given = manifest.metric(dataset), pooled(folds)
    truth, predicted, clusters = given
    seconds = geometric_mean([fold.train_seconds for fold in folds])
    row = PooledScores(
        **vars(metrics(task, truth, predicted, positive)),
        metric=metric,
        folds=len(folds),
        train_rows=round(fmean(fold.train_rows for fold in folds)),
        held_out_rows=len(truth),
        effective_rows=independent_rows(task, *given),
        train_seconds=seconds.value,
        train_seconds_low=seconds.low,
        train_seconds_high=seconds.high,
        label_kind=task.kind,
        task=task,
        by_fold=list(folds),
        fold_scores=[metrics(task, fold.truth, fold.predicted, positive) for fold in folds],
        learned=merit(task, metric, *given).learned,
        truth=truth,
        predicted=predicted,
        clusters=clusters,
    )
    row.score = row.scores[metric]
    row.score_low, row.score_high = score_interval(task, metric, *given)
    row.accuracy_low, row.accuracy_high = score_interval(task, "accuracy", *given)
    row.accuracy_mean, row.accuracy_mean_low, row.accuracy_mean_high = _over_folds(row, "accuracy")
    row.f1_mean, row.f1_mean_low, row.f1_mean_high = _over_folds(row, "f1")
    return row


def _over_folds(row: PooledScores, metric: str) -> tuple[float, ...] | tuple[None, ...]:
    """The mean of the folds' scores, and its interval."""
    if (whole := row.scores[metric]) is None or not (rows := row.effective_rows):
        return None, None, None
    # Folds can agree by chance, so the variance is at least what the number of rows implies.
    least_variance = max(whole * (1 - whole), 1 / rows) / rows
    scores = [fold.score_by(metric) for fold in row.fold_scores]
    mean, low, high, _ = fold_difference(scores, row.held_out_ratio, least_variance)
    return mean, max(0, low), min(1, high)
