"""Excel workbooks."""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import IO, Any

from xlsxwriter import Workbook
from xlsxwriter.exceptions import FileCreateError

from transformerbench.cli.outputs.labelled import LabelledTable
from transformerbench.cli.outputs.values import exact_number, spelt
from transformerbench.data.formats.grid import Values
from transformerbench.errors import UserError

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS, MOST_DIGITS = 1_048_576, 16_384, 32_767, 15
FIRST_DAY = date(1900, 3, 1)  # programs disagree on the days before it
SHOWN_AS = {
    datetime: "yyyy-mm-dd hh:mm:ss",
    date: "yyyy-mm-dd",
    time: "hh:mm:ss",
    timedelta: "[h]:mm:ss",
}
# A workbook spells a character as _x000D_. XlsxWriter protects such a text, but not two in one.
OVERLAPPING_ESCAPES = re.compile(r"_x[0-9A-Fa-f]{4}(_x[0-9A-Fa-f]{4}_|[\x00-\x08\x0b-\x1f])")
COLUMN_WIDTH = 20  # a date in a narrower column is shown as ###
ADVICE = "Write a .csv, .jsonl or .parquet file instead."


class _ExactFloat(float):
    """XlsxWriter asks for 16 digits, and some floats need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


def write_workbook(file: IO[bytes], labelled: LabelledTable) -> None:
    # What does not fit is refused before the model spends hours on the rows above it.
    for _ in _sheet_rows(((r.number, r.values) for r in labelled.table.originals()), labelled):
        pass
    options = {"constant_memory": True, "tmpdir": labelled.temporary, "use_zip64": True}
    book = Workbook(file, options)
    sheet = book.add_worksheet()
    sheet.set_column(0, len(labelled.names) - 1, COLUMN_WIDTH)
    formats = {kind: book.add_format({"num_format": shown}) for kind, shown in SHOWN_AS.items()}
    for row, cells in enumerate(_sheet_rows(labelled.rows(), labelled)):
        for column, cell in cells.items():
            if isinstance(cell, str):  # `write` would make a formula or a link of some
                sheet.write_string(row, column, cell)
            else:
                shown = (formats[kind] for kind in formats if isinstance(cell, kind))
                sheet.write(row, column, cell, next(shown, None))
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError in it, such as a full disk


def _sheet_rows(rows: Iterable[tuple[int, Values]], labelled: LabelledTable) -> Iterator[Values]:
    names, table = labelled.names, labelled.table
    if len(names) > MOST_COLUMNS:
        raise UserError(
            f"{table.name} has too many columns for a workbook, which holds {MOST_COLUMNS:,}. "
            + ADVICE
        )
    header = table.header_number or 1, dict(enumerate(names))
    for count, (number, values) in enumerate(chain([header], rows), 1):
        if count > MOST_ROWS:
            raise UserError(
                f"{table.name} has too many rows for a workbook, which holds {MOST_ROWS - 1:,} "
                f"below its header. {ADVICE}"
            )
        cells = {column: _cell(value) for column, value in values.items() if value is not None}
        for column, cell in cells.items():
            if isinstance(cell, str) and (fault := _fault(cell)):
                place = f"{table.name}, {table.grid.unit} {number}"
                raise UserError(f"{place}: {names[column][:80]!r} {fault}. {ADVICE}")
        yield cells


def _fault(text: str) -> str | None:
    if len(text.encode("utf-16-le")) > 2 * MOST_CHARACTERS:  # Excel counts an emoji as two
        return f"is too long for a workbook's cell, which holds {MOST_CHARACTERS:,} characters"
    found = OVERLAPPING_ESCAPES.search(text)
    return f"holds {found[0]!r}, which a workbook would change" if found else None


def _cell(given: Any) -> Any:
    """The value in one of a workbook's types if that holds all of it, or else its text."""
    match value := exact_number(given):
        case int() if abs(value) < 10**MOST_DIGITS:
            return value
        case float() if not value or sys.float_info.min <= abs(value) < math.inf:
            return _ExactFloat(value)
        case Decimal() if abs(near := float(value)) < 10**MOST_DIGITS:
            if Decimal(f"{near:.{MOST_DIGITS}g}") == value:
                return near
        case date() | time() | timedelta() if _is_workbook_time(value):
            return value
    return spelt(given)


def _is_workbook_time(value: Any) -> bool:
    """A workbook has no zones, no negative durations, and nothing finer than milliseconds."""
    if isinstance(value, timedelta):
        return value.days >= 0 and not value % timedelta(milliseconds=1)
    finer = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
    early = isinstance(value, date) and value.toordinal() < FIRST_DAY.toordinal()
    return not (finer or early or getattr(value, "tzinfo", None))
