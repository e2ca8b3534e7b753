"""What aggregation hands to the report, and the summary that a run prints at its end."""

import textwrap
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.records import FORMAT_VERSION, Machine

WIDTH = 100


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
    verdict: str = ""
    learned: bool | None = None  # `None` where no classifier was trained
    saved_model: str | None = None
    code: str | None = None  # Python that runs the saved model
    method: str | None = None
    metric: str | None = None
    label_kind: str | None = None
    machine: str | None = None
    device: str | None = None
    model: str | None = None
    training: dict[str, Any] | None = None
    serving: dict[str, Any] | None = None
    values: dict[str, float | None] = {}
    meets_requirements: bool | None = None
    claims: list[Claim] = []


class Summary(BaseModel):
    """The contents of summary.json."""

    format_version: int = FORMAT_VERSION
    complete: bool
    answers: list[Answer]
    findings: list[Statement]
    warnings: list[Statement]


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


def summary_text(summary: Summary) -> str:
    """The answer comes last, where a terminal leaves it in view."""
    blocks = {
        "Findings": [statement.text for statement in summary.findings],
        "Warnings": [statement.text for statement in summary.warnings],
    }
    for answer in reversed(summary.answers):
        blocks[f"The answer for {answer.dataset}"] = [answer.verdict] + [
            f"{claim.topic}{f' ({claim.source})' if claim.source else ''}: {claim.text}"
            + (f" [Warning: {'; '.join(claim.warnings)}.]" if claim.warnings else "")
            for claim in answer.claims
        ]
    wrapper = textwrap.TextWrapper(
        WIDTH, "  - ", "    ", break_on_hyphens=False, break_long_words=False
    )
    return "\n\n".join(
        "\n".join([title, *map(wrapper.fill, texts)]) for title, texts in blocks.items() if texts
    )
