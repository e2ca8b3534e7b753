"""A classifier's scores from its predictions. A class that is never predicted has precision 0."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from transformerbench.classify.ranking import independent_rows, merit
from transformerbench.classify.records import Baselines, LinearFold
from transformerbench.data.classes import ClassSize, LabelCounts
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow, job_results
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.statistics import (
    bounded_interval,
    fold_difference,
    geometric_mean,
    wilson,
)
from transformerbench.recommend.significance import held_out_ratio
from transformerbench.recommend.training_rows import (
    BaselineRow,
    PooledScores,
    ScoreColumns,
    ScoredBaseline,
    ScoredFold,
)
from transformerbench.tasks.kinds import TASKS, metric_for
from transformerbench.tasks.task import Task, Values

LOWEST_SCORES = {"spearman": -1, "pearson": -1, "r2": -math.inf}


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
class ScoresOfClass(TableRow):
    label: str = ""
    rows: int = 0
    precision: float = math.nan
    recall: float = math.nan
    f1: float = math.nan


def task_of(manifest: Manifest, dataset: str | None, classes: list[str]) -> Task:
    return TASKS[manifest.label_kind(dataset)](classes)


def metrics(task: Task, truth: Values, predicted: Values, positive: str | None = None) -> Metrics:
    found = Metrics.of(task.scores(truth, predicted))
    if task.kind == "class" and len(task.labels) == 2:
        index = task.labels.index(positive) if positive in task.labels else 1
        binary = task.by_label(truth, predicted)[index]
        found.positive, found.f1_binary = binary.label, binary.f1
        found.precision_binary, found.recall_binary = binary.precision, binary.recall
    return found


def by_class(row: PooledScores) -> list[ScoresOfClass]:
    return [ScoresOfClass(**each._asdict()) for each in row.task.by_label(row.truth, row.predicted)]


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


def pool(folds: Sequence[ScoredFold], manifest: Manifest, dataset: str | None) -> PooledScores:
    """The scores of all folds' predictions together, and the means over the folds."""
    first, task = folds[0], folds[0].task
    truth = [label for fold in folds for label in fold.truth]
    predicted = [label for fold in folds for label in fold.predicted]
    row = PooledScores.of(
        metrics(task, truth, predicted, first.positive),
        folds=len(folds),
        train_rows=round(fmean(fold.train_rows for fold in folds)),
        held_out_rows=len(truth),
        by_fold=list(folds),
        classes=first.classes,
        label_kind=task.kind,
        truth=truth,
        predicted=predicted,
        clusters=[cluster for fold in folds for cluster in fold.clusters],
        held_out=[position for fold in folds for position in fold.held_out],
        confidence=[value for fold in folds for value in fold.confidence],
        correct=[int(t == p) for t, p in zip(truth, predicted, strict=True)],
    )
    row.metric = manifest.metrics.get(dataset or "") or _first_releases_metric(manifest, truth)
    row.learned = merit(task, row.metric, truth, predicted, row.clusters).learned
    row.effective_rows = independent_rows(task, truth, predicted, row.clusters)
    given, row.score = (truth, predicted, row.clusters), row.scores[row.metric]
    row.score_low, row.score_high = score_interval(task, row.metric, *given)
    row.accuracy_low, row.accuracy_high = score_interval(task, "accuracy", *given)
    row.accuracy_mean, row.accuracy_mean_low, row.accuracy_mean_high = _over_folds(row, "accuracy")
    row.f1_mean, row.f1_mean_low, row.f1_mean_high = _over_folds(row, "f1")
    seconds = geometric_mean([fold.train_seconds for fold in folds])
    row.train_seconds, row.train_seconds_low, row.train_seconds_high = seconds
    return row


def _first_releases_metric(manifest: Manifest, truth: Values) -> str:
    """Its manifest names none."""
    sizes = {str(label): ClassSize(rows, rows) for label, rows in Counter(truth).items()}
    counts = LabelCounts("class", len(truth), len(sizes), sizes)
    return metric_for(manifest.study.get("metric", "auto"), counts)


def _over_folds(row: PooledScores, metric: str) -> tuple[float, ...] | tuple[None, ...]:
    """The mean of the folds' scores, and its interval."""
    if (pooled := row.scores[metric]) is None or not (rows := row.effective_rows):
        return None, None, None
    # Folds can agree by chance, so the variance is at least what the number of rows implies.
    least_variance = max(pooled * (1 - pooled), 1 / rows) / rows
    scores = [fold.score_by(metric) for fold in row.by_fold]
    mean, low, high, _ = fold_difference(scores, held_out_ratio(row.by_fold), least_variance)
    return mean, max(0, low), min(1, high)


def pool_linear(
    folds: Sequence[LinearFold], classes: list[str], manifest: Manifest, dataset: str | None
) -> PooledScores:
    positive, task = manifest.positives.get(dataset or ""), task_of(manifest, dataset, classes)
    own = {"classes": classes, "label_kind": task.kind}
    scored = [
        ScoredFold.of(fold, metrics(task, fold.truth, fold.predicted, positive), own)
        for fold in folds
    ]
    return pool(scored, manifest, dataset)


def baseline_rows(manifest: Manifest) -> list[BaselineRow]:
    rows = []
    for entry, shared, job in job_results(manifest, "floors", Baselines):
        if not job:
            kind, metric = manifest.label_kind(entry.dataset), entry.settings.get("metric", "")
            rows.append(BaselineRow.of(shared, label_kind=kind, metric=metric))
            continue
        for name, folds in job.folds.items():
            scores = pool_linear(folds, job.classes, manifest, entry.dataset)
            rows.append(ScoredBaseline.of(shared, scores, floor=name, texts=job.texts))
    return rows
