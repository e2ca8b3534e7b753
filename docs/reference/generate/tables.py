"""What tables.md shows: each table's columns, with their types and meanings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from generate.glossary import Entry, Glossary
from transformerbench.jobs.rows import TableRow

# The glossary's headings for columns of many tables. The page explains the first two only once,
# and repeats a common meaning under each table.
SHARED, SCORES, COMMON = "shared", "scores", "common"
TYPE_WORDS = {str: "text", int: "integer", float: "number", bool: "boolean"}


@dataclass
class Row:
    names: list[str]
    types: list[str]
    meaning: str


@dataclass
class Table:
    file: str
    about: str
    shared: list[str]
    scores: list[str]
    rows: list[Row]  # of its other columns


@dataclass
class TablesPage:
    shared: list[Row]
    scores: list[Row]
    tables: list[Table]


def tables_page(kinds: Mapping[str, type[TableRow]], glossary: Glossary) -> TablesPage:
    tables = []
    shared: dict[str, list[Any]] = defaultdict(list)  # each column's type in every table
    scores: dict[str, list[Any]] = defaultdict(list)
    for name, kind in kinds.items():
        file, hints, columns = f"{name}.csv", get_type_hints(kind), kind.columns()
        entries = glossary.entries(columns, file, SHARED, SCORES, COMMON)
        heading_of = {column: entry.heading for entry in entries for column in entry.names}
        own = (entry for entry in entries if entry.heading not in (SHARED, SCORES))
        table = Table(
            file=file,
            about=glossary.about(file),
            shared=[column for column in columns if heading_of.get(column) == SHARED],
            scores=[column for column in columns if heading_of.get(column) == SCORES],
            rows=_rows(own, {column: [hints[column]] for column in columns}),
        )
        tables.append(table)
        for column in table.shared:
            shared[column].append(hints[column])
        for column in table.scores:
            scores[column].append(hints[column])
    glossary.check()
    return TablesPage(
        shared=_rows(glossary.entries(shared, SHARED), shared),
        scores=_rows(glossary.entries(scores, SCORES), scores),
        tables=tables,
    )


def _rows(entries: Iterable[Entry], hints: Mapping[str, list[Any]]) -> list[Row]:
    return [
        Row(entry.names, [_type_words(hints[name]) for name in entry.names], entry.meaning)
        for entry in entries
    ]


def _type_words(hints: Iterable[Any]) -> str:
    """Where one table lists a shared column's values and another says `str`, the list is shown."""
    forms = list(_alternatives(hints))
    values = [f"`{value}`" for form in forms for value in get_args(form)]
    return " or ".join(dict.fromkeys(values or [TYPE_WORDS[form] for form in forms]))


def _alternatives(hints: Iterable[Any]) -> Iterator[Any]:
    for hint in hints:
        if get_origin(hint) in (Union, UnionType):
            yield from _alternatives(get_args(hint))
        elif hint in TYPE_WORDS or get_origin(hint) is Literal:
            yield hint
        elif hint is not NoneType:
            raise TypeError(f"A column holds {hint}, for which `TYPE_WORDS` has no word.")
