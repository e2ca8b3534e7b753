"""Finding the table in a JSON document, in the shapes that tables are saved in."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from transformerbench.data.formats.grid import as_text, flattened
from transformerbench.data.header import is_usual_name
from transformerbench.data.reading import ReadOptions, fold
from transformerbench.errors import UserError, suggest

ROW_KEYS = ("data", "rows", "values")
NO_TABLES = ("schema.fields", "index")  # pandas writes these beside its data


class Found(NamedTuple):
    key: str  # the path to it, or "" for the whole document
    records: list[Any]
    columns: list[str] | None = None  # for records that are lists
    bare: bool = False  # a list of plain values, which may be no more than tags
    ids: list[Any] | None = None  # the records' keys, or pandas' index: no part of their text
    ids_name: str = "id"


def find_table(document: Any, name: str, reading: ReadOptions) -> Found:
    tables = [table for table in _tables(document, "", reading) if table.key not in NO_TABLES]
    if reading.sheet:
        keys = [table.key for table in tables if table.key]
        if reading.sheet not in keys:
            hint = suggest(reading.sheet, keys) if keys else "Leave `sheet` out."
            raise UserError(f"{name} has no table under {reading.sheet!r}. {hint}")
        return next(table for table in tables if table.key == reading.sheet)
    naming = [table for table in tables if reading.named_by(_names(table))]
    if not naming and _holds_named_records(document, reading):
        return Found("", list(document.values()), ids=list(document))
    tables = naming or [table for table in tables if not table.bare] or tables
    if len(tables) > 1:
        keys = [table.key for table in tables]
        raise UserError(f"{name} holds several tables. Name one in `sheet`. {suggest('', keys)}")
    return tables[0] if tables else Found("", [document] if document else [])


def _holds_named_records(document: Any, reading: ReadOptions) -> bool:
    """Under their ids. By their shape alone, too few or too unlike records are no table."""
    parts = [part for part in document.values() if part] if isinstance(document, dict) else []
    return bool(parts) and all(
        isinstance(part, dict) and reading.named_by(list(flattened(part))) for part in parts
    )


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
        yield _indexed(table, value)
    else:
        for inner, part in value.items():
            for table in _tables(part, f"{key}.{inner}" if key else inner, reading):
                yield _indexed(table, value)


def _indexed(table: Found, around: dict[str, Any]) -> Found:
    index = around.get("index")
    fits = table.ids is None and isinstance(index, list) and len(index) == len(table.records)
    return table._replace(ids=index, ids_name="index") if fits else table


def _column(key: str, values: list[Any]) -> Found:
    name = key.rpartition(".")[2]
    name = "text" if not name or name in ROW_KEYS else name
    return Found(key, [{name: value} for value in values], bare=True)


def _is_one_record(document: dict[str, Any], reading: ReadOptions) -> bool:
    plain = [key for key, value in document.items() if _is_plain(value)]
    whole = len(plain) == len(document) and _are_names(plain, reading)
    return whole or reading.named_by(plain) or "text" in map(fold, plain)


def _are_names(keys: list[str], reading: ReadOptions) -> bool:
    """`review_1` and `review_2` are ids, if the columns that are asked for are others."""
    numbered = len(keys) > 1 and all(re.search(r"\d", key) for key in keys)
    are_ids = numbered and reading.names and reading.names.isdisjoint(map(fold, keys))
    return not are_ids and any(map(is_usual_name, keys))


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
    keys, parts = list(value), list(value.values())
    if all(map(_is_plain, parts)):
        return None if _are_names(keys, reading) else _column(key, parts)._replace(ids=keys)
    if len(parts) < 2 or not all(isinstance(part, dict) for part in parts):
        return None
    inner = list(dict.fromkeys(name for part in parts for name in part))
    alike = 2 * sum(map(len, parts)) > len(parts) * len(inner) or len(parts) > len(inner)
    if not alike or not any(_is_plain(cell) for part in parts for cell in part.values()):
        return None

    def naming(keys: list[str]) -> tuple[bool, bool, bool, int]:
        numbered = all(map(str.isdecimal, keys))
        return reading.named_by(keys), not numbered, any(map(is_usual_name, keys)), -len(keys)

    if naming(keys) > naming(inner):
        return Found(key, [[part.get(row) for part in parts] for row in inner], keys, ids=inner)
    return Found(key, parts, ids=keys)
