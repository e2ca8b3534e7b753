"""CSV, TSV and plain text, parsed strictly by Python's csv module."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from transformerbench.data import reading as limits
from transformerbench.data.decoding import TextFile, lines_of
from transformerbench.data.formats.dialect import USUAL, Dialect, find_quoting, find_separator
from transformerbench.data.formats.grid import Grid, Rows
from transformerbench.data.reading import ReadOptions
from transformerbench.errors import UserError

SAMPLE_LINES = 1000
EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


def read_delimited(source: TextFile, reading: ReadOptions, ending: str) -> Grid:
    hint = EXCEL_HINT.fullmatch(next(lines_of(source), ""))

    def lines() -> Iterator[str]:
        for number, line in enumerate(lines_of(source), 1):
            yield "\n" if hint and number == 1 else line

    sample, notes = list(islice(lines(), SAMPLE_LINES)), []
    separator = hint[1] if hint and reading.separator is None else reading.separator
    if separator is None:
        separator = find_separator(sample, reading, ending)
        filled = [line for line in sample if line.strip() and not line.startswith('"')]
        common = [s for s in USUAL if sum(s in line for line in filled) > 0.75 * len(filled)]
        if common and not separator and not reading.names:
            notes.append(
                f"Read as one column, though most lines hold {common[0]!r}. If that separates "
                "cells, set `separator`."
            )
    dialect, note = find_quoting(lines, sample, separator, reading, ending)
    return Grid(
        format="delimited text" if separator else "one column of text",
        rows=_rows(lines(), dialect, source.name),
        unit="line",
        encoding=source.encoding,
        separator=separator,
        notes=[*notes, note] if note else notes,
    )


def _rows(lines: Iterator[str], dialect: Dialect, name: str) -> Rows:
    reader, line = dialect.reader(lines), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise UserError(
                f"{name}, line {line}: a cell is over the limit of {limits.CELL_CHARACTERS:,} "
                "characters, or a quote is never closed."
            ) from error
        raise UserError(
            f"{name}, line {line}: a quote in this row is not closed where its cell ends "
            f'({error}). Put quotes around the whole cell and write a quote inside it as "", '
            "or set `quote: none` if quotes are plain text in this file."
        ) from error
