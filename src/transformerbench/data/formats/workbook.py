"""Excel and OpenDocument workbooks."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from python_calamine import CalamineError, CalamineSheet, SheetVisibleEnum, load_workbook

from transformerbench.data.formats.grid import Grid, Original, Rows, as_text
from transformerbench.data.header import SEARCH_ROWS, Head
from transformerbench.data.reading import TableFile, fold
from transformerbench.errors import UserError, suggest

# A sheet with this many times the cells of any other is the table, and the others are notes.
MAIN_SHEET_TIMES = 3
WHOLE_BELOW = 10**15  # a workbook has only floats, and shows this many of their digits


def read_workbook(table: TableFile) -> Grid:
    try:
        with table.path.open("rb") as file:  # as a stream, it is known by content and not by ending
            book = load_workbook(file)
        if wanted := table.reading.sheet:
            titles = [_titled(wanted, book.sheet_names, table.name)]
        else:
            titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = [sheet for sheet in map(book.get_sheet_by_name, titles) if sheet.height]
    except CalamineError as error:
        raise UserError(f"{table.name} cannot be read as a workbook: {error}.") from error
    if not sheets:
        raise UserError(f"{table.name} is empty.")
    sheet = _main_sheet(sheets, table)
    grid = Grid("workbook", _rows(sheet), "row", partial(_originals, sheet), sheet=sheet.name)
    grid.hides_merges = sheet.merged_cell_ranges is None
    if len(sheets) > 1:
        grid.notes.append(
            f"Of its {len(sheets)} sheets, {sheet.name!r} is read. For another, set `sheet`."
        )
    return grid


def _titled(wanted: str, titles: list[str], name: str) -> str:
    if found := [title for title in titles if fold(title) == fold(wanted)]:
        return found[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(titles):
        return titles[int(wanted) - 1]
    raise UserError(f"{name} has no sheet {wanted!r}. {suggest(wanted, titles)}")


def _main_sheet(sheets: list[CalamineSheet], table: TableFile) -> CalamineSheet:
    def has_the_columns(sheet: CalamineSheet) -> bool:
        head = Head(list(islice((row for row in _rows(sheet) if any(row[1])), SEARCH_ROWS)))
        return head.named_row(table.reading, below_wide_title=False) is not None

    naming = list(filter(has_the_columns, sheets))
    largest, *others = sorted(naming or sheets, key=_size, reverse=True)
    if others and (naming or MAIN_SHEET_TIMES * _size(others[0]) > _size(largest)):
        hint = suggest("", (sheet.name for sheet in naming or sheets))
        raise UserError(f"{table.name} holds several tables. Name one in `sheet`. {hint}")
    return largest


def _size(sheet: CalamineSheet) -> int:
    return sheet.height * sheet.width


def _rows(sheet: CalamineSheet) -> Rows:
    for number, values in _values(sheet):
        yield number, _cells(values)


def _originals(sheet: CalamineSheet) -> Iterator[Original]:
    for number, values in _values(sheet):
        yield Original(number, _cells(values), dict(enumerate(map(_typed, values))))


def _cells(values: list[Any]) -> list[str]:
    return [str(value).upper() if isinstance(value, bool) else as_text(value) for value in values]


def _typed(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < WHOLE_BELOW:
        return int(value)
    return None if value == "" else value


def _values(sheet: CalamineSheet) -> Iterator[tuple[int, list[Any]]]:
    """A cell that is merged downwards has its value in each of its rows that holds anything."""
    # Rows come from the top of the sheet, and columns from the first that is in use.
    starts, first_column = defaultdict(list), (sheet.start or (0, 0))[1]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        starts[top].append((left - first_column, bottom))
    merged: dict[int, tuple[Any, int]] = {}  # by column: the value, and its last row
    for index, cells in enumerate(sheet.iter_rows()):
        for column, bottom in starts.get(index, []):
            if 0 <= column < len(cells):
                merged[column] = cells[column], bottom
        for column, (value, bottom) in merged.items() if any(cell != "" for cell in cells) else []:
            if index <= bottom:
                cells[column] = value
        yield index + 1, cells
