"""The scores of each fold and configuration. A class that is never predicted has precision 0."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import ArrayLike

from transformerbench.experiments.finetune.records import EngineChoice, Fold
from transformerbench.measure.statistics import (
    effective_rows,
    fold_difference,
    geometric_mean,
    wilson,
)
from transformerbench.pipeline.manifest import Entry, Manifest
from transformerbench.pipeline.records import read_record
from transformerbench.recommend.accuracy import held_out_ratio
from transformerbench.recommend.evidence import only
from transformerbench.recommend.training_rows import (
    ConfigurationRow,
    FoldRow,
    PooledScores,
    ScoredConfiguration,
    ScoredFold,
    TrainingRow,
)
from transformerbench.reporting.tables import JobRow, TableRow, grouped, job_results
from transformerbench.reporting.telemetry import (
    Energy,
    energy_of,
    summarise_telemetry,
    total_energy,
)

CURVE_POINTS = 40
# Training has diverged if its loss ends this many times above both its start and a blind guess.
DIVERGED = 1.5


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
class DetailRow(TableRow):
    """The first columns of a table that has many rows for each configuration."""

    machine: str | None = None
    dataset: str | None = None
    model: str = ""
    configuration: int | None = None


@dataclass(kw_only=True)
class CurvePoint(DetailRow):
    fold: int | None = None
    split: str = ""
    epoch: float = 0
    loss: float | None = None  # `None` if it was not finite


@dataclass(kw_only=True)
class ConfusionCell(DetailRow):
    label: str = ""
    predicted: str = ""
    rows: int = 0


@dataclass(kw_only=True)
class ClassScore(DetailRow):
    label: str = ""
    rows: int = 0
    precision: float = math.nan
    recall: float = math.nan
    f1: float = math.nan


@dataclass(kw_only=True)
class PublishedRow(TableRow):
    """A score from the literature, which the study file gives."""

    dataset: str | None = None
    name: str = ""
    accuracy: float = math.nan
    f1: float | None = None
    train_rows: int | None = None
    source: str | None = None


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
        binary = _by_class(*labels, classes)[index]
        found.positive, found.f1_binary = binary.label, binary.f1
        found.precision_binary, found.recall_binary = binary.precision, binary.recall
    return found


def _by_class(truth: ArrayLike, predicted: ArrayLike, classes: list[str]) -> list[ClassScore]:
    from sklearn.metrics import precision_recall_fscore_support

    scores = precision_recall_fscore_support(
        truth, predicted, labels=range(len(classes)), zero_division=0
    )
    return [
        ClassScore(label=label, rows=int(rows), precision=precision, recall=recall, f1=f1)
        for label, precision, recall, f1, rows in zip(
            classes, *(column.tolist() for column in scores), strict=True
        )
    ]


def fold_rows(manifest: Manifest) -> list[FoldRow]:
    rows = [_fold_row(manifest, *job) for job in job_results(manifest, "finetune", Fold)]

    def requested(row: FoldRow) -> tuple[object, ...]:
        return row.device, row.model, *(row.settings | {"engine": row.requested_engine}).values()

    for of_dataset in grouped(rows, lambda row: row.dataset):
        for number, same in enumerate(grouped(of_dataset, requested), 1):
            for row in same:
                row.configuration = number
    return rows


def _fold_row(manifest: Manifest, entry: Entry, shared: JobRow, fold: Fold | None) -> FoldRow:
    row = FoldRow.of(shared, entry.settings, threads=manifest.threads)
    row.requested_engine = entry.settings["engine"]
    for path in entry.needs:
        if path.parent.name == "choose" and path.exists() and not entry.left_out:
            choice = read_record(path, EngineChoice).result
            row.engine_chosen = choice.why or None
            if not fold:
                row.engine = choice.engine
    if not fold:
        return row
    history = fold.course
    # The energy is that of the training steps, and replaces the whole job's from the telemetry.
    energy = total_energy(list(map(energy_of, history.metered))) if history else Energy()
    telemetry = summarise_telemetry(row.telemetry, entry.device)
    row = FoldRow.of(row, telemetry, fold, energy._asdict(), engine=fold.engine or row.engine)
    row.held_out_rows = len(fold.truth)
    if history:
        row = FoldRow.of(row, history)
        row.diverged = _diverged(row)
        if fold.status == "ok" and fold.train_tokens:
            row.tokens_per_s = fold.train_tokens * entry.settings["epochs"] / history.train_seconds
    if fold.status != "ok":
        return row
    row.collapsed = len(set(fold.predicted)) == 1 < len(set(fold.truth))
    positive = manifest.positives.get(entry.dataset or "")
    return ScoredFold.of(row, metrics(fold.truth, fold.predicted, fold.classes, positive))


def _diverged(fold: FoldRow) -> bool | None:
    if None in fold.step_losses[-1:] or None in fold.held_out_losses:
        return True
    if not (finite := [loss for loss in fold.step_losses if loss is not None]):
        return None
    end = fmean(finite[-max(3, len(finite) // 10) :])
    return end > DIVERGED * max(finite[0], math.log(len(fold.classes)))


def curve(fold: FoldRow) -> Iterator[CurvePoint]:
    """The training loss, averaged over windows of steps, and the held-out loss after each epoch."""
    losses = fold.step_losses
    rows_per_step = (fold.batch_size or 1) * (fold.accumulation_steps or 1)
    steps_per_epoch = math.ceil((fold.train_rows or 0) / rows_per_step)
    stride = math.ceil(len(losses) / CURVE_POINTS) or 1
    for start in range(0, len(losses), stride):
        window = losses[start : start + stride]
        finite = [loss for loss in window if loss is not None]
        mean = fmean(finite) if len(finite) == len(window) else None
        epochs = (start + len(window)) / steps_per_epoch
        yield CurvePoint.of(fold, split="train", epoch=epochs, loss=mean)
    for epoch, loss in enumerate(fold.held_out_losses, 1):
        yield CurvePoint.of(fold, split="held_out", epoch=epoch, loss=loss)


def pool(folds: Sequence[ScoredFold]) -> PooledScores:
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
        correct=[int(t == p) for t, p in zip(truth, predicted, strict=True)],
    )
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


def by_configuration(folds: list[FoldRow]) -> list[list[FoldRow]]:
    return grouped(folds, lambda fold: (fold.dataset, fold.configuration))


def configuration_rows(folds: list[FoldRow]) -> list[ConfigurationRow]:
    rows = [_configuration_row(same) for same in by_configuration(folds)]
    for scored in grouped(only(ScoredConfiguration, rows), lambda row: row.dataset):
        best = -1.0
        for row in sorted(scored, key=lambda row: (row.train_seconds, -row.accuracy)):
            row.efficient = row.accuracy > best and not (row.collapsed or row.diverged)
            if row.efficient:
                best = row.accuracy
    return rows


def _configuration_row(folds: list[FoldRow]) -> ConfigurationRow:
    first = folds[0]
    row = ConfigurationRow.of(
        TrainingRow.of(first), folds=first.folds, engine_chosen=first.engine_chosen
    )
    # A score without the folds that went wrong would flatter the configuration.
    if bad := next((fold for fold in folds if fold.status != "ok"), None):
        row.status, row.reason = bad.status, f"fold {bad.fold}: {bad.reason}"
        return row
    pooled = pool(only(ScoredFold, folds))
    weights = [len(fold.truth) for fold in folds]
    return ScoredConfiguration.of(
        row,
        pooled,
        reason=None,
        labelled_rows=first.labelled_rows,
        majority_share=max(Counter(pooled.truth).values()) / pooled.held_out_rows,
        loss=_combined([fold.loss for fold in folds], lambda losses: fmean(losses, weights)),
        evaluate_seconds=_combined([fold.evaluate_seconds for fold in folds]),
        tokens_per_s=_combined([fold.tokens_per_s for fold in folds]),
        peak_mib=_combined([fold.peak_mib for fold in folds], max),
        gpu_energy_j=_combined([fold.gpu_energy_j for fold in folds]),
        cpu_energy_j=_combined([fold.cpu_energy_j for fold in folds]),
        collapsed=any(fold.collapsed for fold in folds),
        diverged=any(fold.diverged for fold in folds),
    )


def _combined(
    values: list[float | None], combine: Callable[[list[float]], float] = fmean
) -> float | None:
    """One value for all folds, or `None` if any fold lacks its own."""
    known = [value for value in values if value is not None]
    return combine(known) if len(known) == len(values) else None


def class_scores(row: ScoredConfiguration) -> list[ClassScore]:
    scores = _by_class(row.truth, row.predicted, row.classes)
    return [ClassScore.of(score, DetailRow.of(row)) for score in scores]


def confusion(row: ScoredConfiguration) -> list[ConfusionCell]:
    """The cells of the confusion matrix that are not empty."""
    counts = Counter(zip(row.truth, row.predicted, strict=True))
    return [
        ConfusionCell.of(row, label=row.classes[truth], predicted=row.classes[predicted], rows=rows)
        for (truth, predicted), rows in sorted(counts.items())
    ]
