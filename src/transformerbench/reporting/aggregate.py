"""Gathers the tables, findings and warnings of every section of the report, and writes them."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

import pandas as pd

from transformerbench.classify.finalists import name_finalists
from transformerbench.data.spreadsheets import as_text
from transformerbench.jobs.integrity import leave_out_invalid
from transformerbench.jobs.machines import Records, each_machine, records_of, with_records
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow
from transformerbench.pipeline.outdated import clear_mark
from transformerbench.pipeline.plan import Experiment
from transformerbench.pipeline.summary import (
    Aggregated,
    Answer,
    ResultTable,
    Statement,
    Summary,
    View,
)
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.inference_rows import where
from transformerbench.recommend.speed import ComparisonRow
from transformerbench.reporting import compare, datasets, peaks, telemetry
from transformerbench.reporting.answer.building import answers_of
from transformerbench.reporting.machines import compared_runs
from transformerbench.reporting.places import point_into_files
from transformerbench.reporting.publishing import publish_models
from transformerbench.reporting.sharing import link_models, without_paths
from transformerbench.reporting.tables import ReportSection, SectionResult
from transformerbench.storage.files import SUMMARY, TABLES, write_text


def report_sections(experiments: Iterable[Experiment]) -> list[ReportSection]:
    modules = (import_module(name) for experiment in experiments for name in experiment.analyses)
    return [*(section for module in modules for section in module.SECTIONS), peaks.SECTION]


def aggregate(sections: Sequence[ReportSection], manifest: Manifest) -> Aggregated:
    manifest = name_finalists(leave_out_invalid(manifest))
    records = records_of(manifest)
    once = [step for section in sections for step in section.shown_once]
    views = each_machine(manifest, records, once)
    judged = [step for section in sections if section.judges_outputs for step in section.steps]
    shared = {"data": datasets.analyse(manifest, judged)}
    if len(views) > 1:
        runs = compared_runs(views, records)
        shared["machines"] = compare.compare_runs(sections, runs).as_section()
    by_machine = [_of_machine(sections, view, records, first=view is views[0]) for view in views]
    every = [result for results in (shared, *by_machine) for result in results.values()]
    answers, headlines, shared["choices"] = answers_of(manifest, views, every)
    point_into_files(manifest, [*every, shared["choices"]])
    prefixes = [f"{view.machine_name}: " if len(views) > 1 else "" for view in views]
    findings, warnings = [], []
    for prefix, results in [("", shared), *zip(prefixes, by_machine, strict=True)]:
        for name, result in results.items():
            new = [t for t in result.findings if not _answered(result.describing.get(t), answers)]
            findings += [Statement(section=name, text=prefix + text) for text in new]
            warnings += [Statement(section=name, text=prefix + text) for text in result.warnings]
    return Aggregated(
        manifest=manifest,
        summary=Summary(
            complete=with_records(manifest.entries, records) == manifest.entries,
            answers=answers,
            findings=findings,
            warnings=warnings,
        ),
        headlines=headlines,
        days=sorted({record.started[:10] for record in records.values()}),
        libraries={
            name: version
            for record in records.values()
            for name, version in record.spec["libraries"].items()
        },
        shared=_tables(shared),
        views=[
            View(
                name=view.machine_name,
                machine=view.machine,
                threads=view.threads,
                tables=_tables(results),
            )
            for view, results in zip(views, by_machine, strict=True)
        ],
    )


def _answered(row: JobRow | None, answers: list[Answer]) -> bool:
    """Whether an answer recommends the very thing that a finding describes."""
    return row is not None and any(
        where(row) == (answer.machine, answer.device, answer.model, answer.dataset)
        and (not isinstance(row, ScoredClassifier) or row.method.name == answer.method)
        and (not isinstance(row, ComparisonRow) or _is_served(row, answer))
        and answer.learned is not False
        for answer in answers
    )


def _is_served(row: ComparisonRow, answer: Answer) -> bool:
    serving = answer.serving or {}
    return (row.engine, row.dtype) == (serving.get("engine"), serving.get("dtype"))


def _of_machine(
    sections: Sequence[ReportSection], view: Manifest, records: Records, first: bool
) -> dict[str, SectionResult]:
    """By section. The first machine also has the telemetry of the jobs that belong to none."""
    steps = {entry.step for entry in view.entries}
    results = {each.name: each.analyse(view) for each in sections if steps.intersection(each.steps)}
    own = (entry for entry in view.entries if first or entry.machine)
    return results | {"telemetry": telemetry.analyse(own, records)}


def _tables(results: dict[str, SectionResult]) -> dict[str, ResultTable]:
    return {name: as_table(t) for result in results.values() for name, t in result.tables.items()}


def as_table(table: pd.DataFrame) -> ResultTable:
    return ResultTable(columns=list(table.columns), rows=table.to_numpy().tolist())


def write_tables(aggregated: Aggregated) -> None:
    """With the winners and the summary, which gets a warning for each winner that is replaced."""
    tables = {TABLES / f"{name}.csv": table for name, table in aggregated.tables.items()}
    for path, table in tables.items():
        write_csv(path, table)
    publish_models(aggregated)
    link_models(aggregated.manifest)
    summary = without_paths(aggregated.model_copy(update={"views": []})).summary
    write_text(SUMMARY, summary.model_dump_json(indent=2) + "\n")
    clear_mark(kept=tables)


def write_csv(path: Path, table: ResultTable) -> None:
    rows = [[as_text(c) if isinstance(c, str) else c for c in row] for row in table.rows]
    frame = pd.DataFrame(rows, columns=table.columns, dtype=object)
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))
