"""JSON Lines, and JSON documents in the shapes that tables are saved in."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from transformerbench.data.decoding import TextFile, lines_of
from transformerbench.data.formats.grid import Grid, Rows, as_text, flattened
from transformerbench.data.header import is_usual_name
from transformerbench.data.reading import Limits, ReadOptions, fold, gib
from transformerbench.errors import UserError, suggest

ROW_KEYS = ("data", "rows", "values")
NO_TABLES = ("schema.fields", "index")  # pandas writes these beside its data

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


class Found(NamedTuple):
    key: str  # the path to it, or "" for the whole document
    records: list[Any]
    columns: list[str] | None = None  # for records that are lists
    bare: bool = False  # a list of plain values, which may be no more than tags


def find_table(document: Any, name: str, reading: ReadOptions) -> Found:
    tables = [table for table in _tables(document, "", reading) if table.key not in NO_TABLES]
    if reading.sheet:
        keys = [table.key for table in tables if table.key]
        if reading.sheet not in keys:
            hint = suggest(reading.sheet, keys) if keys else "Leave `sheet` out."
            raise UserError(f"{name} has no table under {reading.sheet!r}. {hint}")
        return next(table for table in tables if table.key == reading.sheet)
    naming = [table for table in tables if reading.named_by(_names(table))]
    tables = naming or [table for table in tables if not table.bare] or tables
    if len(tables) > 1:
        keys = [table.key for table in tables]
        raise UserError(f"{name} holds several tables. Name one in `sheet`. {suggest('', keys)}")
    return tables[0] if tables else Found("", [document] if document else [])


def _names(table: Found) -> list[str]:
    first = table.records[0]
    return table.columns or list(flattened(first) if isinstance(first, dict) else [])


def _is_plain(value: Any) -> bool:
    return not isinstance(value, dict | list)


def _tables(value: Any, key: str, reading: ReadOptions) -> Iterator[Found]:
    if _is_plain(value) or not value:
        return
    if isinstance(value, list):
        yield _column(key, value) if all(map(_is_plain, value)) else Found(key, value)
    elif not key and _is_one_record(value, reading):
        yield Found(key, [value])
    elif table := _split(value, key) or _by_column(value, key) or _keyed(value, key, reading):
        yield table
    else:
        for inner, part in value.items():
            yield from _tables(part, f"{key}.{inner}" if key else inner, reading)


def _column(key: str, values: list[Any]) -> Found:
    name = key.rpartition(".")[2]
    name = "text" if not name or name in ROW_KEYS else name
    return Found(key, [{name: value} for value in values], bare=True)


def _is_one_record(document: dict[str, Any], reading: ReadOptions) -> bool:
    plain = [key for key, value in document.items() if _is_plain(value)]
    whole = len(plain) == len(document) and any(map(is_usual_name, plain))
    return whole or reading.named_by(plain) or "text" in map(fold, plain)


def _split(value: dict[str, Any], key: str) -> Found | None:
    """`{"columns": [...], "data": [[...], ...]}`, as pandas and many databases write it."""
    columns = value.get("columns")
    for rows in map(value.get, ROW_KEYS):
        if isinstance(columns, list) and isinstance(rows, list) and rows:
            names = [as_text(c.get("name", c) if isinstance(c, dict) else c) for c in columns]
            return Found(key, rows, None if isinstance(rows[0], dict) else names)
    return None


def _by_column(value: dict[str, Any], key: str) -> Found | None:
    """`{"text": [...], "label": [...]}`."""
    lists = {k: v for k, v in value.items() if isinstance(v, list) and k not in NO_TABLES}
    even = len(lists) > 1 and len(set(map(len, lists.values()))) == 1
    if not even or not any(column and _is_plain(column[0]) for column in lists.values()):
        return None
    return Found(key, list(map(list, zip(*lists.values(), strict=True))), list(lists))


def _keyed(value: dict[str, Any], key: str, reading: ReadOptions) -> Found | None:
    """Texts or records under their ids, or columns whose cells lie under the rows' ids."""
    parts = list(value.values())
    if all(map(_is_plain, parts)):
        return None if any(map(is_usual_name, value)) else _column(key, parts)
    if len(parts) < 2 or not all(isinstance(part, dict) for part in parts):
        return None
    inner = list(dict.fromkeys(name for part in parts for name in part))
    alike = 2 * sum(map(len, parts)) > len(parts) * len(inner) or len(parts) > len(inner)
    if not alike or not any(_is_plain(cell) for part in parts for cell in part.values()):
        return None

    def naming(keys: list[str]) -> tuple[bool, bool, bool, int]:
        numbered = all(map(str.isdecimal, keys))
        return reading.named_by(keys), not numbered, any(map(is_usual_name, keys)), -len(keys)

    if naming(list(value)) > naming(inner):
        return Found(key, [[part.get(row) for part in parts] for row in inner], list(value))
    return Found(key, parts)


def read_json(source: TextFile, reading: ReadOptions) -> Grid:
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
    lines = lines_of(source, Limits.DOCUMENT_BYTES)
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
    if source.path.stat().st_size > Limits.DOCUMENT_BYTES:
        raise UserError(
            f"{source.name} is over the limit of {gib(Limits.DOCUMENT_BYTES)} for one JSON "
            "document. Save it as JSON Lines."
        )
    values = list(_values("".join(lines_of(source, Limits.DOCUMENT_BYTES)), source.name))
    return values[0] if len(values) == 1 else values


def _columns(records: Records, name: str, unit: str) -> list[str]:
    """Every key of every record, in order of appearance."""
    columns: dict[str, str] = {}
    for number, record in records:
        if record is not None and not isinstance(record, dict):
            raise UserError(f"{name}, {unit} {number}: unlike the first, this is not an object.")
        columns |= dict.fromkeys(flattened(record or {}), "")
        if len(columns) > Limits.COLUMNS:
            break
    return list(columns)


def _keyed_rows(records: Records, columns: list[str]) -> Rows:
    for number, record in records:
        cells = flattened(record or {})
        yield number, [cells.get(column, "") for column in columns]


def _plain_rows(records: Records) -> Rows:
    for number, record in records:
        yield number, list(map(as_text, record if isinstance(record, list) else [record]))
