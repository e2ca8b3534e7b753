"""Rows that look like units, totals or a footnote. They are flagged, never dropped on a guess."""

import re

from transformerbench.data.formats.grid import Numbered
from transformerbench.data.reading import fold
from transformerbench.data.values import holds_numbers, is_missing, is_number, trimmed, words_in

TOTAL = re.compile(
    r"(grand |sub-? ?)?(totals?|totaal|totale|sum|summe|suma|gesamt|kabuuan"
    r"|итого|всего|合计|总计|合計|कुल)( rows| count)?[:.]?( ?\(?n? ?=? ?\d+\)?)?",
    re.IGNORECASE,
)
FOOTER = re.compile(
    r"(average|mean|median|count):?$|(source|notes?) ?:|\(?\d+ rows?\b", re.IGNORECASE
)
RULE = re.compile(r"[-=:+ ]*[-=]{3}[-=:+ ]*")
LISTED_ROWS = 10
LONGEST_NAME = 100
BRACKETED = re.compile(r"\(.*\)|\[.*\]")


def numbered(unit: str, numbers: list[int]) -> str:
    more = f" and {len(numbers) - LISTED_ROWS:,} more" * (len(numbers) > LISTED_ROWS)
    return f"{unit}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:LISTED_ROWS]))}{more}"


def _is_total(cells: list[str]) -> bool:
    """A word such as "Total", and after it nothing but numbers."""
    filled = filter(None, map(str.strip, cells))
    return len(cells) > 1 and bool(TOTAL.fullmatch(next(filled))) and all(map(is_number, filled))


def _as_name(cell: str) -> str:
    return fold(trimmed(cell).strip('"'))


def is_rule(cells: list[str]) -> bool:
    """The line of dashes that Markdown and database shells put below a header."""
    return all(map(RULE.fullmatch, filter(None, map(trimmed, cells))))


class OddRows:
    """Watches a table's rows pass, and judges them against `head`, its first ones."""

    def __init__(self, header: list[str] | None, head: list[Numbered]) -> None:
        self._columns = [list(map(trimmed, c)) for c in zip(*(row for _, row in head), strict=True)]
        self._names = list(map(_as_name, header)) if header and header[1:] else []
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

    def notes(self, unit: str) -> list[str]:
        number, cells = self._last
        ending = number not in self._totals and self._is_summary(cells)
        likely = {
            "units": self._units,
            # In many rows, it is a value that happens to be a column's name too.
            "the header of another table": self._headers if len(self._headers) <= 2 else [],
            "totals": self._totals,
            "totals or a footnote": [number] if ending else [],
        }
        notes = [
            f"Read as data, but likely to hold {kind}: {numbered(unit, numbers)}. If so, set "
            f"`skip_rows: {numbers[:LISTED_ROWS]}`."
            for kind, numbers in likely.items()
            if numbers
        ]
        if self._repeats:
            notes.append(f"Left out for repeating the header: {numbered(unit, self._repeats)}.")
        return notes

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
