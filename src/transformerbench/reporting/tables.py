"""What each experiment's analysis starts from, and what it hands back."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, fields
from inspect import get_annotations
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar

import pandas as pd
from pydantic import BaseModel

from transformerbench.errors import ended
from transformerbench.measure.host import BUSY_NEIGHBOUR_CORES
from transformerbench.pipeline.files import LOGS
from transformerbench.pipeline.manifest import Entry, Manifest, grid_words
from transformerbench.pipeline.records import (
    Outcome,
    Result,
    Status,
    TelemetrySample,
    read_failure,
    read_record,
)
from transformerbench.reporting.wording import listing

Item = TypeVar("Item")

SUBJECT = ["machine", "device", "model", "dataset"]
OUTCOME = ["status", "reason", "record"]
ENDINGS = {"skipped": "was skipped", "out_of_memory": "ran out of memory", "failed": "failed"}
REMEDIES = {
    "skipped": "If you need it, change that, and otherwise leave it out of the study.",
    "out_of_memory": "If you need it, lower its batch size or length.",
    "failed": f"Its log in {LOGS} has the details; fix the cause and run again.",
}


@dataclass
class SectionResult:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    findings: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The findings that only describe one model, which the answer may do itself, with that model.
    describing: dict[str, "JobRow"] = field(default_factory=dict)
    # The rows that the answer needs with their raw samples, by table.
    rows: Mapping[str, Sequence["TableRow"]] = field(default_factory=dict)


class Timing(NamedTuple):
    quantity: str
    model: str
    dataset: str | None
    setting: str
    work: str  # stands for all else that decides how much there is to do
    seconds: list[float]  # one for each process; none unless its status is ok
    status: str
    reason: str | None
    disturbed: bool
    calibration_seconds: float | None = None
    adaptive: bool = False  # processes were added until their interval was narrow


@dataclass(kw_only=True)
class TableRow:
    """One row of a table. A subclass's fields are the table's columns, unless they are `hidden`."""

    @classmethod
    def columns(cls) -> list[str]:
        """In the order of their last declarations, but with the outcome at the end."""
        declared = [name for kind in reversed(cls.__mro__) for name in get_annotations(kind)]
        shown = {each.name for each in fields(cls) if not each.metadata.get("hidden")}
        names = dict.fromkeys(reversed([*declared, *OUTCOME]))
        return [name for name in reversed(names) if name in shown]

    @classmethod
    def of(cls, *sources: "TableRow | BaseModel | Mapping[str, Any]", **values: Any) -> Self:
        """With the fields that it shares with each source in turn, and then with `values`."""
        found: dict[str, Any] = {}
        for source in sources:
            found |= source if isinstance(source, Mapping) else vars(source)
        return cls(**{f.name: found[f.name] for f in fields(cls) if f.name in found} | values)


def hidden(default: Any = None) -> Any:
    """A field that the analysis needs and the table does not show, such as raw samples."""
    return field(default_factory=lambda: copy(default), metadata={"hidden": True})


@dataclass(kw_only=True)
class JobRow(TableRow):
    """What all rows of one job share. A subclass may declare a field again, to show or hide it."""

    machine: str | None = None
    device: str | None = None
    model: str | None = None
    dataset: str | None = None
    status: Status = "ok"
    reason: str | None = None
    record: str | None = None
    trace: str | None = hidden()
    telemetry: list[TelemetrySample] = hidden([])
    other_cores: float | None = hidden()  # that other programs kept busy
    spare_cores: int = hidden(0)  # that they may use without disturbing the job
    other_gpu_processes: int | None = hidden()


def table_of(kind: type[TableRow], rows: Iterable[TableRow]) -> pd.DataFrame:
    """As objects, so that a gap neither becomes 0 nor turns a column of counts into floats."""
    columns = kind.columns()
    cells = [[getattr(row, column) for column in columns] for row in rows]
    return pd.DataFrame(cells, columns=columns, dtype=object)


@dataclass(frozen=True)
class ReportSection:
    """How some of an experiment's records become tables, findings and pages of the report."""

    name: str  # `section` in summary.json, and the id of its heading in the report
    steps: tuple[str, ...]  # it is left out unless the study has a job of one of these
    analyse: Callable[[Manifest], SectionResult]
    # The type of each table's rows, which is how templates get them.
    tables: Mapping[str, type[TableRow]] = field(default_factory=dict)
    title: str | None = None  # over its findings on the first page
    # Each is report/<name>.html, and is shown if there is a table of that name.
    templates: tuple[str, ...] = ()
    figures: str | None = None  # the module that its templates know as `figures`
    timings: Callable[[Manifest], Iterable[Timing]] | None = None  # for `compare`
    files_only: tuple[str, ...] = ()  # long tables that the report does not show
    shown_once: tuple[str, ...] = ()  # steps that depend on no machine, shown with the first
    judges_outputs: bool = False  # its results say little about a model with random weights


