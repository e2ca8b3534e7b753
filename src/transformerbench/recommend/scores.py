"""A classifier's scores from its predictions. A class that is never predicted has precision 0."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from transformerbench.data.classes import metric_for
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.ranking import merit
from transformerbench.measure.statistics import fold_difference, geometric_mean, wilson
from transformerbench.models.classifiers.records import Baselines, LinearFold
from transformerbench.pipeline.manifest import Manifest
from transformerbench.recommend.accuracy import held_out_ratio
from transformerbench.recommend.training_rows import (
    BaselineRow,
    PooledScores,
    ScoredBaseline,
    ScoredFold,
)
from transformerbench.reporting.tables import TableRow, job_results


@dataclass(kw_only=True)
class Metrics(TableRow):
    """Accuracy, macro averages and, for two classes, the scores of the positive one."""

    accuracy: float = math.nan
    precision: float = math.nan
    recall: float = math.nan
    f1: float = math.nan
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None


@dataclass(kw_only=True)
class ScoresOfClass(TableRow):
    label: str = ""
    rows: int = 0
    precision: float = math.nan
    recall: float = math.nan
    f1: float = math.nan


def metrics(
    truth: list[int], predicted: list[int], classes: list[str], positive: str | None
) -> Metrics:
    from sklearn import metrics as scores  # takes a second, which other studies need not pay

    labels = np.asarray(truth), np.asarray(predicted)  # scikit-learn would convert lists many times
    precision, recall, f1, _ = scores.precision_recall_fscore_support(
        *labels, average="macro", zero_division=0
    )
    found = Metrics(
        accuracy=float(scores.accuracy_score(*labels)),
        precision=float(precision),
        recall=float(recall),
        f1=float(f1),
    )
    if len(classes) == 2:
        index = classes.index(positive) if positive in classes else 1
        binary = by_class(*labels, classes)[index]
        found.positive, found.f1_binary = binary.label, binary.f1
        found.precision_binary, found.recall_binary = binary.precision, binary.recall
    return found


def by_class(truth: ArrayLike, predicted: ArrayLike, classes: list[str]) -> list[ScoresOfClass]:
    from sklearn.metrics import precision_recall_fscore_support

    scores = precision_recall_fscore_support(
        truth, predicted, labels=range(len(classes)), zero_division=0
    )
    return [
        ScoresOfClass(label=label, rows=int(rows), precision=precision, recall=recall, f1=f1)
        for label, precision, recall, f1, rows in zip(
            classes, *(column.tolist() for column in scores), strict=True
        )
    ]


def pool(folds: Sequence[ScoredFold], manifest: Manifest, dataset: str | None) -> PooledScores:
    """The scores of all folds' predictions together, and the means over the folds."""
    first = folds[0]
    truth = [label for fold in folds for label in fold.truth]
    predicted = [label for fold in folds for label in fold.predicted]
    row = PooledScores.of(
        metrics(truth, predicted, first.classes, first.positive),
        folds=len(folds),
        train_rows=round(fmean(fold.train_rows for fold in folds)),
        held_out_rows=len(truth),
        by_fold=list(folds),
        classes=first.classes,
        truth=truth,
        predicted=predicted,
        clusters=[cluster for fold in folds for cluster in fold.clusters],
        held_out=[position for fold in folds for position in fold.held_out],
        confidence=[value for fold in folds for value in fold.confidence],
        correct=[int(t == p) for t, p in zip(truth, predicted, strict=True)],
    )
    # The first release's manifest names no metric.
    row.metric = manifest.metrics.get(dataset or "") or metric_for(
        manifest.study.get("metric", "auto"), Counter(truth).values()
    )
    row.learned = merit(row.metric, truth, predicted, row.clusters).learned
    row.effective_rows = rows = effective_rows(row.correct, row.clusters)
    row.accuracy_low, row.accuracy_high = wilson(row.accuracy, rows)

    def over_folds(pooled: float, scores: list[float]) -> tuple[float, float, float]:
        # Folds can agree by chance, so the variance is at least what the number of rows implies.
        least_variance = max(pooled * (1 - pooled), 1 / rows) / rows
        mean, low, high, _ = fold_difference(scores, held_out_ratio(folds), least_variance)
        return mean, max(0, low), min(1, high)

    accuracy = over_folds(row.accuracy, [fold.accuracy for fold in folds])
    row.accuracy_mean, row.accuracy_mean_low, row.accuracy_mean_high = accuracy
    row.f1_mean, row.f1_mean_low, row.f1_mean_high = over_folds(row.f1, [f.f1 for f in folds])
    seconds = geometric_mean([fold.train_seconds for fold in folds])
    row.train_seconds, row.train_seconds_low, row.train_seconds_high = seconds
    return row


def pool_linear(
    folds: Sequence[LinearFold], classes: list[str], manifest: Manifest, dataset: str | None
) -> PooledScores:
    positive = manifest.positives.get(dataset or "")
    scored = [
        ScoredFold.of(fold, metrics(fold.truth, fold.predicted, classes, positive), classes=classes)
        for fold in folds
    ]
    return pool(scored, manifest, dataset)


def baseline_rows(manifest: Manifest) -> list[BaselineRow]:
    rows = []
    for entry, shared, job in job_results(manifest, "floors", Baselines):
        if not job:
            rows.append(BaselineRow.of(shared))
            continue
        for name, folds in job.folds.items():
            scores = pool_linear(folds, job.classes, manifest, entry.dataset)
            rows.append(ScoredBaseline.of(shared, scores, floor=name, texts=job.texts))
    return rows
