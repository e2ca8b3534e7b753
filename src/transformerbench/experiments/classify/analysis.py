"""The tables of baselines, blends and accuracy as served, and how the winners were saved."""

from collections.abc import Iterator
from dataclasses import dataclass

from transformerbench.classify.evaluation import Blends
from transformerbench.classify.metrics import ScoreColumns
from transformerbench.classify.records import Exported
from transformerbench.data.reading import OTHER_FILES
from transformerbench.data.records import Prepared
from transformerbench.experiments.classify.evidence import blends, served_rows
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import job_results, only
from transformerbench.recommend.classifiers import BaselineRow, baselines_and_classifiers
from transformerbench.recommend.inference_rows import ServedRow
from transformerbench.reporting.answer.evidence import ExportRow, Giveaways
from transformerbench.reporting.tables import ReportSection, SectionResult, table_of, unfinished
from transformerbench.storage.files import model_folder
from transformerbench.wording import counted


def analyse_baselines(manifest: Manifest) -> SectionResult:
    rows = baselines_and_classifiers(manifest)
    baselines = only(BaselineRow, rows)
    warnings = unfinished("Scoring the baselines", baselines)
    giveaways = [
        Giveaways(dataset=entry.dataset, reasons=prepared.giveaways)
        for entry, _, prepared in job_results(manifest, "prepare", Prepared)
        if prepared and prepared.giveaways
    ]
    tables = {"floors": table_of(BaselineRow, baselines)}
    return SectionResult(tables, warnings=warnings, rows=[*rows, *giveaways])


@dataclass(kw_only=True)
class BlendRow(ScoreColumns):
    """A row of blends.csv: one member of a blend, with the blend's own scores and speed."""

    dataset: str | None
    blend: str
    rows_per_s: float
    dtype: str
    member: str
    method: str
    weight: float


def analyse_blends(manifest: Manifest) -> SectionResult:
    scored, rows = list(blends(manifest)), list[BlendRow]()
    for row in scored:
        assert row.speed and row.evaluation.blend
        rows += (
            BlendRow(
                **row.scores,
                blend=row.model,
                rows_per_s=row.speed.rows_per_s,
                dtype=row.speed.dtype,
                dataset=row.dataset,
                member=m.model,
                method=m.method,
                weight=m.weight,
            )
            for m in row.evaluation.blend.members
        )
    warnings = unfinished("Blending", (job for _, job, _ in job_results(manifest, "blend", Blends)))
    return SectionResult({"blends": table_of(BlendRow, rows)}, warnings=warnings, rows=[*scored])


def analyse_served(manifest: Manifest) -> SectionResult:
    rows = list(served_rows(manifest))
    # A setting that was skipped here was skipped in inference too, which has warned of it.
    warnings = unfinished("Scoring", (row for row in rows if row.status != "skipped"))
    return SectionResult({"served": table_of(ServedRow, rows)}, warnings=warnings, rows=rows)


def analyse_exports(manifest: Manifest) -> SectionResult:
    rows, warnings = [], []
    for entry, shared, job in job_results(manifest, "export", Exported):
        if not job and entry.dataset and (folder := model_folder(entry.dataset)).exists():
            warnings.append(
                f"{folder} still holds the winner of an earlier run. Do not deploy it as this "
                "one's."
            )
        row = ExportRow(**vars(shared.ended(job or shared)))
        row.result = job if row.status == "ok" else None
        rows.append(row)
        if not (job and job.status == "skipped"):  # page one says that nothing was learned
            warnings += unfinished("Saving the winner", [row])
    warnings += (warning for key in OTHER_FILES for warning in _on_file(manifest, key))
    return SectionResult(warnings=warnings, rows=rows)


def _on_file(manifest: Manifest, key: str) -> Iterator[str]:
    for entry, shared, prepared in job_results(manifest, f"prepare_{key}", Prepared):
        yield from unfinished(f"Reading the {key} file", [shared])
        notes = list(prepared.notes) if prepared else []
        if prepared and (lost := prepared.rows_without_text + (prepared.rows_without_label or 0)):
            notes.append(
                f"Not scored for lack of a text or a label: {counted(lost, 'row')}. Fill them in "
                "if they should count."
            )
        yield from (f"The {key} file of {entry.dataset}: {note}" for note in notes)


SECTIONS = (
    ReportSection(
        name="baselines",
        steps=("floors",),
        analyse=analyse_baselines,
        tables={"floors": BaselineRow},
    ),
    ReportSection(
        name="blend",
        steps=("blend",),
        analyse=analyse_blends,
        tables={"blends": BlendRow},
        templates=("blends",),
        shown_once=("blend",),
    ),
    ReportSection(
        name="score",
        steps=("score",),
        analyse=analyse_served,
        tables={"served": ServedRow},
        templates=("served",),
    ),
    ReportSection(name="export", steps=("export",), analyse=analyse_exports),
)