def job_results(
    manifest: Manifest, step: str, kind: type[Result]
) -> Iterator[tuple[Entry, JobRow, Result | None]]:
    """Each job of a step, the columns that all its rows share, and its result if it has one."""
    for entry in manifest.entries:
        if entry.step != step:
            continue
        result: Result | None = None
        row = JobRow(
            machine=manifest.machine_name,
            device=entry.device,
            model=entry.model,
            dataset=entry.dataset,
            trace=entry.trace,
        )
        if entry.device == "cuda":  # a GPU's job needs only a core or two of its host
            row.spare_cores = max(0, manifest.machine.logical_cores // 2 - 1)
        if entry.left_out:
            row.status, row.reason = entry.left_out.status, entry.left_out.reason
            row.record = entry.record.as_posix()
        elif entry.record.exists():
            record = read_record(entry.record, kind)
            row.machine, row.record = entry.machine or record.machine.name, entry.record.as_posix()
            row.telemetry, result = record.telemetry, record.result
        else:
            # A job that never started fails for the reason of the one that it waited for.
            failures = filter(None, map(read_failure, [*entry.needs, entry.record]))
            failure = next(failures, Outcome(status="failed", reason="the job did not finish"))
            row.status, row.reason = failure.status, failure.reason
        yield entry, row, result


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def subject(row: JobRow) -> str:
    if row.model:
        return " on ".join(filter(None, [row.model, row.dataset]))
    return str(row.dataset or row.trace or f"the probes of {row.device}")


def cell(row: JobRow) -> str:
    words = grid_words(vars(row))
    return f"{subject(row)} ({', '.join(words)})" if words else subject(row)


def unfinished(step: str, rows: Iterable[JobRow]) -> list[str]:
    """One warning for each reason why rows have no numbers."""
    rows, outcome = list(rows), attrgetter("status", "reason")
    alike = {
        subject(same[0]) for same in grouped(rows, subject) if len(grouped(same, outcome)) == 1
    }
    warnings = []
    for same in grouped((row for row in rows if row.status != "ok"), outcome):
        names = listing(subject(row) if subject(row) in alike else cell(row) for row in same)
        warnings.append(f"{step} {ENDINGS[same[0].status]} for {names}: {why_and_remedy(same[0])}")
    return warnings


def why_and_remedy(row: JobRow) -> str:
    return f"{ended(row.reason)} {REMEDIES[row.status]}"


def busy(row: JobRow) -> bool:
    harmless = BUSY_NEIGHBOUR_CORES + row.spare_cores
    return bool((row.other_cores or 0) > harmless or row.other_gpu_processes)


def disturbed(step: str, rows: Iterable[JobRow]) -> list[str]:
    if not (names := [subject(row) for row in rows if busy(row)]):
        return []
    return [
        f"Other programs used the CPU or GPU during {listing(names)}, which distorts {step} "
        f"results. Measure again on an idle machine, with --forcerun {step}."
    ]
