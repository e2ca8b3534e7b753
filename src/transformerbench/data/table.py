"""Reading a delimited file into cells, which all stay text."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import clevercsv

from transformerbench.data.decoding import decode
from transformerbench.errors import UserError, suggest

SEPARATORS = [",", ";", "\t", "|"]
QUOTED = re.compile(r'"(?:[^"]|"")*"')
OTHER_FORMATS = {".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods"}
SNIFFED_CHARACTERS = 100_000
LONGEST_CELL = 2**27
HEADER_SEARCH_ROWS = 50
UNUSED_SEPARATOR = "\0"  # `decode` lets no NUL through, so this splits nothing


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    rows: list[list[str]]
    encoding: str
    separator: str | None
    notes: list[str]

    def position(self, column: str) -> int:
        """Find a column by name, whatever its case and spacing, or by position from 1."""
        found = [i for i, name in enumerate(self.columns) if name == column] or [
            i for i, name in enumerate(self.columns) if fold(name) == fold(column)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise UserError(
                f"{self.name} has {len(found)} columns named {column!r}. "
                f"Give the position instead: {' or '.join(str(i + 1) for i in found)}."
            )
        if column.isdecimal() and 1 <= int(column) <= len(self.columns):
            return int(column) - 1
        raise UserError(f"{self.name} has no column {column!r}. {suggest(column, self.columns)}")


def fold(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def read_table(
    path: Path,
    named: Sequence[str] = (),
    encoding: str | None = None,
    separator: str | None = None,
) -> Table:
    """Read `path`. The columns in `named` help to tell the header from a title above it."""
    text, decoded_as = decode(_unpack(path), str(path), encoding)
    notes = []
    if decoded_as == "cp1252" and not encoding:
        notes.append("Read as Windows-1252, since it is not UTF-8. If that is wrong, set encoding.")
    if declared := re.match(r"sep=(.)\r?\n", text):  # Excel's way of naming the separator
        text, separator = text[declared.end() - 1 :], separator or declared[1]
    separator = separator or _find_separator(text, named)
    lines = list(_parse(text, separator or UNUSED_SEPARATOR, path))
    if len(lines) < 2:
        raise UserError(f"{path} needs a header and at least one row below it.")
    start = _find_header([cells for _, cells in lines[:HEADER_SEARCH_ROWS]], named)
    header_line, header = lines[start]
    body = lines[start + 1 :]
    width = len(header)
    while not header[width - 1].strip() and not any(_filled(c[width - 1 :]) for _, c in body):
        width -= 1
    for line, cells in body:
        if len(cells) < width or _filled(cells[width:]):
            raise UserError(
                f"{path}, line {line}: this row has {len(cells)} cell(s), but the header on line "
                f"{header_line} has {width}. Put quotes around a cell that holds {separator!r}, "
                "mend the row, or set the dataset's `separator`."
            )
    if start:
        notes.append(
            f"Line {header_line}, from {header[0]!r}, is the header; those above are left out."
        )
    return Table(
        name=str(path),
        columns=[name.strip() or f"column {i}" for i, name in enumerate(header[:width], 1)],
        rows=[cells[:width] for _, cells in body],
        encoding=decoded_as,
        separator=separator,
        notes=notes,
    )


def _unpack(path: Path) -> bytes:
    inner, content = path, path.read_bytes()
    try:
        if path.suffix.lower() == ".gz":
            inner, content = Path(path.stem), gzip.decompress(content)
        elif path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(io.BytesIO(content))
            # Hidden files are what macOS adds to an archive.
            names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", n)]
            if len(names) != 1:
                raise UserError(f"{path} holds {len(names)} files. Unpack the one that you want.")
            inner, content = Path(names[0]), archive.read(names[0])
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}.") from error
    if inner.suffix.lower() in OTHER_FORMATS:
        raise UserError(f"{path}: {inner.suffix} files cannot be read. Save the table as CSV.")
    return content


def _find_separator(text: str, named: Sequence[str]) -> str | None:
    """The separator that splits off the named columns, or else the most consistent one."""
    sample = text[:SNIFFED_CHARACTERS]
    naming = []
    for line in re.split(r"[\r\n]+", sample)[:HEADER_SEARCH_ROWS]:
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if _names_all(cells, named):
                naming.append(separator if len(cells) > 1 else None)
    # A name alone on a line is the header of one column, unless it is a title above a header.
    if naming and (naming[0] or not any(naming)):
        return naming[0]
    dialect = clevercsv.Detector().detect(sample, delimiters=SEPARATORS) if sample else None
    return (dialect.delimiter or None) if dialect else None


def _quotes_are_text(text: str) -> bool:
    """Many programs write tab-separated files without quoting. Then every line is a whole row."""
    lines = [line for line in re.split(r"[\r\n]+", text) if line.strip()]
    cells = (cell.strip() for line in lines for cell in line.split("\t"))
    stray = any(cell.startswith('"') and not QUOTED.fullmatch(cell) for cell in cells)
    return stray and len({line.count("\t") for line in lines}) == 1


def _parse(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line that it starts on."""
    csv.field_size_limit(LONGEST_CELL)
    lines = io.StringIO(text, newline=None)
    quote = None if separator == "\t" and _quotes_are_text(text) else '"'
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            if _filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: a quote in this row is not closed where its cell ends "
            f'({error}). Put quotes around the whole cell, and write a quote inside it as "".'
        ) from error


def _find_header(rows: list[list[str]], named: Sequence[str]) -> int:
    """Only rows that are narrower than the header can be a title above it."""
    widths = [max(i for i, cell in enumerate(cells, 1) if cell.strip()) for cells in rows]
    possible = [i for i, width in enumerate(widths) if width > max(widths[:i], default=0)]
    usual = Counter(widths).most_common(1)[0][0]
    naming = [i for i in possible if _names_all(rows[i], named)]
    spanning = [i for i in naming or possible if 2 * widths[i] > usual]
    return (spanning or naming or possible)[0]


def _names_all(cells: list[str], named: Sequence[str]) -> bool:
    names = {fold(name) for name in named if not name.isdecimal()}
    return bool(names) and names <= {fold(cell) for cell in cells}


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
