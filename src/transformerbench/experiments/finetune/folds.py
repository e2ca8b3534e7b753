"""The rows of each fold and configuration."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from transformerbench.classify.methods.fine_tuned.records import EngineChoice
from transformerbench.classify.metrics import metrics
from transformerbench.experiments.finetune.evidence import FoldResult, configurations, scored
from transformerbench.experiments.finetune.rows import (
    ClassScore,
    ConfigurationRow,
    ConfusionCell,
    CurvePoint,
    FailedConfiguration,
    FoldRow,
    ScoredConfiguration,
    ScoredFold,
)
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import grouped, only
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.reporting.telemetry import energy_of, summarise_telemetry, total_energy
from transformerbench.storage.records import read_record

CURVE_POINTS = 40


def fold_rows(manifest: Manifest) -> list[list[FoldRow]]:
    """By configuration."""
    return [
        [_fold_row(result, number, manifest) for result in results]
        for of_dataset in grouped(configurations(manifest), lambda same: same[0].entry.dataset)
        for number, results in enumerate(of_dataset, 1)
    ]


def _fold_row(result: FoldResult, configuration: int, manifest: Manifest) -> FoldRow:
    entry, fold = result.entry, result.fold
    row = FoldRow(
        **vars(result.job),
        **result.tuning.settings,
        configuration=configuration,
        fold=result.planned.fold,
        threads=manifest.threads,
        collapsed=result.collapsed,
        diverged=result.diverged,
        result=result,
    )
    for path in entry.needs:
        if path.parent.name == "choose" and path.exists() and not entry.left_out:
            choice = read_record(path, EngineChoice).result
            row.engine_chosen = choice.why or None
            if not fold:
                row.engine = choice.engine
    if not fold:
        return row
    sampled, history = summarise_telemetry(row.telemetry, entry.device), fold.course
    row = replace(
        row,
        # Of the training steps, and not of the whole job.
        **total_energy(list(map(energy_of, history.metered if history else [])))._asdict(),
        train_rows=fold.train_rows,
        held_out_rows=len(fold.truth),
        loss=fold.loss,
        train_tokens=fold.train_tokens,
        trained_parameters=fold.trained_parameters,
        cut_rows=fold.cut_rows,
        load_seconds=fold.load_seconds,
        first_call_seconds=fold.first_call_seconds,
        host_memory_before_mib=sampled.host_memory_before_mib,
        host_memory_after_mib=sampled.host_memory_after_mib,
        gpu_memory_before_mib=sampled.gpu_memory_before_mib,
        gpu_memory_after_mib=sampled.gpu_memory_after_mib,
        gpu_busy_before_share=sampled.gpu_busy_before_share,
        gpu_busy_after_share=sampled.gpu_busy_after_share,
    )
    if history:
        row.train_seconds, row.evaluate_seconds = history.train_seconds, history.evaluate_seconds
        row.peak_mib, row.resumes = history.peak_mib, history.resumes
        if fold.status == "ok" and fold.train_tokens:
            row.tokens_per_s = fold.train_tokens * (row.epochs or 0) / history.train_seconds
    if fold.status != "ok":
        return row
    positive = manifest.positives.get(entry.dataset or "")
    scores = metrics(result.task, fold.truth, fold.predicted, positive)
    return ScoredFold(**vars(row) | vars(scores), trained=fold)


def curve(row: FoldRow) -> Iterator[CurvePoint]:
    """The training loss, averaged over windows of steps, and the held-out loss after each epoch."""
    if not (history := row.result.fold and row.result.fold.course):
        return
    losses, planned = history.step_losses, row.result.planned
    steps = math.ceil((row.train_rows or 0) / (planned.batch_size * planned.accumulation_steps))
    stride = math.ceil(len(losses) / CURVE_POINTS) or 1
    for start in range(0, len(losses), stride):
        window = losses[start : start + stride]
        finite = [loss for loss in window if loss is not None]
        mean = fmean(finite) if len(finite) == len(window) else None
        epochs = (start + len(window)) / steps
        yield CurvePoint(**row.detail, fold=row.fold, split="train", epoch=epochs, loss=mean)
    for epoch, loss in enumerate(history.held_out_losses, 1):
        yield CurvePoint(**row.detail, fold=row.fold, split="held_out", epoch=epoch, loss=loss)


def configuration_rows(folds: list[list[FoldRow]], manifest: Manifest) -> list[ConfigurationRow]:
    rows = [_configuration_row(same, manifest) for same in folds]
    for own in grouped(only(ScoredConfiguration, rows), lambda row: row.dataset):
        max(own, key=lambda row: row.merit).best = True
        best = -math.inf
        for row in sorted(own, key=lambda row: (row.train_seconds, -row.merit.score)):
            row.efficient = row.merit.score > best and not (row.collapsed or row.diverged)
            if row.efficient:
                best = row.merit.score
    return rows


def _configuration_row(folds: list[FoldRow], manifest: Manifest) -> ConfigurationRow:
    first, found = folds[0], scored([row.result for row in folds], manifest)
    own: dict[str, Any] = first.settings | {
        "configuration": first.configuration,
        "engine_chosen": first.engine_chosen,
    }
    if not isinstance(found, ScoredClassifier):
        return FailedConfiguration(
            **vars(found) | own,
            folds=first.result.planned.folds,
            label_kind=manifest.label_kind(found.dataset),
            metric=manifest.metric(found.dataset),
        )
    evaluation, weights = found.evaluation, [len(fold.truth) for fold in found.by_fold]
    return ScoredConfiguration(
        **vars(found) | own,
        trained_parameters=first.trained_parameters,
        majority_share=found.constant_scores.accuracy,
        loss=_mean([fold.loss for fold in folds], weights),
        evaluate_seconds=evaluation.scoring_seconds,
        tokens_per_s=_mean([fold.tokens_per_s for fold in folds]),
        peak_mib=evaluation.peak_mib,
        gpu_energy_j=_mean([fold.gpu_energy_j for fold in folds]),
        cpu_energy_j=_mean([fold.cpu_energy_j for fold in folds]),
        collapsed=evaluation.collapsed,
        diverged=evaluation.diverged,
    )


def _mean(values: list[float | None], weights: list[int] | None = None) -> float | None:
    """`None` if any fold lacks its own."""
    known = [value for value in values if value is not None]
    return fmean(known, weights) if len(known) == len(values) else None


def class_scores(row: ScoredConfiguration) -> list[ClassScore]:
    labels = row.task.by_label(row.truth, row.predicted)
    return [ClassScore(**row.detail, **each._asdict()) for each in labels]


def confusion(row: ScoredConfiguration) -> list[ConfusionCell]:
    """The cells of the confusion matrix that are not empty. Only classes have one."""
    if row.label_kind != "class":
        return []
    counts, names = Counter(zip(row.truth, row.predicted, strict=True)), row.task.labels
    return [
        ConfusionCell(**row.detail, label=names[truth], predicted=names[predicted], rows=rows)
        for (truth, predicted), rows in sorted(counts.items())
    ]
