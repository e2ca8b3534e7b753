"""Fine-tuning's tables."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from transformerbench.classify.methods.fine_tuned.records import Saved
from transformerbench.experiments.finetune import findings
from transformerbench.experiments.finetune.folds import (
    class_scores,
    configuration_rows,
    confusion,
    curve,
    fold_rows,
)
from transformerbench.experiments.finetune.rows import (
    AccuracyTest,
    ClassScore,
    ConfigurationRow,
    ConfusionCell,
    CurvePoint,
    FoldRow,
    PredictionRow,
    PublishedRow,
    SavedRow,
    ScoredConfiguration,
    ScoredFold,
)
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow, busy, grouped, job_results, only
from transformerbench.recommend.classifiers import (
    ScoredBaseline,
    baselines_and_classifiers,
)
from transformerbench.recommend.inference_rows import where
from transformerbench.recommend.significance import leads_over
from transformerbench.reporting.compare import dataset_identity, timing
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    Timing,
    table_of,
    unfinished,
)
from transformerbench.wording import counted, duration

TABLES: dict[str, type[TableRow]] = {
    "finetune": FoldRow,
    "finetune_summary": ConfigurationRow,
    "finetune_tests": AccuracyTest,
    "published": PublishedRow,
    "curves": CurvePoint,
    "confusion": ConfusionCell,
    "class_scores": ClassScore,
    "predictions": PredictionRow,
    "saved": SavedRow,
}


def analyse(manifest: Manifest) -> SectionResult:
    by_configuration = fold_rows(manifest)
    folds = [fold for same in by_configuration for fold in same]
    configurations = configuration_rows(by_configuration, manifest)
    baselines = only(ScoredBaseline, baselines_and_classifiers(manifest))
    texts = {row.dataset: row.texts for row in baselines}
    published = [
        PublishedRow(**{"dataset": folds[0].dataset} | given)  # one dataset need not be named
        for given in manifest.study.get("finetune", {}).get("published", [])
    ]
    saved = list(_saved_rows(manifest, folds))
    result = SectionResult(rows=configurations)
    rows: list[TableRow] = [*folds, *configurations, *published, *saved]  # of all the tables
    for scored in grouped(only(ScoredConfiguration, configurations), lambda row: row.dataset):
        best = next(row for row in scored if row.best)
        own_baselines = [b for b in baselines if b.dataset == best.dataset]
        tests = _tests(best, [*(row for row in scored if row is not best), *own_baselines])
        own_published = [row for row in published if row.dataset == best.dataset]
        found = list(findings.findings(scored, own_baselines, tests, own_published))
        result.findings += found
        result.describing[found[0]] = best
        rows += tests
        for each in scored:
            rows += [*confusion(each), *class_scores(each)]
    for row in (row for row in saved if row.status == "ok"):
        result.findings.append(text := _saved_finding(row, manifest))
        alike = (each for each in result.describing.values() if where(each) == where(row))
        if trained := next(alike, None):
            result.describing[text] = trained
    result.warnings += findings.warnings(folds)
    result.warnings += unfinished("Saving", saved)
    rows += (point for fold in folds for point in curve(fold))
    result.tables = {name: table_of(kind, only(kind, rows)) for name, kind in TABLES.items()}
    # There can be millions of these, so they are never all held as rows.
    predictions = (row for fold in only(ScoredFold, folds) for row in _predictions(fold, texts))
    result.tables["predictions"] = table_of(PredictionRow, predictions)
    return result


def _tests(
    best: ScoredConfiguration, others: list[ScoredConfiguration | ScoredBaseline]
) -> list[AccuracyTest]:
    return [
        AccuracyTest(
            machine=best.machine,
            dataset=best.dataset,
            configuration=best.configuration,
            against_configuration=None
            if isinstance(other, ScoredBaseline)
            else other.configuration,
            against_floor=other.floor if isinstance(other, ScoredBaseline) else None,
            metric=best.metric,
            **lead._asdict(),
            verdict=lead.verdict,
        )
        for other, lead in zip(others, leads_over(best, others), strict=True)
    ]


def _predictions(
    row: ScoredFold, texts: dict[str | None, dict[int, str]]
) -> Iterator[PredictionRow]:
    fold, task, detail, own = row.trained, row.result.task, row.detail, texts.get(row.dataset, {})
    confidences = chain(fold.confidence, repeat(None))  # only classes have any
    rows = zip(fold.held_out, fold.truth, fold.predicted, confidences, strict=False)
    for position, truth, predicted, confidence in rows:
        yield PredictionRow(
            **detail,
            fold=row.fold,
            row=position + 1,
            label=_cell(task.named(truth)),
            predicted=_cell(task.named(predicted)),
            confidence=confidence,
            text=own.get(position),
        )


def _cell(label: Any) -> Any:
    return json.dumps(label, ensure_ascii=False) if isinstance(label, list) else label


def _saved_rows(manifest: Manifest, folds: list[FoldRow]) -> Iterator[SavedRow]:
    asked = manifest.study.get("finetune", {}).get("save")
    for _, shared, saved in job_results(manifest, "save", Saved):
        if not saved:
            yield SavedRow(**vars(shared))
            continue
        if not (saved.fold_record or asked):  # another method has won
            continue
        row = SavedRow(**vars(shared.ended(saved)), train_rows=saved.train_rows)
        wanted = saved.fold_record and (saved.fold_record.as_posix(), row.dataset)
        if chosen := next((f for f in folds if (f.record, f.dataset) == wanted), None):
            row = replace(row, **chosen.detail | chosen.on_device)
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


def timings(manifest: Manifest) -> Iterator[Timing]:
    for folds in fold_rows(manifest):
        bad, planned = next((f for f in folds if f.status != "ok"), None), folds[0].result.planned
        row = replace(bad or max(folds, key=busy), engine=planned.engine)  # which may be `auto`
        assert row.dataset
        dataset = dataset_identity(manifest, row.dataset)
        work = [dataset, planned.folds, planned.max_rows, *row.settings.values()]
        yield timing("fold", row, [fold.train_seconds for fold in only(ScoredFold, folds)], work)


SECTIONS = (
    ReportSection(
        name="finetune",
        steps=("finetune",),
        analyse=analyse,
        tables=TABLES,
        title="How accurate",
        templates=("finetune",),
        figures="transformerbench.experiments.finetune.figures",
        timings=timings,
        files_only=("predictions",),
        judges_outputs=True,
    ),
)
