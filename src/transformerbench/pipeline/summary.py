"""What aggregation hands to the report, and the summary that a run prints at its end."""

import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from transformerbench.jobs.manifest import Manifest
from transformerbench.storage.files import TABLES
from transformerbench.storage.migrations import FORMAT_VERSION
from transformerbench.storage.records import Machine

WIDTH = 100

Deployment = Literal["use", "review", "stop"]  # "review" is with a person for the unsure rows


class Statement(BaseModel):
    section: str
    text: str


class Claim(BaseModel):
    topic: str
    text: str
    source: Literal["measured", "predicted"] | None = "measured"
    evidence: str  # the id of a section of the report
    machine: str | None = None  # whose section that is
    warnings: list[str] = []


class Answer(BaseModel):
    dataset: str
    label: str | list[str] | None = None  # the column that is predicted, or the columns
    decision: Deployment = "stop"
    verdict: str = ""
    next_step: str = ""  # if it is not to be deployed
    scope: str | None = None  # which texts the figures hold for
    learned: bool | None = None  # `None` where no classifier was trained
    saved_model: str | None = None
    earlier_model: str | None = None  # where the winner that this run replaced is kept
    code: str | None = None  # Python that runs the saved model
    command: str | None = None  # that runs the recommended model on a new file
    warnings: list[str] = []  # only those that could change the decision, the gravest first
    method: str | None = None
    metric: str | None = None
    label_kind: str | None = None
    machine: str | None = None
    device: str | None = None
    model: str | None = None
    training: dict[str, Any] | None = None
    serving: dict[str, Any] | None = None
    values: dict[str, float | None] = {}
    scored_on: str | None = None  # the rows that page one goes by
    scores: dict[str, float | None] = {}  # on those
    meets_requirements: bool | None = None
    claims: list[Claim] = []


class Summary(BaseModel):
    """The contents of summary.json."""

    format_version: int = FORMAT_VERSION
    complete: bool
    out_of_date: bool = False  # a later run has started
    answers: list[Answer]
    findings: list[Statement]
    warnings: list[Statement]


class KeyFigure(BaseModel):
    value: str
    caption: str


class ChartPoint(BaseModel):
    """One way of doing the job."""

    model: str
    label: str
    expense: float
    quality: float | None
    chosen: bool
    meets_requirements: bool


class Chart(BaseModel):
    """Quality against expense. Where the points have no quality, it is drawn as bars."""

    points: list[ChartPoint]
    # Where the points are scored on a file: the choices that no cheaper one beat on held-out rows.
    held_out: list[ChartPoint] = []
    is_cost: bool  # or else the expense is in seconds
    expense_label: str
    quality_label: str = ""
    is_share: bool = False  # the quality is shown as a percentage
    baseline: float | None = None  # the quality of one fixed answer, if nothing beats it
    caption: str = ""


class Headline(BaseModel):
    """What page one shows of a dataset, beside its answer's verdict, command and warnings."""

    figures: list[KeyFigure]
    chart: Chart | None = None
    next_step: str = ""  # over the command, or in its place


class ResultTable(BaseModel):
    columns: list[str]
    rows: list[list[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class View(BaseModel):
    """The tables of one machine."""

    name: str
    machine: Machine
    threads: int
    tables: dict[str, ResultTable]


class Aggregated(BaseModel):
    manifest: Manifest
    summary: Summary
    headlines: dict[str, Headline] = {}  # by dataset
    days: list[str]  # on which the records were made, in order
    libraries: dict[str, str]
    shared: dict[str, ResultTable]  # of the data, and between machines
    views: list[View]

    @property
    def tables(self) -> dict[str, ResultTable]:
        """Of all machines together. One that names no machine is the same for each."""
        tables = dict(self.shared)
        for name, table in (item for view in self.views for item in view.tables.items()):
            if name not in tables:
                tables[name] = table
            elif "machine" in table.columns:
                tables[name] = table.model_copy(update={"rows": tables[name].rows + table.rows})
        return tables


class Rendered(BaseModel):
    files: list[Path]
    missing_characters: str = ""  # those that no installed font could draw in the PDF


def summary_text(summary: Summary, reports: Sequence[Path]) -> str:
    """What page one says, and where the results are."""
    wrap = partial(textwrap.fill, width=WIDTH, break_on_hyphens=False, break_long_words=False)
    blocks = []
    for answer in summary.answers:
        lines = [wrap(f"{answer.dataset}: {answer.verdict}")]
        advice = filter(None, [answer.next_step, answer.scope])
        lines += [wrap(f"  {text}", subsequent_indent="  ") for text in advice]
        lines += [wrap(f"  Warning: {text}", subsequent_indent="    ") for text in answer.warnings]
        if not answer.model:
            lines += [wrap(f"  {claim.topic}: {claim.text}") for claim in answer.claims]
        if answer.command:
            lines += ["  To use it anyway:"] * (answer.decision == "stop")
            lines.append(f"  {answer.command}")
        blocks.append("\n".join(lines))
    if not summary.answers:
        blocks += [wrap(finding.text) for finding in summary.findings]
    paths = [f"Report: {' and '.join(map(str, reports))}", f"Tables: {TABLES}"]
    if summary.warnings:
        paths[0] += f", with {len(summary.warnings):,} warning(s) to read"
    paths = paths if reports else paths[1:]
    paths += [f"Model:  {answer.saved_model}" for answer in summary.answers if answer.saved_model]
    moved = (answer.earlier_model for answer in summary.answers if answer.earlier_model)
    paths += [f"The earlier winner is kept in {folder}" for folder in moved]
    return "\n\n".join([*blocks, "\n".join(paths)])
