"""JSON Lines, and JSON documents."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, repeat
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
from transformerbench.data.reading import Limits, ReadOptions, gib
from transformerbench.errors import UserError

BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|(?://|#).*)*")
LAST_COMMA = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+"?)|,(?=\s*[]}])')  # as people type it

Records = Iterator[tuple[int, Any]]


def read_json(source: TextFile, reading: ReadOptions, lossless: bool) -> Grid:
    decoder = json.JSONDecoder(
        parse_int=JsonNumber,
        parse_float=JsonNumber,
        # NaN is how Python writes a missing value.
        parse_constant=lambda word: None if word == "NaN" else JsonNumber(word),
        object_pairs_hook=partial(_with_distinct_keys, source.name) if lossless else None,
        strict=False,
    )
    if _has_a_value_on_each_line(source, decoder):
        records = partial(_by_line, source, decoder)
        return _grid("JSON Lines", "line", records, Found("", []), source)
    table = find_table(_document(source, decoder), source.name, reading)
    grid = _grid("JSON", "record", partial(enumerate, table.records, 1), table, source)
    grid.sheet = table.key or None
    if len(table.records) == 1:
        grid.notes.append("The document is read as a single record. For more, save a list of them.")
    elif table.key and not reading.sheet:
        grid.notes.append(f"The rows are those under {table.key!r}. For others, set `sheet`.")
    return grid


def _grid(
    kind: str, unit: str, records: Callable[[], Records], table: Found, source: TextFile
) -> Grid:
    first = next((record for _, record in records() if record is not None), None)
    flat, names = None, table.columns
    if isinstance(first, dict):
        flat, names = _columns(records(), source.name, unit)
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
    return Grid(kind, rows, unit, originals, columns, names, encoding=source.encoding)


def _with_distinct_keys(name: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise UserError(
            f"{name} has the key {key!r} twice in one object, so one of its values would be lost. "
            "Rename one of them."
        )
    return found


def _values(text: str, decoder: json.JSONDecoder, name: str, first_line: int = 1) -> Iterator[Any]:
    position = 0
    while (position := BETWEEN_VALUES.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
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


def _has_a_value_on_each_line(source: TextFile, decoder: json.JSONDecoder) -> bool:
    lines = lines_of(source, Limits.DOCUMENT_BYTES)
    filled = list(islice((line for line in lines if not BETWEEN_VALUES.fullmatch(line)), 2))
    try:
        return len(filled) == 2 and any(True for _ in _values(filled[0], decoder, source.name))
    except UserError:
        return False


def _by_line(source: TextFile, decoder: json.JSONDecoder) -> Records:
    for number, line in enumerate(lines_of(source), 1):
        for value in _values(line.rstrip("\n"), decoder, source.name, number):
            yield number, value


def _document(source: TextFile, decoder: json.JSONDecoder) -> Any:
    if source.path.stat().st_size > Limits.DOCUMENT_BYTES:
        raise UserError(
            f"{source.name} is over the limit of {gib(Limits.DOCUMENT_BYTES)} for one JSON "
            "document. Save it as JSON Lines."
        )
    values = list(_values("".join(lines_of(source, Limits.DOCUMENT_BYTES)), decoder, source.name))
    return values[0] if len(values) == 1 else values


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
