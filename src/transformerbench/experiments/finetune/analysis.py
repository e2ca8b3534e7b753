"""Fine-tuning's tables, and what each inference setting does to a fine-tuned fold's scores."""

from collections.abc import Iterator
from operator import eq, itemgetter
from statistics import fmean

from transformerbench.experiments.finetune import findings
from transformerbench.experiments.finetune.folds import (
    CLASS_SCORES,
    CONFIGURATION,
    CURVES,
    FOLDS,
    POOLED,
    SUMMARY,
    class_scores,
    configuration_rows,
    confusion,
    curve,
    fold_rows,
    metrics,
    pool,
)
from transformerbench.experiments.finetune.records import Baselines, Saved, Served
from transformerbench.pipeline.manifest import Manifest, grid_words
from transformerbench.recommend import accuracy
from transformerbench.recommend.accuracy import AXES
from transformerbench.recommend.speed import SERVING
from transformerbench.reporting.compare import dataset_identity, timing
from transformerbench.reporting.tables import (
    OUTCOME,
    SUBJECT,
    ReportSection,
    Row,
    SectionResult,
    Timing,
    busy,
    frame,
    grouped,
    results,
    unfinished,
)
from transformerbench.reporting.wording import counted, duration

NUMBERED = ["machine", "dataset", "model", "configuration"]
COLUMNS = {
    "finetune": FOLDS,
    "finetune_summary": SUMMARY,
    "finetune_tests": accuracy.COLUMNS,
    "floors": ["dataset", "floor", *POOLED, *OUTCOME],
    "published": ["dataset", "name", "accuracy", "f1", "train_rows", "source"],
    "curves": [*NUMBERED, "fold", *CURVES],
    "confusion": [*NUMBERED, "label", "predicted", "rows"],
    "class_scores": [*NUMBERED, *CLASS_SCORES],
    "predictions": [*NUMBERED, "fold", "row", "label", "predicted", "confidence", "text"],
    "saved": [*SUBJECT, *AXES, "configuration", "train_rows", "train_seconds", "folder", *OUTCOME],
}
SERVED_COLUMNS = [
    *(*SUBJECT, *SERVING, "trained", "held_out_rows", "accuracy", "f1"),
    *("fold_accuracy", "fold_f1", "same_labels", *OUTCOME),
]


def analyse(manifest: Manifest) -> SectionResult:
    folds = fold_rows(manifest)
    configurations = configuration_rows(folds)
    floors, texts = _floors(manifest)
    rows: dict[str, list[Row]] = {name: [] for name in COLUMNS}
    rows |= {"finetune": folds, "finetune_summary": configurations, "floors": floors}
    only = {"dataset": folds[0]["dataset"]}
    rows["published"] = [
        only | given for given in manifest.study.get("finetune", {}).get("published", [])
    ]
    rows["saved"] = list(_saved(manifest, folds))
    for fold in folds:
        numbered = {key: fold[key] for key in [*NUMBERED, "fold"]}
        rows["curves"] += [numbered | point for point in curve(fold)]
        rows["predictions"] += [
            numbered | row for row in _predictions(fold, texts.get(fold["dataset"], {}))
        ]
    part = SectionResult(warnings=list(findings.warnings(folds)))
    for scored in grouped(
        (r for r in configurations if r["status"] == "ok"), itemgetter("dataset")
    ):
        for row in scored:
            numbered = {key: row[key] for key in NUMBERED}
            rows["confusion"] += [numbered | each for each in confusion(row)]
            by_class = class_scores(row["truth"], row["predicted"], row["classes"])
            rows["class_scores"] += [numbered | each for each in by_class]
        best = max(scored, key=itemgetter("accuracy"))
        own = [row for row in floors if (row["dataset"], row["status"]) == (best["dataset"], "ok")]
        tests = accuracy.against_the_best(best, [row for row in scored if row is not best] + own)
        rows["finetune_tests"] += tests
        published = [row for row in rows["published"] if row["dataset"] == best["dataset"]]
        part.findings += findings.findings(scored, own, tests, published)
    cleaned = {entry.dataset for entry in manifest.entries if entry.step == "clean"}
    part.findings += [
        f"{findings.named(row)}, trained on all {counted(row['train_rows'], 'labelled row')} of "
        f"{row['dataset']} in {duration(row['train_seconds'])}, is saved in {row['folder']}."
        + " It learnt from cleaned text, so clean new text likewise."
        * (row["dataset"] in cleaned)
        for row in rows["saved"]
        if row["status"] == "ok"
    ]
    part.warnings += unfinished("Scoring the floors", floors) + unfinished("Saving", rows["saved"])
    part.tables = {name: frame(rows[name], columns) for name, columns in COLUMNS.items()}
    part.rows = {"finetune_summary": configurations, "floors": floors}
    return part


