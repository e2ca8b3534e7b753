"""Fine-tuning's tables, and what each inference setting does to a fine-tuned fold's scores."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from operator import eq
from statistics import fmean
from typing import Any

from transformerbench.experiments.finetune import findings
from transformerbench.experiments.finetune.folds import (
    ClassScore,
    ConfusionCell,
    CurvePoint,
    DetailRow,
    PublishedRow,
    by_configuration,
    class_scores,
    configuration_rows,
    confusion,
    curve,
    fold_rows,
    tested_metric,
)
from transformerbench.experiments.finetune.records import Saved, Served
from transformerbench.jobs.manifest import Manifest, grid_words
from transformerbench.jobs.rows import grouped, job_results
from transformerbench.recommend.evidence import only
from transformerbench.recommend.inference_rows import FROZEN, ScoredServing, ServedRow, where
from transformerbench.recommend.scores import baseline_rows, metrics, task_of
from transformerbench.recommend.significance import AccuracyTest, against_the_best
from transformerbench.recommend.training_rows import (
    BaselineRow,
    ConfigurationRow,
    FoldRow,
    ScoredBaseline,
    ScoredConfiguration,
    ScoredFold,
    TrainingRow,
)
from transformerbench.reporting.compare import dataset_identity, timing
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    Timing,
    busy,
    table_of,
    unfinished,
)
from transformerbench.wording import counted, duration

Texts = dict[int, str]  # how each held-out text starts, by its position in the dataset


@dataclass(kw_only=True)
class PredictionRow(DetailRow):
    fold: int | None = None
    row: int = 0  # among the dataset's examples, until `point_into_files` sets both of these
    line: int | None = None
    label: str | float = ""
    predicted: str | float = ""
    confidence: float | None = None
    text: str | None = None


@dataclass(kw_only=True)
class SavedRow(TrainingRow):
    train_rows: int | None = None
    train_seconds: float | None = None
    folder: str | None = None


def analyse(manifest: Manifest) -> SectionResult:
    folds = fold_rows(manifest)
    configurations = configuration_rows(folds, manifest)
    baselines = baseline_rows(manifest)
    texts = {row.dataset: row.texts for row in baselines}
    published = [
        PublishedRow.of({"dataset": folds[0].dataset}, given)  # one dataset need not be named
        for given in manifest.study.get("finetune", {}).get("published", [])
    ]
    saved = list(_saved_rows(manifest, folds))
    result = SectionResult()
    tests, cells, by_class = [], [], []
    for scored in grouped(only(ScoredConfiguration, configurations), lambda row: row.dataset):
        best = next(row for row in scored if row.best)
        own_baselines = [b for b in only(ScoredBaseline, baselines) if b.dataset == best.dataset]
        rivals = [row for row in scored if row is not best]
        own_tests = against_the_best(best, [*rivals, *own_baselines], best.metric)
        own_published = [row for row in published if row.dataset == best.dataset]
        found = list(findings.findings(scored, own_baselines, own_tests, own_published))
        result.findings += found
        result.describing[found[0]] = best
        tests += against_the_best(best, [*rivals, *own_baselines], tested_metric(best))
        cells += [cell for row in scored for cell in confusion(row)]
        by_class += [score for row in scored for score in class_scores(row)]
    for row in (row for row in saved if row.status == "ok"):
        result.findings.append(text := _saved_finding(row, manifest))
        alike = (each for each in result.describing.values() if where(each) == where(row))
        if trained := next(alike, None):
            result.describing[text] = trained
    result.warnings += findings.warnings(folds)
    result.warnings += unfinished("Saving", saved)
    predictions = (row for fold in folds for row in _predictions(fold, texts.get(fold.dataset, {})))
    result.tables = {
        "finetune": table_of(FoldRow, folds),
        "finetune_summary": table_of(ConfigurationRow, configurations),
        "finetune_tests": table_of(AccuracyTest, tests),
        "floors": table_of(BaselineRow, baselines),
        "published": table_of(PublishedRow, published),
        "curves": table_of(CurvePoint, (point for fold in folds for point in curve(fold))),
        "confusion": table_of(ConfusionCell, cells),
        "class_scores": table_of(ClassScore, by_class),
        "predictions": table_of(PredictionRow, predictions),
        "saved": table_of(SavedRow, saved),
    }
    result.rows = {"finetune_summary": configurations}
    return result


def _predictions(fold: FoldRow, texts: Texts) -> Iterator[PredictionRow]:
    # A fold that failed has held-out rows but no predictions.
    confidences = chain(fold.confidence, repeat(None))
    rows = zip(fold.held_out, fold.truth, fold.predicted, confidences, strict=False)
    for position, truth, predicted, confidence in rows:
        yield PredictionRow(
            machine=fold.machine,
            dataset=fold.dataset,
            model=fold.model or "",
            configuration=fold.configuration,
            fold=fold.fold,
            row=position + 1,
            label=_cell(fold.task.named(truth)),
            predicted=_cell(fold.task.named(predicted)),
            confidence=confidence,
            text=texts.get(position),
        )


def _cell(label: Any) -> Any:
    return json.dumps(label, ensure_ascii=False) if isinstance(label, list) else label


def _saved_rows(manifest: Manifest, folds: list[FoldRow]) -> Iterator[SavedRow]:
    asked = manifest.study.get("finetune", {}).get("save")
    for _, shared, saved in job_results(manifest, "save", Saved):
        row = SavedRow.of(shared)
        if saved and not (saved.fold_record or asked):  # another method has won
            continue
        if not saved:
            yield row
            continue
        if saved.fold_record:
            wanted = saved.fold_record.as_posix(), row.dataset
            if chosen := next((f for f in folds if (f.record, f.dataset) == wanted), None):
                row = SavedRow.of(TrainingRow.of(chosen), record=row.record)
        row.status, row.reason, row.train_rows = saved.status, saved.reason, saved.train_rows
        row.train_seconds = saved.course.train_seconds if saved.course else None
        row.folder = str(saved.folder) if saved.folder else None
        if saved.status == "ok" and not (saved.folder and saved.folder.exists()):
            row.status = "skipped"
            row.reason = "its folder has been moved; --forcerun save makes another"
        yield row


def _saved_finding(row: SavedRow, manifest: Manifest) -> str:
    text = (
        f"{findings.named(row)}, trained on {counted(row.train_rows or 0, 'labelled row')} of "
        f"{row.dataset} in {duration(row.train_seconds)}, is saved in {row.folder}."
    )
    if any((entry.step, entry.dataset) == ("clean", row.dataset) for entry in manifest.entries):
        text += " It was trained on cleaned text, so clean new text in the same way."
    return text


def analyse_served(manifest: Manifest) -> SectionResult:
    rows = list(_served_rows(manifest))
    # A setting that was skipped here was skipped in inference too, which has warned of it.
    warnings = unfinished("Scoring", (row for row in rows if row.status != "skipped"))
    return SectionResult(
        {"served": table_of(ServedRow, rows)}, warnings=warnings, rows={"served": rows}
    )


def _served_rows(manifest: Manifest) -> Iterator[ServedRow]:
    for entry, shared, job in job_results(manifest, "score", Served):
        method = "frozen" if "frozen" in entry.settings else "fine-tuned"
        if job and job.status == "ok" and not job.fold:
            continue
        if not (job and job.status == "ok" and (fold := job.fold)):
            if job:
                shared.status, shared.reason = job.status, job.reason
            yield from (ServedRow.of(shared, s, method=method) for s in entry.settings["servings"])
            continue
        task = task_of(manifest, entry.dataset, fold.classes)
        as_trained = metrics(task, fold.truth, fold.predicted).scores
        fold_scores = {f"fold_{name}": score for name, score in as_trained.items()}
        trained = FROZEN
        if job.fold_record:
            settings = next(e.settings for e in manifest.entries if e.record == job.fold_record)
            trained = ", ".join(grid_words(settings | {"engine": fold.engine} | fold.chosen))
        for serving in job.servings:
            row = ServedRow.of(shared, serving, fold_scores, held_out_rows=len(fold.truth))
            row.method, row.trained = method, trained
            if serving.status == "ok":
                row = ScoredServing.of(row, metrics(task, fold.truth, serving.predicted))
                if task.labels:
                    row.same_labels = fmean(map(eq, serving.predicted, fold.predicted))
            yield row


def timings(manifest: Manifest) -> Iterator[Timing]:
    for folds in by_configuration(fold_rows(manifest)):
        bad = next((fold for fold in folds if fold.status != "ok"), None)
        row = replace(bad or max(folds, key=busy), engine=folds[0].requested_engine)
        assert row.dataset
        dataset = dataset_identity(manifest, row.dataset)
        work = [dataset, row.folds, row.max_rows, *row.settings.values()]
        yield timing("fold", row, [fold.train_seconds for fold in only(ScoredFold, folds)], work)


SECTIONS = (
    ReportSection(
        name="finetune",
        steps=("finetune",),
        analyse=analyse,
        tables={
            "finetune": FoldRow,
            "finetune_summary": ConfigurationRow,
            "finetune_tests": AccuracyTest,
            "floors": BaselineRow,
            "published": PublishedRow,
            "curves": CurvePoint,
            "confusion": ConfusionCell,
            "class_scores": ClassScore,
            "predictions": PredictionRow,
            "saved": SavedRow,
        },
        title="How accurate",
        templates=("finetune",),
        figures="transformerbench.experiments.finetune.figures",
        timings=timings,
        files_only=("predictions",),
        judges_outputs=True,
    ),
    ReportSection(
        name="score",
        steps=("score",),
        analyse=analyse_served,
        tables={"served": ServedRow},
        templates=("served",),
    ),
)
