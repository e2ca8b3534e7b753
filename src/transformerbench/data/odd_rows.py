"""Rows that look like units, totals or a footnote. They are flagged, never dropped on a guess."""

import re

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
BRACKETED = re.compile(r"\(.*\)|\[.*\]")


def is_total(cells: list[str]) -> bool:
    """A word such as "Total", and after it nothing but numbers."""
    filled = filter(None, map(str.strip, cells))
    return len(cells) > 1 and bool(TOTAL.fullmatch(next(filled))) and all(map(is_number, filled))


def is_rule(cells: list[str]) -> bool:
    """The line of dashes that Markdown and database shells put below a header."""
    return all(map(RULE.fullmatch, filter(None, map(trimmed, cells))))


class OddRows:
    """Judges a row against `head`, the table's first rows."""

    def __init__(self, head: list[list[str]]) -> None:
        self._columns = [list(map(trimmed, c)) for c in zip(*head, strict=True)]

    def is_units(self, first: list[str]) -> bool:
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

    def is_summary(self, last: list[str]) -> bool:
        """Whether the last row says so, or leaves most columns empty that no other row does."""
        if len(last) > 1 and FOOTER.match(next(filter(None, map(trimmed, last)))):
            return True
        full = [i for i, column in enumerate(self._columns) if all(column[:-1]) and column[:-1]]
        return len(full) > 2 and 2 * sum(not trimmed(last[i]) for i in full) > len(full)
