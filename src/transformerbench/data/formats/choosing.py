"""Telling which reader a file needs. Its content counts for more than its name."""

import re

from transformerbench.data.decoding import TextFile, detect_encoding
from transformerbench.data.formats.delimited import read_delimited
from transformerbench.data.formats.grid import Grid
from transformerbench.data.formats.json_records import read_json
from transformerbench.data.reading import TableFile
from transformerbench.errors import UserError

WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
OTHERS = {
    rb"(\xef\xbb\xbf)?\s*<(?i:!doctype html|html[ >]|\?xml )": "a web page or XML",
    rb"%PDF-": "a PDF",
    rb"{\\rtf": "rich text",
    rb"Rar!\x1a|7z\xbc\xaf": "a RAR or 7-Zip archive",
    rb"SQLite format 3\0": "a database",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow file",
    rb"version https://git-lfs": "a Git LFS pointer to the real file",
}
JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"(?:[^"\\]|\\.)*"\s*:')
ANY_JSON_START = re.compile(r'\s*([\[{/#`]|"(?:[^"\\]|\\.)*"\s*(\n|$))')
START = 4096


def _is_json(start: str, ending: str) -> bool:
    if ending in JSON_ENDINGS:
        return bool(ANY_JSON_START.match(start)) or "\n" not in start
    is_list = ending not in (".csv", ".tsv") and re.match(r'\s*\[\s*(\[\s*)?"', start)
    return bool(is_list or JSON_START.match(start))


def read_grid(table: TableFile) -> Grid:
    with table.path.open("rb") as file:
        start = file.read(START)
    if not start:
        raise UserError(f"{table.name} is empty.")
    # These two libraries load only for the files that need them.
    if start.startswith(WORKBOOKS):
        from transformerbench.data.formats.workbook import read_workbook

        return read_workbook(table)
    if start.startswith(b"PAR1\x15"):
        from transformerbench.data.formats.parquet import read_parquet

        return read_parquet(table)
    for signature, kind in OTHERS.items():
        if re.match(signature, start):
            raise UserError(f"{table.name} is {kind}, not a table in CSV, JSON, Parquet or Excel.")

    reading = table.reading
    source = TextFile(table.path, table.name, reading.encoding or detect_encoding(table.path))
    with source.open() as text:
        is_json = _is_json(text.read(START), table.ending)
    read = read_json if is_json and reading.separator is None else read_delimited
    grid = read(source, table)
    grid.encoding = source.encoding
    if source.encoding == "cp1252" and not reading.encoding:
        grid.notes.append(
            "Read as Windows-1252, since it is not UTF-8. If that is wrong, set `encoding`."
        )
    return grid
