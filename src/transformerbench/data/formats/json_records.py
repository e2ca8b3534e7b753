"""JSON Lines, and JSON documents in the shapes that tables are saved in."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from transformerbench.data import limits
from transformerbench.data.decoding import TextFile
from transformerbench.data.formats.grid import Grid, Rows, as_text, flattened
from transformerbench.data.formats.json_shapes import find_table
from transformerbench.data.formats.lines import lines_of
from transformerbench.data.reading import Reading
from transformerbench.errors import UserError

# Numbers stay as they were typed. NaN is how Python writes a missing value.
DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=str,
    parse_constant=lambda word: None if word == "NaN" else word,
    strict=False,
)
BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]|(?://|#).*)*")
LAST_COMMA = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+"?)|,(?=\s*[]}])')  # as people type it

Records = Iterator[tuple[int, Any]]


def read_json(source: TextFile, reading: Reading) -> Grid:
    if _has_a_value_on_each_line(source):
        return _grid("JSON Lines", "line", partial(_by_line, source), None, source)
    table = find_table(_document(source), source.name, reading)
    grid = _grid("JSON", "record", partial(enumerate, table.records, 1), table.columns, source)
    grid.sheet = table.key or None
    if len(table.records) == 1:
        grid.notes.append("The document is read as a single record. For more, save a list of them.")
    elif table.key and not reading.sheet:
        grid.notes.append(f"The rows are those under {table.key!r}. For others, set `sheet`.")
    return grid


def _grid(
    kind: str,
    unit: str,
    records: Callable[[], Records],
    columns: list[str] | None,
    source: TextFile,
) -> Grid:
    grid = Grid(kind, _plain_rows(records()), unit, columns, source.encoding)
    first = next((record for _, record in records() if record is not None), None)
    if isinstance(first, dict):
        grid.columns = _columns(records(), source.name, grid.unit)
        grid.rows = _keyed_rows(records(), grid.columns)
    elif not isinstance(first, list):
        grid.columns = grid.columns or ["text"]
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
