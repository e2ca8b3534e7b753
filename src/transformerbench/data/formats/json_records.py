"""JSON Lines, and JSON documents."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import filterfalse, islice, repeat
from statistics import mode
from typing import Any

from transformerbench.data.decoding import TextFile, lines_of
from transformerbench.data.formats.grid import (
    Grid,
    JsonNumber,
    Original,
    as_text,
    flattened,
    name_for_ids,
)
from transformerbench.data.formats.json_shapes import Found, find_table
from transformerbench.data.reading import Limits, TableFile, gib
from transformerbench.errors import UserError

BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|(?://|#).*)*")
LAST_COMMA = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+"?)|,(?=\s*[]}])')  # as people type it

Records = Iterator[tuple[int, Any]]


class _Parser:
    """It also takes comments, and a comma after the last item."""

    def __init__(self, source: TextFile, lossless: bool) -> None:
        self._source, self._name = source, source.name
        self._decode = json.JSONDecoder(
            parse_int=JsonNumber,
            parse_float=JsonNumber,
            # NaN is how Python writes a missing value.
            parse_constant=lambda word: None if word == "NaN" else JsonNumber(word),
            object_pairs_hook=self._with_distinct_keys if lossless else None,
            strict=False,
        ).raw_decode

    def has_a_value_on_each_line(self) -> bool:
        lines = lines_of(self._source, Limits.DOCUMENT_BYTES)
        filled = list(islice(filterfalse(BETWEEN_VALUES.fullmatch, lines), 2))
        try:
            return len(filled) == 2 and any(True for _ in self._values(filled[0]))
        except UserError:
            return False

    def by_line(self) -> Records:
        for number, line in enumerate(lines_of(self._source), 1):
            for value in self._values(line.rstrip("\n"), number):
                yield number, value

    def document(self) -> Any:
        if self._source.path.stat().st_size > Limits.DOCUMENT_BYTES:
            raise UserError(
                f"{self._name} is over the limit of {gib(Limits.DOCUMENT_BYTES)} for one JSON "
                "document. Save it as JSON Lines."
            )
        values = list(self._values("".join(lines_of(self._source, Limits.DOCUMENT_BYTES))))
        return values[0] if len(values) == 1 else values

    def _values(self, text: str, first_line: int = 1) -> Iterator[Any]:
        position = 0
        while (position := BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            try:
                value, position = self._decode(text, position)
            except json.JSONDecodeError as error:
                tidied = LAST_COMMA.sub(lambda found: found["string"] or " ", text)
                if tidied == text:
                    raise UserError(
                        f"{self._name}, line {first_line + error.lineno - 1}, character "
                        f"{error.colno}: this is not valid JSON ({error.msg.removesuffix(' at')})."
                    ) from error
                text = tidied
                continue
            yield value

    def _with_distinct_keys(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            key = mode(key for key, _ in pairs)
            raise UserError(
                f"{self._name} has the key {key!r} twice in one object, so one of its values would "
                "be lost. Rename one of them."
            )
        return found


def read_json(source: TextFile, file: TableFile) -> Grid:
    parser, notes = _Parser(source, file.lossless), []
    kind, unit, records, table = "JSON Lines", "line", parser.by_line, Found("", [])
    if not parser.has_a_value_on_each_line():
        table = find_table(parser.document(), file.name, file.reading)
        kind, unit, records = "JSON", "record", partial(enumerate, table.records, 1)
        if len(table.records) == 1:
            notes.append("The document is read as a single record. For more, save a list of them.")
        elif table.key and not file.reading.sheet:
            notes.append(f"The rows are those under {table.key!r}. For others, set `sheet`.")

    first = next((record for _, record in records() if record is not None), None)
    flat, names = None, table.columns
    if isinstance(first, dict):
        flat, names = _columns(records(), file.name, unit)
    elif not isinstance(first, list):
        names = names or ["text"]
    columns, ids = names if flat is None else flat, table.ids if names else None
    if names and ids:
        names = [name_for_ids(names, table.ids_name), *names]

    def originals() -> Iterator[Original]:
        positions = {name: position for position, name in enumerate(names or [])}
        for (number, record), key in zip(records(), ids or repeat(None), strict=False):
            values = {0: key} if ids else {}
            if flat is None:
                values.update(enumerate(_listed(record), len(values)))
            else:
                values |= {positions[name]: value for name, value in (record or {}).items()}
            yield Original(number, _cells(record, flat), values)

    rows = ((number, _cells(record, flat)) for number, record in records())
    return Grid(kind, rows, unit, originals, columns, names, sheet=table.key or None, notes=notes)


def _columns(records: Records, name: str, unit: str) -> tuple[list[str], list[str]]:
    """Every key of every record, in order of appearance: with the nested ones, and without."""
    columns: dict[str, None] = {}
    keys: dict[str, None] = {}
    for number, record in records:
        if record is not None and not isinstance(record, dict):
            raise UserError(f"{name}, {unit} {number}: unlike the first, this is not an object.")
        columns |= dict.fromkeys(flattened(record or {}))
        keys |= dict.fromkeys(record or {})
        if len(columns) > Limits.COLUMNS:
            break
    return list(columns), list(keys)


def _listed(record: Any) -> list[Any]:
    return record if isinstance(record, list) else [record]


def _cells(record: Any, flat_columns: list[str] | None) -> list[str]:
    if flat_columns is None:
        return list(map(as_text, _listed(record)))
    cells = flattened(record or {})
    return [cells.get(column, "") for column in flat_columns]
