"""What every format's reader hands on."""

import math
import re
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import chain, count
from typing import Any, NamedTuple

Numbered = tuple[int, list[str]]
Rows = Generator[Numbered, None, None]
Values = dict[int, Any]  # by column, in the row's own order, and without the keys that it lacks

HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # what is left of an emoji that was cut in two


class ListCell(str):
    """A file's own list, as text. Its `items` may hold commas themselves."""

    items: list[str]


class JsonNumber(str):
    """As it was typed, since a float would round it."""


class Original(NamedTuple):
    """A row both as the text that a model reads, and as the values that the file holds."""

    number: int
    cells: list[str]
    values: Values


@dataclass
class Grid:
    """Rows under the numbers that the user's editor shows, before any header is looked for."""

    format: str
    rows: Rows
    unit: str  # what those numbers count
    originals: Callable[[], Iterator[Original]]  # to write it again; each call starts from the top
    columns: list[str] | None = None  # where the format itself names them
    original_names: list[str] | None = None  # likewise, but with the ids, and not flattened
    batches: Callable[[], Any] | None = None  # gives an Arrow reader of the rows, for Parquet
    encoding: str | None = None
    separator: str | None = None  # only for delimited text, whose values are all text
    sheet: str | None = None
    hides_merges: bool = False  # it may have merged cells, which its reader cannot see
    notes: list[str] = field(default_factory=list)


def name_for_ids(taken: Collection[str], usual: str = "id") -> str:
    names = chain([usual, "key"], (f"key_{number}" for number in count(2)))
    return next(name for name in names if name not in taken)


def as_text(value: object) -> str:
    """A typed value as a person would have typed it."""
    match value:
        case JsonNumber():
            return str(value)
        case str():
            return value if value.isascii() else HALF_CHARACTER.sub("\ufffd", value)
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if math.isnan(value) else repr(value).removesuffix(".0")
        case datetime() if value.time() == time() and not value.tzinfo:
            return str(value.date())
        case bytes():
            return value.decode("utf-8", "replace")
        case list() | tuple():
            items = list(filter(None, map(as_text, value)))
            cell = ListCell(", ".join(items))
            cell.items = items
            return cell
        case dict():
            return ", ".join(f"{name}: {cell}" for name, cell in flattened(value).items() if cell)
        case _:
            return str(value)


def flattened(record: Mapping[str, object], within: str = "") -> dict[str, str]:
    """`{"meta": {"source": 1}}` gives the column `meta.source`."""
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= flattened(value, f"{within}{key}.")
        else:
            cells[as_text(f"{within}{key}")] = as_text(value)
    return cells
