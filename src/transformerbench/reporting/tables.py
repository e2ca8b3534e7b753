"""What each experiment's analysis starts from, and what it hands back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import pandas as pd

from transformerbench.errors import ended
from transformerbench.jobs.manifest import Manifest, grid_words
from transformerbench.jobs.rows import JobRow, TableRow, busy, grouped
from transformerbench.storage.files import LOGS
from transformerbench.wording import listing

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
    rows: Sequence[TableRow] = ()  # that the answer needs, with their raw samples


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


def disturbed(step: str, rows: Iterable[JobRow]) -> list[str]:
    if not (names := [subject(row) for row in rows if busy(row)]):
        return []
    return [
        f"Other programs used the CPU or GPU during {listing(names)}, which distorts {step} "
        f"results. Measure again on an idle machine, with --forcerun {step}."
    ]
