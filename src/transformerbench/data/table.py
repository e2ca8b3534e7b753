"""A file as named columns and a stream of rows, whose cells all stay text."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from itertools import chain, islice, takewhile
from pathlib import Path

from transformerbench.data.formats.choosing import read_grid
from transformerbench.data.formats.grid import Grid, Numbered, Original
from transformerbench.data.header import Head, find_start, find_sure_start
from transformerbench.data.reading import Limits, ReadOptions, TableFile, fold
from transformerbench.data.unpacking import ending_of, unpacked
from transformerbench.data.values import holds_numbers, is_missing, is_number, trimmed, words_in
from transformerbench.errors import Message, UserError, check_is_file, first_few, suggest

TOTAL = re.compile(
    r"(grand |sub-? ?)?(totals?|totaal|totale|sum|summe|suma|gesamt|kabuuan"
    r"|итого|всего|合计|总计|合計|कुल)( rows| count)?[:.]?( ?\(?n? ?=? ?\d+\)?)?",
    re.IGNORECASE,
)
FOOTER = re.compile(
    r"(average|mean|median|count):?$|(source|notes?) ?:|\(?\d+ rows?\b", re.IGNORECASE
)
RULE = re.compile(r"[-=:+ ]*[-=]{3}[-=:+ ]*")  # Markdown and database shells put it below a header
LISTED_ROWS = 10
LONGEST_NAME = 100
BRACKETED = re.compile(r"\(.*\)|\[.*\]")

INDEX_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")  # as pandas writes it, and reads it again

HEAD_ROWS = 200


def numbered(unit: str, numbers: list[int]) -> str:
    listed = first_few(numbers, LISTED_ROWS)
    return f"{unit}s {listed}" if len(numbers) > 1 else f"{unit} {listed}"


def _is_total(cells: list[str]) -> bool:
    """A word such as "Total", and after it nothing but numbers."""
    filled = filter(None, map(str.strip, cells))
    return len(cells) > 1 and bool(TOTAL.fullmatch(next(filled))) and all(map(is_number, filled))


def _as_name(cell: str) -> str:
    return fold(trimmed(cell).strip('"'))


class OddRows:
    """Watches a table's rows pass, and judges them against `head`, its first ones."""

    def __init__(self, header: list[str], head: list[Numbered]) -> None:
        self._columns = [list(map(trimmed, c)) for c in zip(*(row for _, row in head), strict=True)]
        self._names = list(map(_as_name, header)) if header[1:] else []
        self._first_named = next((i for i, name in enumerate(self._names) if name), 0)
        self._units = [head[0][0]] if header and self._is_units(head[0][1]) else []
        self._last = head[0]
        self._repeats: list[int] = []
        self._headers: list[int] = []
        self._totals: list[int] = []

    def keeps(self, number: int, cells: list[str]) -> bool:
        """Only the header is no data for certain, where files were joined end to end."""
        cell = cells[self._first_named]
        if self._names and 0 < len(cell) <= LONGEST_NAME and _as_name(cell) in self._names:
            if list(map(_as_name, cells)) == self._names:
                self._repeats.append(number)
                return False
            if not any(map(is_number, cells)):
                self._headers.append(number)
        if _is_total(cells):
            self._totals.append(number)
        self._last = number, cells
        return True

    def notes(self, unit: str, lossless: bool) -> Iterator[Message]:
        number, cells = self._last
        ending = number not in self._totals and self._is_summary(cells)
        likely = {
            "units": self._units,
            # In many rows, it is a value that happens to be a column's name too.
            "the header of another table": self._headers if len(self._headers) <= 2 else [],
            "the header again": self._repeats if lossless else [],
            "totals": self._totals,
            "totals or a footnote": [number] if ending else [],
        }
        for kind, numbers in likely.items():
            if numbers:
                yield (
                    f"Read as data, but likely to hold {kind}: {numbered(unit, numbers)}. If so, "
                    f"set `skip_rows: {numbers[:LISTED_ROWS]}`."
                )
        if self._repeats and not lossless:
            yield (
                f"Left out for repeating the header: {numbered(unit, self._repeats)}. If files "
                "were joined there, check that their columns agree."
            )

    def _is_units(self, first: list[str]) -> bool:
        first = list(map(trimmed, first))
        filled = [cell for cell in first if cell]
        counted = [
            cell
            for cell, column in zip(first, self._columns, strict=True)
            if holds_numbers(column[1:]) and not (is_missing(cell) and cell != "-")
        ]
        if not filled or any(words_in(cell) > 3 for cell in filled):
            return False
        worded = any(cell != "-" for cell in counted) and not any(map(is_number, counted))
        return worded or all(map(BRACKETED.fullmatch, filled))

    def _is_summary(self, last: list[str]) -> bool:
        """Whether the last row says so, or leaves most columns empty that no other row does."""
        if len(last) > 1 and FOOTER.match(next(filter(None, map(trimmed, last)))):
            return True
        full = [i for i, column in enumerate(self._columns) if all(column[:-1]) and column[:-1]]
        return len(full) > 2 and 2 * sum(not trimmed(last[i]) for i in full) > len(full)


