"""Which character separates a file's cells, and which one quotes them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from transformerbench.data import limits
from transformerbench.data.header import names_a_column
from transformerbench.data.reading import Reading
from transformerbench.data.values import is_number

USUAL = [",", ";", "\t", "|"]
UNUSUAL = ["^", "~", ":", "\x01", "\x1f"]  # taken only where they split off the named columns
NO_SEPARATOR = "\ud800"  # no decoded text holds it
HEADER_SEARCH_LINES = 50
QUOTED = re.compile(r'"(?:[^"]|"")*"')

Lines = Callable[[], Iterator[str]]  # each call starts again from the top


class Dialect(NamedTuple):
    separator: str  # "" for one column
    quote: str = '"'  # "" where quotes are text
    escape: str | None = None
    spaced: bool = True  # whether a space may stand between a separator and an opening quote

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv.field_size_limit(limits.CELL_CHARACTERS)
        return csv.reader(
            lines,
            delimiter=self.separator or NO_SEPARATOR,
            quotechar=self.quote or None,
            escapechar=self.escape,
            skipinitialspace=self.spaced,
            strict=strict,
        )


def find_separator(sample: list[str], reading: Reading, ending: str) -> str:
    """The one that splits off the named columns, or else the most even one. "" is none."""
    naming = [
        separator if len(cells) > 1 else ""
        for line in sample[:HEADER_SEARCH_LINES]
        for separator in USUAL + UNUSUAL
        for quote in "\"'"
        for cells in _rows([line], Dialect(separator, quote))
        if reading.named_by(cells) and (separator in USUAL or len(reading.names) > 1)
    ]
    # A name alone on a line is the header of one column, unless it is a title above a header.
    if naming and (naming[0] or not any(naming)):
        return naming[0]
    shares = {separator: _even_share(sample, separator, ending) for separator in USUAL}
    best = [separator for separator in USUAL if shares[separator] == max(shares.values()) > 0]
    if len(best) < 2:
        return "".join(best)
    if "\t" in best:
        return "\t"
    import clevercsv  # it also weighs what the cells look like, and takes its time

    found = clevercsv.Detector().detect("".join(sample[:HEADER_SEARCH_LINES]), delimiters=best)
    return found.delimiter if found and found.delimiter else best[-1]


def _rows(lines: Iterable[str], dialect: Dialect) -> list[list[str]]:
    try:
        return [row for row in dialect.reader(lines, strict=False) if "".join(row).strip()]
    except csv.Error:  # an overlong cell, which the real reading reports
        return []


def _even_share(sample: list[str], separator: str, ending: str) -> float:
    """The share of rows that `separator` splits alike, or 0 if it is only punctuation."""
    shares = [0.0]
    for quote in ('"', "'", "") if separator == "\t" else ('"', "'"):
        rows = _rows(sample, Dialect(separator, quote))
        split = [row for row in rows if len(row) > 1]
        if not split or (quote == "'" and not _has_cell_in(quote, sample, separator)):
            continue
        width, count = Counter(map(len, split)).most_common(1)[0]
        if names_a_column(split[0]) and split[0] in rows[:HEADER_SEARCH_LINES]:
            is_table = True
        elif _is_punctuation(sample, separator):
            columns = zip(*(row for row in split if len(row) == width), strict=True)
            is_table = count >= 0.9 * len(rows) and any(map(_is_no_prose, columns))
        elif ending == ".txt" and separator != "\t":
            is_table = count >= 0.9 * (len(rows) - rows.index(split[0])) and 2 * count >= len(rows)
        else:
            is_table = 2 * count >= len(rows) or (ending in (".csv", ".tsv") and len(rows[0]) > 1)
        shares.append(is_table * count / len(rows))
    return max(shares)


def _is_punctuation(sample: list[str], separator: str) -> bool:
    """In prose, nearly every comma has a space after it."""
    text = "".join(sample)
    return separator != "\t" and text.count(f"{separator} ") >= 0.9 * text.count(separator)


def _is_no_prose(column: tuple[str, ...]) -> bool:
    below = column[1:]
    return bool(below) and (all(map(is_number, below)) or 2 * len(set(below)) <= len(below))


def _has_cell_in(quote: str, lines: Iterable[str], separator: str) -> bool:
    edge = re.escape(separator)
    cell = re.compile(f"(^|{edge}) *{quote}.*{quote}({edge}|$)", re.DOTALL | re.MULTILINE)
    return bool(cell.search("".join(lines)))


def find_quoting(lines: Lines, sample: list[str], separator: str, ending: str) -> Dialect:
    """Standard quoting, unless another kind explains the whole file better."""
    standard, bare = Dialect(separator), Dialect(separator, "")
    if not separator:
        return standard if ending == ".csv" and _faults(lines, standard) == (False, 0) else bare
    if separator == "\t" and _quotes_are_text(lines, separator, beside_quoted_cells=True):
        return bare
    single = Dialect(separator, "'")
    candidates = [single, standard] if _quoted_singly(sample, single) else [standard, single]
    candidates += [dialect._replace(escape="\\") for dialect in candidates]
    faults = {}
    for dialect in candidates:
        broken, _ = faults[dialect] = _faults(lines, dialect)
        if faults[dialect] == (False, 0):
            return dialect
        if broken and dialect == standard and _quotes_are_text(lines, separator, False):
            return bare
    # Title rows are faults under every dialect. More than those, and the file is damaged.
    titles = _title_rows(sample, candidates)
    return next((d for d in candidates if faults[d] <= (False, titles)), candidates[0])


def is_spaced(lines: Iterable[str], dialect: Dialect) -> bool:
    """Otherwise spaces are kept, so that a label with one before it can be pointed out."""
    start = f"(?:^|{re.escape(dialect.separator or NO_SEPARATOR)})"
    opening = re.compile(f"{start} +{re.escape(dialect.quote)}(?!{re.escape(dialect.quote)}\\w)")
    return bool(dialect.quote) and any(
        f" {dialect.quote}" in line and opening.search(line) for line in lines
    )


def _title_rows(sample: list[str], candidates: list[Dialect]) -> int:
    counts = []
    for dialect in candidates:
        widths = [len(row) for row in _rows(sample, dialect)] or [0]
        counts.append(widths.index(Counter(widths).most_common(1)[0][0]))
    return min(counts)


def _quoted_singly(sample: list[str], single: Dialect) -> bool:
    """A text may start and end with ' by chance. A header, or a cell that doubles it, does not."""
    bare = _rows(sample, single._replace(quote=""))
    wrapped = [[c for c in row if len(c) > 1 and c[0] == c[-1] == "'"] for row in bare]
    return bool(bare) and (
        len(wrapped[0]) == len(bare[0])
        or all(wrapped)
        or any(re.search(r"\w''\w", cell) for row in wrapped for cell in row)
    )


def _faults(lines: Lines, dialect: Dialect) -> tuple[bool, int]:
    """Whether parsing breaks off, and how many rows have an unusual number of cells."""
    try:
        widths = Counter(len(row) for row in dialect.reader(lines()) if any(map(str.strip, row)))
    except csv.Error:
        return True, 0
    return False, widths.total() - max(widths.values(), default=0)


def _quotes_are_text(lines: Lines, separator: str, beside_quoted_cells: bool) -> bool:
    """Many files are written without quoting. Then some quote is stray, and each line is a row."""
    stray, count = False, 0
    for line in lines():
        if not line.strip() or not (count := count or line.count(separator)):
            continue  # an empty line, or a title
        if line.count(separator) != count:
            return False
        for cell in map(str.strip, line.split(separator) if '"' in line else ()):
            if cell.startswith('"') and not QUOTED.fullmatch(cell):
                stray = True
            elif cell.startswith('"') and not beside_quoted_cells:
                return False
    return stray
