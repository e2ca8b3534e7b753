"""Gathering every experiment's tables, findings and warnings."""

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
    records = records_of(manifest)
    manifest = leave_out_invalid(manifest)
    once = [step for section in sections for step in section.shown_once]
    views = each_machine(manifest, records, once)
    judged = [step for section in sections if section.judges_outputs for step in section.steps]
    shared = {"data": datasets.analyse(manifest, judged)}
    if views[1:]:
        shared["machines"] = compare.analyse(sections, compared_runs(views, records))
    own = [_parts(sections, view, records, first=view is views[0]) for view in views]
    every = [part for parts in (shared, *own) for part in parts.values()]
    answers, shared["choices"] = decide(manifest, views, every)
    said = [("", section, part) for section, part in shared.items()]
    for view, parts in zip(views, own, strict=True):
        prefix = f"{view.machine_name}: " if views[1:] else ""
        said += [(prefix, section, part) for section, part in parts.items()]
    return Aggregated(
        manifest=manifest,
        summary=Summary(
            complete=all(
                entry.record.as_posix() in records and not entry.left_out
                for entry in manifest.entries
            ),
            answers=answers,
            findings=[Statement(section=s, text=at + t) for at, s, p in said for t in p.findings],
            warnings=[Statement(section=s, text=at + t) for at, s, p in said for t in p.warnings],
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
                tables=_tables(parts),
            )
            for view, parts in zip(views, own, strict=True)
        ],
    )


def _parts(
    sections: Sequence[ReportSection], view: Manifest, records: Records, first: bool
) -> dict[str, SectionResult]:
    """Of one machine. The first also has the telemetry of the jobs that belong to none."""
    steps = {entry.step for entry in view.entries}
    parts = {each.name: each.analyse(view) for each in sections if steps.intersection(each.steps)}
    paths = [e.record.as_posix() for e in view.entries if (first or e.machine) and not e.left_out]
    watched = {path: records[path] for path in paths if path in records}
    return parts | {"telemetry": telemetry.analyse(view, watched)}


def _tables(parts: dict[str, SectionResult]) -> dict[str, ResultTable]:
    return {name: as_table(t) for part in parts.values() for name, t in part.tables.items()}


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
