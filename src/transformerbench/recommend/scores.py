"""The scores of all folds' predictions together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from transformerbench.classify.evaluation import Fold
from transformerbench.classify.metrics import (
    BINARY_SCORES,
    Metrics,
    ScoreColumns,
    metrics,
    positive_index,
    score_interval,
)
from transformerbench.classify.ranking import Merit, independent_rows, merit, pooled
from transformerbench.classify.records import CutOffNeeds
from transformerbench.classify.threshold import at_cut_off
from transformerbench.data.reading import LabelKind
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow, hidden
from transformerbench.measure.intervals import fold_difference
from transformerbench.measure.statistics import geometric_mean
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Decoded, Task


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
    roc_auc: float | None = None
    average_precision: float | None = None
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
    needs: CutOffNeeds | None = hidden()  # if the predictions are at a cut-off that meets them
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
    def similarity(self) -> Array | None:
        """As `Familiarity` gives it, if that was measured."""
        like = [[value, 0, 0] for fold in self.by_fold for value in fold.similarity]
        return np.array(like) if like else None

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
    def binary(self) -> Metrics:
        return Metrics(positive=self.positive, **{k: getattr(self, k) for k in BINARY_SCORES})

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


def _cut_off_needs(manifest: Manifest, task: Task, positive: str | None) -> CutOffNeeds | None:
    required = manifest.study.get("requirements") or {}
    precision, recall = required.get("min_precision"), required.get("min_recall")
    if task.kind != "class" or task.outputs != 2 or (precision, recall) == (None, None):
        return None
    return CutOffNeeds(positive=positive_index(positive, task), precision=precision, recall=recall)


def _at_cut_off(folds: Sequence[Fold], needs: CutOffNeeds) -> Iterator[Fold]:
    truth, predicted, clusters = pooled(folds)
    raw = Decoded(predicted, [value for fold in folds for value in fold.confidence])
    (predicted, confidence), end = at_cut_off(raw, truth, clusters, needs), 0
    for fold in folds:
        own = slice(end, end := end + len(fold.truth))
        yield fold.model_copy(update={"predicted": predicted[own], "confidence": confidence[own]})


def pool(
    folds: Sequence[Fold], classes: list[str], manifest: Manifest, dataset: str | None
) -> PooledScores:
    """The scores of all folds' predictions together, and the means over the folds."""
    task, positive = task_of(manifest, dataset, classes), manifest.positives.get(dataset or "")
    metric = manifest.metric(dataset)
    learned = merit(task, metric, *pooled(folds)).learned
    needs = _cut_off_needs(manifest, task, positive) if folds[0].confidence else None
    if needs:
        folds = list(_at_cut_off(folds, needs))
    truth, predicted, clusters = given = pooled(folds)
    learned = learned or bool(needs and merit(task, "f1", *given).learned)
    probability = [value for fold in folds for value in fold.confidence]
    seconds = geometric_mean([fold.train_seconds for fold in folds])
    row = PooledScores(
        **vars(metrics(task, truth, predicted, positive, probability)),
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
        fold_scores=[metrics(task, f.truth, f.predicted, positive, f.confidence) for f in folds],
        learned=learned,
        needs=needs,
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
