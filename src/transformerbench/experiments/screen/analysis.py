"""The screen's table, and the linear classifiers and saved models that the answer weighs."""

from collections.abc import Iterator
from dataclasses import dataclass

from transformerbench.classify.records import (
    TFIDF,
    Baselines,
    Exported,
    LinearFold,
    Screened,
    ScreenedModel,
)
from transformerbench.data.records import Prepared
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, job_results
from transformerbench.recommend.evidence import ExportRow
from transformerbench.recommend.scores import baseline_rows, pool_linear
from transformerbench.recommend.training_rows import BaselineRow, ScoreColumns, ScoredLinear
from transformerbench.reporting.answer.score_words import score_words
from transformerbench.reporting.tables import ReportSection, SectionResult, table_of, unfinished
from transformerbench.storage.files import model_folder
from transformerbench.tasks.task import varies
from transformerbench.wording import counted, duration, listing

NOT_DOWNLOADED = "it could not be downloaded"


@dataclass(kw_only=True)
class ScreenRow(ScoreColumns, JobRow):
    """A row of screen.csv."""

    rows: int | None = None
    embed_seconds: float | None = None
    engine: str | None = None
    rows_per_s: float | None = None
    latency_ms: float | None = None
    peak_mib: float | None = None
    truncated_share: float | None = None
    needed_seconds: float | None = None
    status: str = "ok"  # type: ignore[assignment]  # it may also be `dropped`


def _linear(
    shared: JobRow,
    folds: list[LinearFold],
    curve: list[list[LinearFold]],
    classes: list[str],
    manifest: Manifest,
    **own: object,
) -> ScoredLinear:
    scores = pool_linear(folds, classes, manifest, shared.dataset)
    row = ScoredLinear.of(
        shared,
        scores,
        paired=manifest.is_paired(shared.dataset),
        collapsed=not varies(scores.predicted),
        curve=[pool_linear(point, classes, manifest, shared.dataset) for point in curve],
        **own,
    )
    row.peak_mib = row.speed.peak_mib
    return row


def analyse_baselines(manifest: Manifest) -> SectionResult:
    baselines = baseline_rows(manifest)
    tfidf = [
        _linear(
            *(shared, job.folds[TFIDF], job.curve, job.classes, manifest),
            machine=manifest.machine_name,
            device="cpu",
            model=TFIDF,
            method="tfidf",
            speed=job.speed,
            svm_for_classes=job.svm_for_classes,
            labelled_rows=job.labelled_rows,
        )
        for _, shared, job in job_results(manifest, "floors", Baselines)
        if job and job.speed  # the first release did not measure what a choice needs
    ]
    return SectionResult(
        {"floors": table_of(BaselineRow, baselines)},
        warnings=unfinished("Scoring the baselines", baselines),
        rows={"floors": baselines, "tfidf": tfidf},
    )


def analyse(manifest: Manifest) -> SectionResult:
    result, rows, frozen = SectionResult(), [], []
    for _, shared, job in job_results(manifest, "screen", Screened):
        if not job:
            rows.append(ScreenRow.of(shared))
            result.warnings += unfinished("Screening", [shared])
            continue
        own = [_frozen(shared, job, model, manifest) for model in job.models if model.folds]
        rows += (_screen_row(shared, model) for model in job.models)
        rows += (
            ScreenRow.of(shared, model=name, status="skipped", reason=NOT_DOWNLOADED)
            for name in manifest.unavailable
        )
        frozen += own
        found = list(_findings(str(shared.dataset), job, own))
        result.findings += found
        result.describing |= dict(zip(found[:1], own, strict=False))
        broken = (model for model in job.models if not model.needed_seconds)
        result.warnings += unfinished(
            "Screening", (JobRow.of(shared, model, model=model.name) for model in broken)
        )
    if manifest.unavailable:
        result.warnings.append(
            f"{listing(manifest.unavailable.values())} could not be downloaded, so the screen "
            "went on without. Run again to try once more."
        )
    result.tables["screen"], result.rows = table_of(ScreenRow, rows), {"frozen": frozen}
    return result


def _frozen(
    shared: JobRow, job: Screened, model: ScreenedModel, manifest: Manifest
) -> ScoredLinear:
    row = _linear(
        *(shared, model.folds, model.curve, job.classes, manifest),
        model=model.name,
        method="frozen",
        speed=model.speed,
        labelled_rows=job.labelled_rows,
        truncated_share=model.truncated_share,
    )
    row.train_seconds += row.train_rows / row.speed.rows_per_s
    return row


def _screen_row(shared: JobRow, model: ScreenedModel) -> ScreenRow:
    row = ScreenRow.of(
        shared, model, model.scores, model.speed or {}, model=model.name, rows=model.rows or None
    )
    if model.status == "ok" and not model.folds:
        behind = "on a sample, its loss was clearly above the leader's"
        why = "the time was up" if model.needed_seconds else behind
        row.status, row.reason = "dropped", why
    return row


def _findings(dataset: str, job: Screened, frozen: list[ScoredLinear]) -> Iterator[str]:
    if frozen:
        tried, best = sum(model.rows > 0 for model in job.models), frozen[0]
        among = f"the best of {tried} frozen encoders" if tried > 1 else "the only frozen encoder"
        yield f"On {dataset}, {best.model} was {among} that ran, at {score_words(best)}."
    if late := [model for model in job.models if model.needed_seconds]:
        names = listing(
            f"{model.name} (about {duration(model.needed_seconds)} more)" for model in late
        )
        yield f"With more time in screen.minutes, it would go on to {names}."


def analyse_exports(manifest: Manifest) -> SectionResult:
    rows, warnings = [], []
    for entry, shared, job in job_results(manifest, "export", Exported):
        if not job and entry.dataset and (folder := model_folder(entry.dataset)).exists():
            warnings.append(
                f"{folder} still holds the winner of an earlier run. Do not deploy it as this "
                "one's."
            )
        row = ExportRow.of(shared, job or {})
        if job and job.status == "ok":
            row.result = job
        rows.append(row)
        if not (job and job.status == "skipped"):  # page one says that nothing was learned
            warnings += unfinished("Saving the winner", [row])
    for entry, shared, prepared in job_results(manifest, "prepare_test", Prepared):
        warnings += unfinished("Reading the test file", [shared])
        notes = list(prepared.notes) if prepared else []
        if prepared and (lost := prepared.rows_without_text + (prepared.rows_without_label or 0)):
            notes.append(
                f"Not scored for lack of a text or a label: {counted(lost, 'row')}. Fill them in "
                "if they should count."
            )
        warnings += [f"The test file of {entry.dataset}: {note}" for note in notes]
    return SectionResult(warnings=warnings, rows={"exports": rows})


SECTIONS = (
    ReportSection(
        name="baselines",
        steps=("floors",),
        analyse=analyse_baselines,
        tables={"floors": BaselineRow},
    ),
    ReportSection(
        name="screen",
        steps=("screen",),
        analyse=analyse,
        tables={"screen": ScreenRow},
        title="Which encoder",
        templates=("screen",),
        judges_outputs=True,
    ),
    ReportSection(name="export", steps=("export",), analyse=analyse_exports),
)
