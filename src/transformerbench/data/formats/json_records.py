"""JSON Lines, and JSON documents in the shapes that tables are saved in."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from transformerbench.data import limits
from transformerbench.data.decoding import TextFile
from transformerbench.data.formats.grid import Grid, Rows, as_text, flattened
from transformerbench.data.formats.lines import lines_of
from transformerbench.data.reading import Reading, fold
from transformerbench.errors import UserError, suggest

# Numbers stay as they were typed. NaN is how Python writes a missing value.
DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda word: None if word == "NaN" else word,
    strict=False,
)
BETWEEN_VALUES = re.compile(r"(?:[\s,]|(?://|#).*)*")
LAST_COMMA = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+"?)|,(?=\s*[]}])')  # as people type it
WRAPPER_KEYS = 20  # an object with more keys is a table itself, not a wrapper around one

Records = Iterator[tuple[int, Any]]


def read_json(source: TextFile, reading: Reading) -> Grid:
    records: Callable[[], Records]
    if _has_a_value_on_each_line(source):
        kind, unit, key, records = "JSON Lines", "line", None, lambda: _by_line(source)
    else:
        listed, key = _listed(_document(source), source.name, reading)
        kind, unit, records = "JSON", "record", lambda: enumerate(listed, 1)
    grid = Grid(kind, _plain_rows(records()), unit, encoding=source.encoding, sheet=key)
    first = next((record for _, record in records() if record is not None), None)
    if isinstance(first, dict):
        grid.columns = _columns(records(), source.name, unit)
        grid.rows = _keyed_rows(records(), grid.columns)
    elif not isinstance(first, list):
        grid.columns = ["text"]
    return grid


def _values(text: str, name: str, first_line: int = 1) -> Iterator[Any]:
    position = 0
    while (position := BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            tidied = LAST_COMMA.sub(lambda found: found["string"] or " ", text)
            if tidied == text:
                raise UserError(
                    f"{name}, line {first_line + error.lineno - 1}, character {error.colno}: "
                    f"this is not valid JSON ({error.msg.removesuffix(' at')})."
                ) from error
            text = tidied
            continue
        yield value


def _has_a_value_on_each_line(source: TextFile) -> bool:
    lines = lines_of(source, limits.DOCUMENT_BYTES)
    filled = list(islice((line for line in lines if not BETWEEN_VALUES.fullmatch(line)), 2))
    try:
        return len(filled) == 2 and any(True for _ in _values(filled[0], source.name))
    except UserError:
        return False


def _by_line(source: TextFile) -> Records:
    for number, line in enumerate(lines_of(source), 1):
        for value in _values(line.rstrip("\n"), source.name, number):
            yield number, value


def _document(source: TextFile) -> Any:
    if source.path.stat().st_size > limits.DOCUMENT_BYTES:
        raise UserError(
            f"{source.name} is over the limit of {limits.gib(limits.DOCUMENT_BYTES)} for one JSON "
            "document. Save it as JSON Lines."
        )
    values = list(_values("".join(lines_of(source, limits.DOCUMENT_BYTES)), source.name))
    return values[0] if len(values) == 1 else values


def _listed(document: Any, name: str, reading: Reading) -> tuple[list[Any], str | None]:
    """A document's records, and the key that they lie under."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document], None
    lists = _lists_of_records(document)
    if reading.sheet:
        if reading.sheet not in lists:
            hint = suggest(reading.sheet, lists) if lists else "Leave `sheet` out."
            raise UserError(f"{name} has no list of records {reading.sheet!r}. {hint}")
        return lists[reading.sheet], reading.sheet
    values = list(document.values())
    if {"columns", "data"} <= set(document) and not isinstance((document["data"] or [{}])[0], dict):
        return [dict(zip(document["columns"], r, strict=False)) for r in document["data"]], None
    if all(isinstance(value, list) for value in values) and not lists:  # column after column
        if len(set(map(len, values))) > 1:
            raise UserError(f"{name}: its lists differ in length, so they are not a table.")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)], None
    if all(isinstance(value, dict) for value in values) and not lists:
        index = list(dict.fromkeys(key for value in values for key in value))
        if reading.named_by(list(document)) or all(key.isdecimal() for key in index):
            return [{c: cells.get(i) for c, cells in document.items()} for i in index], None
        return values, None
    if not lists or reading.named_by([key for key in document if key not in lists]):
        return [document], None
    lists.pop("schema.fields", None)  # pandas describes its columns there
    naming = [
        k for k, found in lists.items() if reading.names <= set(map(fold, flattened(found[0])))
    ]
    if len(keys := naming or list(lists)) != 1:
        raise UserError(f"{name} holds several tables. Name one in `sheet`. {suggest('', keys)}")
    return lists[keys[0]], keys[0]


def _lists_of_records(document: dict[str, Any], within: str = "") -> dict[str, list[Any]]:
    found = {}
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            found[within + key] = value
        elif isinstance(value, dict) and len(value) <= WRAPPER_KEYS >= len(document):
            found |= _lists_of_records(value, f"{within}{key}.")
    return found


def _columns(records: Records, name: str, unit: str) -> list[str]:
    """Every key of every record, in order of appearance."""
    columns: dict[str, str] = {}
    for number, record in records:
        if record is not None and not isinstance(record, dict):
            raise UserError(f"{name}, {unit} {number}: unlike the first, this is not an object.")
        columns |= dict.fromkeys(flattened(record or {}), "")
        if len(columns) > limits.COLUMNS:
            break
    return list(columns)


def _keyed_rows(records: Records, columns: list[str]) -> Rows:
    for number, record in records:
        cells = flattened(record or {})
        yield number, [cells.get(column, "") for column in columns]


def _plain_rows(records: Records) -> Rows:
    for number, record in records:
        yield number, list(map(as_text, record if isinstance(record, list) else [record]))
