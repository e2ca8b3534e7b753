"""Gathers the tables, findings and warnings of every section of the report, and writes them."""

import re
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

import pandas as pd

from transformerbench.pipeline.files import SUMMARY, TABLES, write_text
from transformerbench.pipeline.integrity import leave_out_invalid
from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.plan import Experiment
from transformerbench.pipeline.summary import Aggregated, ResultTable, Statement, Summary, View
from transformerbench.recommend.answer import decide
from transformerbench.reporting import compare, datasets, peaks, telemetry
from transformerbench.reporting.machines import Records, compared_runs, each_machine, records_of
from transformerbench.reporting.tables import ReportSection, SectionResult

FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)[-=+@\t\r]")  # a label such as -1 is none


def report_sections(experiments: Iterable[Experiment]) -> list[ReportSection]:
    modules = (import_module(name) for experiment in experiments for name in experiment.analyses)
    return [*(section for module in modules for section in module.SECTIONS), peaks.SECTION]


def aggregate(sections: Sequence[ReportSection], manifest: Manifest) -> Aggregated:
    manifest = leave_out_invalid(manifest)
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
    answers, shared["choices"] = decide(manifest, views, every)
    prefixes = [f"{view.machine_name}: " if len(views) > 1 else "" for view in views]
    findings, warnings = [], []
    for prefix, results in [("", shared), *zip(prefixes, by_machine, strict=True)]:
        for name, result in results.items():
            findings += [Statement(section=name, text=prefix + text) for text in result.findings]
            warnings += [Statement(section=name, text=prefix + text) for text in result.warnings]
    return Aggregated(
        manifest=manifest,
        summary=Summary(
            complete=all(
                entry.record.as_posix() in records and not entry.left_out
                for entry in manifest.entries
            ),
            answers=answers,
            findings=findings,
            warnings=warnings,
        ),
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


def _of_machine(
    sections: Sequence[ReportSection], view: Manifest, records: Records, first: bool
) -> dict[str, SectionResult]:
    """By section. The first machine also has the telemetry of the jobs that belong to none."""
    steps = {entry.step for entry in view.entries}
    results = {each.name: each.analyse(view) for each in sections if steps.intersection(each.steps)}
    paths = [e.record.as_posix() for e in view.entries if (first or e.machine) and not e.left_out]
    monitored = {path: records[path] for path in paths if path in records}
    return results | {"telemetry": telemetry.analyse(view, monitored)}


def _tables(results: dict[str, SectionResult]) -> dict[str, ResultTable]:
    return {name: as_table(t) for result in results.values() for name, t in result.tables.items()}


def as_table(table: pd.DataFrame) -> ResultTable:
    return ResultTable(columns=list(table.columns), rows=table.to_numpy().tolist())


def write_tables(aggregated: Aggregated) -> None:
    for name, table in aggregated.tables.items():
        write_csv(TABLES / f"{name}.csv", table)
    write_text(SUMMARY, aggregated.summary.model_dump_json(indent=2) + "\n")


def write_csv(path: Path, table: ResultTable) -> None:
    # A leading apostrophe keeps a spreadsheet from running a name such as =1+1.
    rows = [
        [f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row]
        for row in table.rows
    ]
    frame = pd.DataFrame(rows, columns=table.columns, dtype=object)
    write_text(path, frame.to_csv(index=False, lineterminator="\n"))