@contextmanager
def open_table(
    path: Path, reading: ReadOptions, name: str | None = None, lossless: bool = False
) -> Iterator["SourceTable"]:
    """`name` is what messages call the file, if not its path. `lossless` is for `predict`."""
    check_is_file(path)
    name = name or str(path)
    with unpacked(TableFile(path, name, reading, lossless, ending_of(path.name))) as file:
        try:
            with from_the_start(file) as table:
                yield table
        except RecursionError:
            raise UserError(f"{name} is nested too deeply to be a table.") from None


@contextmanager
def from_the_start(file: TableFile) -> Iterator["SourceTable"]:
    """Also for a further pass over a table that is open."""
    with closing((grid := read_grid(file)).rows):
        yield SourceTable(grid, file)


class SourceTable:
    """Go through it once, or through `originals`. Then `notes` and `used_columns` are complete."""

    def __init__(self, grid: Grid, file: TableFile) -> None:
        self.grid, self.file, self.name, self.notes = grid, file, file.name, grid.notes
        reading = file.reading
        self.header_number: int | None = None
        self.empty_records = 0
        self.place = (0, 0)  # of the latest row: among all below the header, and in `grid.unit`
        self._empty: deque[int] = deque()  # the numbers of rows whose cells are all empty
        if reading.sheet and not grid.sheet:
            raise UserError(f"{self.name} has no sheets. Leave `sheet` out.")
        self._above = 0  # the number of the last row that is a title or the header
        self._skipped: set[int] = set()
        self._skip = set(reading.skip_rows)
        self._rest = self._filled_rows()
        self._head = list(islice(self._rest, HEAD_ROWS))
        if not self._head or grid.columns == []:
            raise UserError(f"{self.name} holds no rows.")
        self.has_header = True
        self._header = grid.columns or self._take_header(reading)
        if len(self._header) > Limits.COLUMNS:
            raise UserError(f"{self.name} has more columns than the limit of {Limits.COLUMNS:,}.")
        self.columns = [trimmed(c) or f"column {i}" for i, c in enumerate(self._header, 1)]
        self._unnamed = {i: 0 for i, c in enumerate(self._header) if self.has_header and not c}
        # Under pandas' header `0,1`, the numbers 1 and 2 are positions, and 0 and 1 are names.
        numbers = set(filter(str.isdecimal, reading.columns))
        self._by_position = not numbers <= set(self.columns)
        could_be_positions = all(1 <= int(number) <= len(self.columns) for number in numbers)
        if numbers and could_be_positions and not self._by_position:
            self.notes.append(f"{min(numbers)!r} is taken for a column's name, not its position.")

    def position(self, column: str) -> int:
        """Find a column by name, whatever its case and spacing, or by position from 1."""
        if self._by_position and column.isdecimal() and 1 <= int(column) <= len(self.columns):
            return int(column) - 1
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
        if self.has_header:
            hint = suggest(column, self.columns)
        else:
            hint = (
                f"It seems to have no header, so give a position from 1 to {len(self.columns)}, "
                "or set `header`."
            )
        raise UserError(f"{self.name} has no column {column!r}. {hint}")

    @property
    def used_columns(self) -> list[str]:
        """Without those that have neither a name nor a value."""
        return [name for i, name in enumerate(self.columns) if self._unnamed.get(i, 1)]

    @property
    def index_columns(self) -> list[int]:
        """The positions of the row numbers that pandas and R write ahead of the named columns."""

        def is_index(position: int) -> bool:
            cells = [trimmed(row[position]) for _, row in self._head if position < len(row)]
            numbered = sum(map(str.isdecimal, cells)) >= 0.9 * len(cells)
            unnamed = INDEX_NAME.fullmatch(self._header[position])
            return bool(unnamed) and numbered and 2 * len(set(cells)) > len(cells)

        return list(takewhile(is_index, range(len(self._header) - 1))) if self.has_header else []

    @cached_property
    def original_names(self) -> list[str]:
        """Of the columns of `originals`, as the file has them, where it has any."""
        if names := self.grid.original_names:
            return names
        if not self.header_number:
            return self.columns
        header = next(row for row in self.grid.originals() if row.number == self.header_number)
        return [""] * (len(self._header) - len(header.cells)) + header.cells

    def __iter__(self) -> Iterator[list[str]]:
        odd, count = self._odd_rows(), 0
        for number, cells in map(self._fitted, chain(self._head, self._rest)):
            row = self.place[0] + 1
            while self._empty and self._empty[0] < number:
                row += self._empty.popleft() > self._above
            self.place = row, number
            if self.grid.columns or odd.keeps(number, cells):
                self._count_unnamed(cells)
                count += 1
                yield cells
        self.notes += self._closing_notes(odd, count)

    def originals(self) -> Iterator[Original]:
        """Every row below the header, each time from the top. Only an empty line is no row."""
        odd, count = self._odd_rows(), 0
        self._unnamed, width = dict.fromkeys(self._unnamed, 0), len(self.original_names)
        for number, cells, values in self.grid.originals():
            if number in self._skip:
                self._skipped.add(number)
            elif number > self._above:
                if any(map(trimmed, cells)):
                    _, cells = self._fitted((number, cells))
                    if not self.grid.columns:
                        odd.keeps(number, cells)
                    self._count_unnamed(cells)
                    count += 1
                elif self.grid.columns or len(cells) >= min(width, 2):
                    cells = [""] * len(self.columns)
                else:  # a line of spaces at most
                    continue
                if len(values) > width:  # separators at the row's end
                    values = dict(islice(values.items(), width))
                yield Original(number, cells, values)
        self.notes += [note for note in self._closing_notes(odd, count) if note not in self.notes]

    def _odd_rows(self) -> OddRows:
        head = list(map(self._fitted, self._head))
        return OddRows(self._header if self.header_number else [], head)

    def _count_unnamed(self, cells: list[str]) -> None:
        for position in self._unnamed:
            self._unnamed[position] += bool(trimmed(cells[position]))

    def _closing_notes(self, odd: OddRows, count: int) -> Iterator[Message]:
        unit = self.grid.unit
        if self._skipped:
            yield (
                f"Left out by `skip_rows`: {numbered(unit, sorted(self._skipped))}. Check that "
                "after any edit of the file."
            )
        if unmet := sorted(self._skip - self._skipped):
            yield f"`skip_rows` names {numbered(unit, unmet)}, where no row starts. Correct it."
        if not self.grid.columns:
            yield from odd.notes(unit, self.file.lossless)
        if spilled := [n for n in self._unnamed.values() if 0 < 2 * n < count]:
            yield (
                f"A column without a name has a value in {max(spilled):,} of {count:,} rows. That "
                "may be text that spilled over from the cell before it, so check the quotes in "
                "those rows."
            )

    def _filled_rows(self) -> Iterator[Numbered]:
        for number, cells in self.grid.rows:
            if number in self._skip:
                self._skipped.add(number)
            elif any(map(trimmed, cells)):
                yield number, cells
            elif self.grid.columns:  # a record without values is a row, unlike an empty line
                self.empty_records += 1
                self._empty.append(number)
            elif cells[1:]:
                self._empty.append(number)

    def _take_header(self, reading: ReadOptions) -> list[str]:
        head = [(number, list(map(trimmed, cells))) for number, cells in self._head]
        find = find_sure_start if self.file.lossless else find_start
        start = find(Head(head), self.file, self.grid.unit, reading)
        number, first = head[start.title_rows]
        if start.title_rows or start.is_header:
            self._above = number if start.is_header else number - 1
        place = f"{self.grid.unit} {number}"
        if start.title_rows:
            self.notes.append(
                f"The table starts on {place}. What is above it is left out. If that is wrong, "
                "set `header`."
            )
        self._head = self._head[start.title_rows + start.is_header :]
        self.has_header = start.is_header
        if not start.is_header:
            if reading.header is None:
                self.notes.append(
                    f"Read without a header, since {place} looks like data. If it holds the "
                    "columns' names, set `header: true`."
                )
            return [""] * len(first)
        below = head[start.title_rows + 1 :]
        is_ruled = below and all(map(RULE.fullmatch, filter(None, below[0][1])))
        if is_ruled and not (self.file.lossless and len(first) == 1):
            del self._head[0]
        if not self._head:
            raise UserError(f"{self.name} needs at least one row below its header.")
        if start.guessed:
            # It may be a user's text, and a study's notes get into its report.
            quoted = f", which starts with {first[0]!r}," if self.file.lossless else ""
            self.notes.append(
                f"Took {place}{quoted} for the header. If it is data, set `header: false`."
            )
        self.header_number = number
        if self._has_row_numbers(first):
            self.notes.append(
                "Each row starts with a number that the header does not name. If it is data, "
                "give it a name."
            )
            return ["", *first]
        return first

    def _has_row_numbers(self, names: list[str]) -> bool:
        """As R's `write.table` writes them."""
        rows = [cells for _, cells in self._head]
        counting = all(len(cells) == len(names) + 1 and cells[0].isdecimal() for cells in rows)
        distinct = len({cells[0] for cells in rows}) == len(rows) > 1
        # Not a separator at each row's end, nor a comma in each row's text.
        whole = any(cells[-1][:1].strip() for cells in rows)
        return counting and distinct and whole and not any(c[:1] == " " for c in rows[0])

    def _fitted(self, row: Numbered) -> Numbered:
        """A row may lack or add empty cells at its end, where the header names nothing."""
        (number, cells), width = row, len(self._header)
        if len(cells) != width:
            needed = self._header if self.has_header else self.columns
            if any(map(trimmed, cells[width:])) or any(needed[len(cells) :]):
                first = f"the header on {self.grid.unit} {self.header_number}"
                raise UserError(
                    f"{self.name}, {self.grid.unit} {number}: this row has {len(cells)} cell(s), "
                    f"but {first if self.header_number else 'the first row'} has {width}. Put "
                    "quotes around a cell that holds the separator, mend the row, or set "
                    f"`skip_rows: [{number}]`. If many rows are so, set `separator` or `quote`."
                )
            cells = [*cells, *[""] * width][:width]
        if max(map(len, cells)) > Limits.CELL_CHARACTERS:
            raise UserError(
                f"{self.name}, {self.grid.unit} {number}: a cell is over the limit of "
                f"{Limits.CELL_CHARACTERS:,} characters."
            )
        return number, cells
