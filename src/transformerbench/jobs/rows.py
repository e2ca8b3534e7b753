"""The rows of tables, and the row that a job's record starts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, fields, replace
from inspect import get_annotations
from typing import Any, Self, TypeVar

from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.storage.records import (
    BUSY_NEIGHBOUR_CORES,
    Outcome,
    Result,
    Status,
    TelemetrySample,
    read_failure,
    read_record,
)

Item = TypeVar("Item")

OUTCOME = ["status", "reason", "record"]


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

    def ended(self, outcome: "Outcome | JobRow") -> Self:
        return replace(self, status=outcome.status, reason=outcome.reason)


def busy(row: JobRow) -> bool:
    harmless = BUSY_NEIGHBOUR_CORES + row.spare_cores
    return bool((row.other_cores or 0) > harmless or row.other_gpu_processes)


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
            row = row.ended(entry.left_out)
            row.record = entry.record.as_posix()
        elif entry.record.exists():
            record = read_record(entry.record, kind)
            row.machine, row.record = entry.machine or record.machine.name, entry.record.as_posix()
            row.telemetry, result = record.telemetry, record.result
        else:
            # A job that never started fails for the reason of the one that it waited for.
            failures = filter(None, map(read_failure, [*entry.needs, entry.record]))
            unknown = Outcome(status="failed", reason="the job did not finish")
            row = row.ended(next(failures, unknown))
        yield entry, row, result


def only(kind: type[Item], rows: Iterable[object]) -> list[Item]:
    return [row for row in rows if isinstance(row, kind)]


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