def _floors(manifest: Manifest) -> tuple[list[Row], dict[str, dict[int, str]]]:
    rows, texts = [], {}
    for _, row, floors in results(manifest, "floors", Baselines):
        if not floors:
            rows.append(row)
            continue
        texts[row["dataset"]], positive = floors.texts, manifest.positives.get(row["dataset"])
        for name, folds in floors.folds.items():
            scored = [
                fold.model_dump()
                | {"classes": floors.classes}
                | metrics(fold.truth, fold.predicted, floors.classes, positive)
                for fold in folds
            ]
            rows.append(row | pool(scored) | {"floor": name})
    return rows, texts


def _predictions(fold: Row, texts: dict[int, str]) -> Iterator[Row]:
    columns = (fold.get(key, []) for key in ("held_out", "truth", "predicted", "confidence"))
    for position, truth, predicted, confidence in zip(*columns, strict=False):
        names = {"label": fold["classes"][truth], "predicted": fold["classes"][predicted]}
        yield names | {"row": position + 1, "confidence": confidence, "text": texts.get(position)}


def _saved(manifest: Manifest, folds: list[Row]) -> Iterator[Row]:
    for _, row, saved in results(manifest, "save", Saved):
        if saved and saved.fold_record:
            chosen = (fold for fold in folds if fold.get("record") == saved.fold_record.as_posix())
            row |= next(
                (
                    {key: fold[key] for key in CONFIGURATION}
                    for fold in chosen
                    if fold["dataset"] == row["dataset"]
                ),
                {},
            )
        if saved:
            row |= saved.model_dump(
                mode="json", include={"status", "reason", "train_rows", "folder"}
            )
            row["train_seconds"] = saved.course.train_seconds if saved.course else None
        if saved and saved.status == "ok" and not (saved.folder and saved.folder.exists()):
            row |= {
                "status": "skipped",
                "reason": "its folder has been moved; --forcerun save makes another",
            }
        yield row


def analyse_served(manifest: Manifest) -> SectionResult:
    rows: list[Row] = []
    for entry, shared, job in results(manifest, "score", Served):
        if not (job and job.status == "ok" and (fold := job.fold)):
            ending = job.model_dump(include={"status", "reason"}) if job else {}
            rows += [shared | serving | ending for serving in entry.settings["servings"]]
            continue
        own = metrics(fold.truth, fold.predicted, fold.classes, None)
        settings = next(e.settings for e in manifest.entries if e.record == job.fold_record)
        shared["trained"] = ", ".join(grid_words(settings | {"engine": fold.engine}))
        shared |= {"fold_accuracy": own["accuracy"], "fold_f1": own["f1"]}
        for serving in job.servings:
            rows.append(row := shared | serving.model_dump() | {"held_out_rows": len(fold.truth)})
            if serving.status == "ok":
                row |= metrics(fold.truth, serving.predicted, fold.classes, None)
                row["same_labels"] = fmean(map(eq, serving.predicted, fold.predicted))
    # What was skipped here was skipped in inference too, which has said so.
    warnings = unfinished("Scoring", (row for row in rows if row["status"] != "skipped"))
    return SectionResult(
        {"served": frame(rows, SERVED_COLUMNS)}, warnings=warnings, rows={"served": rows}
    )


def timings(manifest: Manifest) -> Iterator[Timing]:
    for folds in grouped(fold_rows(manifest), itemgetter("dataset", "configuration")):
        bad = [fold for fold in folds if fold["status"] != "ok"]
        row = (bad or [max(folds, key=busy)])[0]
        row = row | {"engine": row["asked"]}
        work = [
            dataset_identity(manifest, row["dataset"]),
            *map(row.get, ("folds", "max_rows", *AXES)),
        ]
        yield timing("fold", row, [] if bad else [fold["train_seconds"] for fold in folds], work)


SECTIONS = (
    ReportSection(
        name="finetune",
        steps=("finetune",),
        analyse=analyse,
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
        templates=("served",),
    ),
)
