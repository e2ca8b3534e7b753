"""The scores of each fold and configuration."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

from transformerbench.experiments.finetune.records import EngineChoice, Fold
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.rows import JobRow, TableRow, grouped, job_results
from transformerbench.recommend.evidence import only
from transformerbench.recommend.scores import ScoresOfClass, by_class, metrics, pool
from transformerbench.recommend.training_rows import (
    ConfigurationRow,
    FoldRow,
    ScoredConfiguration,
    ScoredFold,
    TrainingRow,
)
from transformerbench.reporting.telemetry import (
    Energy,
    energy_of,
    summarise_telemetry,
    total_energy,
)
from transformerbench.storage.files import digest
from transformerbench.storage.records import read_record
from transformerbench.tasks.task import varies

CURVE_POINTS = 40
# Training has diverged if its loss ends this many times above both its start and a blind guess.
DIVERGED = 1.5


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
class ClassScore(ScoresOfClass, DetailRow):
    pass


@dataclass(kw_only=True)
class PublishedRow(TableRow):
    """A score from the literature, which the study file gives."""

    dataset: str | None = None
    name: str = ""
    accuracy: float = math.nan
    f1: float | None = None
    train_rows: int | None = None
    source: str | None = None


def fold_rows(manifest: Manifest) -> list[FoldRow]:
    rows = [_fold_row(manifest, *job) for job in job_results(manifest, "finetune", Fold)]

    for of_dataset in grouped(rows, lambda row: row.dataset):
        for number, same in enumerate(grouped(of_dataset, lambda row: row.requested), 1):
            for row in same:
                row.configuration = number
    return rows


def _fold_row(manifest: Manifest, entry: Entry, shared: JobRow, fold: Fold | None) -> FoldRow:
    row = FoldRow.of(shared, entry.settings, threads=manifest.threads)
    row.label_kind = manifest.label_kind(entry.dataset)
    row.requested_engine = entry.settings["engine"]
    # A finalist may turn out to be a model that the study lists as well.
    rank = entry.finalist and entry.finalist.rank
    row.requested = digest([entry.device, entry.model, rank, entry.settings | {"fold": 0}])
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
    row = FoldRow.of(
        row, telemetry, fold, fold.chosen, energy._asdict(), engine=fold.engine or row.engine
    )
    row.held_out_rows = len(fold.truth)
    if history:
        row = FoldRow.of(row, history)
        row.diverged = _diverged(row)
        if fold.status == "ok" and fold.train_tokens:
            row.tokens_per_s = fold.train_tokens * (row.epochs or 0) / history.train_seconds
    if fold.status != "ok":
        return row
    row.collapsed = varies(fold.truth) and not varies(fold.predicted)
    positive = manifest.positives.get(entry.dataset or "")
    return ScoredFold.of(row, metrics(row.task, fold.truth, fold.predicted, positive))


def _diverged(fold: FoldRow) -> bool | None:
    if None in fold.step_losses[-1:] or None in fold.held_out_losses:
        return True
    if not (finite := [loss for loss in fold.step_losses if loss is not None]):
        return None
    end = fmean(finite[-max(3, len(finite) // 10) :])
    return end > DIVERGED * max(finite[0], fold.task.blind_loss)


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


def by_configuration(folds: list[FoldRow]) -> list[list[FoldRow]]:
    return grouped(folds, lambda fold: (fold.dataset, fold.configuration))


def tested_metric(row: ConfigurationRow) -> str:
    """Of `efficient` and finetune_tests.csv. For classes, those public columns mean accuracy."""
    return "accuracy" if row.label_kind == "class" else row.metric


def configuration_rows(folds: list[FoldRow], manifest: Manifest) -> list[ConfigurationRow]:
    rows = [_configuration_row(same, manifest) for same in by_configuration(folds)]
    for scored in grouped(only(ScoredConfiguration, rows), lambda row: row.dataset):
        max(scored, key=lambda row: row.merit).best = True
        best, metric = -math.inf, tested_metric(scored[0])
        for row in sorted(scored, key=lambda row: (row.train_seconds, -row.score_by(metric))):
            row.efficient = row.score_by(metric) > best and not (row.collapsed or row.diverged)
            if row.efficient:
                best = row.score_by(metric)
    return rows


def _configuration_row(folds: list[FoldRow], manifest: Manifest) -> ConfigurationRow:
    first = folds[0]
    row = ConfigurationRow.of(
        TrainingRow.of(first), folds=first.folds, engine_chosen=first.engine_chosen
    )
    # A score without the folds that went wrong would flatter the configuration.
    if bad := next((fold for fold in folds if fold.status != "ok"), None):
        row.label_kind, row.metric = first.label_kind, manifest.metrics.get(str(row.dataset), "")
        row.status, row.reason = bad.status, f"fold {bad.fold}: {bad.reason}"
        return row
    pooled = pool(only(ScoredFold, folds), manifest, first.dataset)
    weights = [len(fold.truth) for fold in folds]
    return ScoredConfiguration.of(
        row,
        pooled,
        reason=None,
        labelled_rows=first.labelled_rows,
        trained_parameters=first.trained_parameters,
        majority_share=pooled.constant_scores.accuracy,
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
    return [ClassScore.of(score, DetailRow.of(row)) for score in by_class(row)]


def confusion(row: ScoredConfiguration) -> list[ConfusionCell]:
    """The cells of the confusion matrix that are not empty. Only classes have one."""
    if row.label_kind != "class":
        return []
    counts = Counter(zip(row.truth, row.predicted, strict=True))
    return [
        ConfusionCell.of(row, label=row.classes[truth], predicted=row.classes[predicted], rows=rows)
        for (truth, predicted), rows in sorted(counts.items())
    ]
