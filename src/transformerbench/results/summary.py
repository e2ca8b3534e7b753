"""What aggregation hands to the report."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from transformerbench.results.manifest import Manifest
from transformerbench.results.record import FORMAT_VERSION


class Statement(BaseModel):
    section: str
    text: str


class Summary(BaseModel):
    """The contents of summary.json."""

    format_version: int = FORMAT_VERSION
    complete: bool
    findings: list[Statement]
    warnings: list[Statement]


class Table(BaseModel):
    columns: list[str]
    rows: list[list[Any]]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


class Aggregated(BaseModel):
    manifest: Manifest
    summary: Summary
    days: list[str]  # on which the records were made, in order
    libraries: dict[str, str]
    tables: dict[str, Table]


class Rendered(BaseModel):
    files: list[Path]
    missing_characters: str = ""  # those that no installed font could draw in the PDF
