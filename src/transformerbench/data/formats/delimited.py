"""CSV, TSV and plain text: finding how a file separates and quotes its cells, and parsing it.

CleverCSV only breaks ties: by itself it splits prose at commas, and takes apostrophes for quotes.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from statistics import mode
from typing import Any, NamedTuple

from transformerbench.data.decoding import TextFile, lines_of
from transformerbench.data.formats.grid import Grid, Original, Rows
from transformerbench.data.header import is_usual_name, names_a_column
from transformerbench.data.reading import Limits, ReadOptions, TableFile
from transformerbench.data.values import is_number
from transformerbench.errors import UserError

SAMPLE_LINES = 1000
EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
LINE_END = re.compile("\r\n?")
NO_SEPARATOR = "\ud800"  # no decoded text holds it

QUOTED = re.compile(r'"(?:[^"]|"")*"')

Lines = Callable[[], Iterator[str]]  # each call starts again from the top

USUAL_SEPARATORS = [",", ";", "\t", "|"]
# These are taken only where they split off the named columns.
UNUSUAL_SEPARATORS = ["^", "~", ":", "\x01", "\x1f"]
HEADER_SEARCH_LINES = 50


class Dialect(NamedTuple):
    separator: str  # "" for one column
    quote: str = '"'  # "" where quotes are text
    escape: str | None = None
    spaced: bool = True  # whether a space may stand between a separator and an opening quote

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        csv.field_size_limit(Limits.CELL_CHARACTERS)
        if self.escape:  # the parser would drop every backslash, those of C:\temp too
            escaped = re.escape(f"\\\n{self.quote}{self.separator}")
            backslash = re.compile(rf"(\\[{escaped}])|\\")
            lines = (backslash.sub(lambda found: found[1] or "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator or NO_SEPARATOR,
            quotechar=self.quote or None,
            escapechar=self.escape,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def rows(self, sample: Iterable[str]) -> list[list[str]]:
        """Leniently, and without the empty ones."""
        try:
            return [row for row in self.reader(sample, strict=False) if "".join(row).strip()]
        except csv.Error:  # an overlong cell, which the real reading reports
            return []

    def encloses_a_cell(self, sample: Iterable[str]) -> bool:
        text, edge = "".join(sample), re.escape(self.separator)
        opening = re.search(f"(^|{edge}) *{self.quote}", text, re.MULTILINE)
        return bool(opening and re.search(f"(?m){self.quote}({edge}|$)", text[opening.end() :]))


def read_delimited(source: TextFile, table: TableFile) -> Grid:
    reading, hint = table.reading, EXCEL_HINT.fullmatch(next(lines_of(source), ""))

    def lines(file: TextFile = source) -> Iterator[str]:
        for number, line in enumerate(lines_of(file), 1):
            yield "\n" if hint and number == 1 else line

    sample, notes = list(islice(lines(), SAMPLE_LINES)), []
    separator = hint[1] if hint and reading.separator is None else reading.separator
    if separator is None:
        separator = _find_separator(sample, reading, table.ending)
        if table.lossless and separator and _is_bare_lines(sample, Dialect(separator)):
            separator = ""
        filled = [line for line in sample if line.strip() and not line.startswith('"')]
        common = [
            s for s in USUAL_SEPARATORS if sum(s in line for line in filled) > 0.75 * len(filled)
        ]
        if common and not separator and not reading.names:
            notes.append(
                f"Read as one column, though most lines hold {common[0]!r}. If that separates "
                "cells, set `separator`."
            )
    dialect = Dialect(separator, "", spaced=False)
    if reading.quote != "":
        dialect = _find_quoting(lines, sample, separator, reading, table.ending)
        dialect = dialect._replace(spaced=_is_spaced(lines(), dialect))
        if dialect.escape:
            notes.append("A backslash before a quote or a separator is read as escaping it.")
        elif dialect.quote == "'" and not reading.quote:
            notes.append(
                "Single quotes are read as enclosing cells. If they are text, set `quote`."
            )
        elif not dialect.quote and (separator or any(line.startswith('"') for line in lines())):
            notes.append(
                "Quotes are read as text, and each line as a row. If they enclose cells, set "
                "`quote`."
            )
    # A backslash can escape a line's end only where that is one character.
    exact = source if dialect.escape else replace(source, newline="")
    return Grid(
        format="delimited text" if separator else "one column of text",
        rows=_rows(lines(), dialect, source.name),
        unit="line",
        originals=partial(_originals, partial(lines, exact), dialect, source.name),
        separator=separator,
        notes=notes,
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
                f"{name}, line {line}: a cell is over the limit of {Limits.CELL_CHARACTERS:,} "
                "characters, or a quote is never closed."
            ) from error
        reason = str(error).replace(f"'{NO_SEPARATOR}'", "the line's end")
        raise UserError(
            f"{name}, line {line}: a quote in this row is not closed where its cell ends "
            f'({reason}). Put quotes around the whole cell and write a quote inside it as "", '
            "or set `quote: none` if quotes are plain text in this file."
        ) from error


def _originals(lines: Lines, dialect: Dialect, name: str) -> Iterator[Original]:
    dialect = dialect._replace(spaced=dialect.spaced and _needs_spacing(lines, dialect))
    for number, values in _rows(lines(), dialect, name):
        cells = [LINE_END.sub("\n", value) if "\r" in value else value for value in values]
        yield Original(number, cells, dict(enumerate(values)))


def _needs_spacing(lines: Lines, dialect: Dialect) -> bool:
    """Whether the spaces after separators stand before quotes, and so belong to no cell."""
    rows = dialect.reader(lines()), dialect._replace(spaced=False).reader(lines())
    try:
        return any(
            list(map(str.lstrip, one)) != list(map(str.lstrip, other))
            for one, other in zip_longest(*rows, fillvalue=())
        )
    except csv.Error:
        return True


def _find_quoting(
    lines: Lines, sample: list[str], separator: str, reading: ReadOptions, ending: str
) -> Dialect:
    """Standard quoting, unless another kind explains the whole file better."""
    standard, single = Dialect(separator, reading.quote or '"'), Dialect(separator, "'")
    bare = Dialect(separator, reading.quote or "")
    if not separator:
        first = next((line.strip(' \n"') for line in sample if line.strip()), "")
        typed = ending == ".txt" and not (is_usual_name(first) or reading.named_by([first]))
        return bare if typed or _faults(lines, standard)[0] else standard
    candidates = [standard, standard._replace(escape="\\")]
    if not reading.quote and single.encloses_a_cell(sample):
        singles = [single, single._replace(escape="\\")]
        candidates = (
            singles + candidates if _quoted_singly(sample, single) else candidates + singles
        )
    # Title rows are faults under every dialect. More than those, and the file is damaged.
    fitting = (d for d in candidates if _faults(lines, d) <= (False, _title_rows(d.rows(sample))))
    found = next(fitting, None)
    # Between tabs, two stray quotes can pair up and swallow rows without any fault.
    doubtful = found is None or (found == standard and separator == "\t")
    by_chance = found == single and candidates[0] != single
    if (doubtful or by_chance) and _quotes_are_text(lines, separator):
        return bare
    return found or candidates[0]


def _title_rows(rows: list[list[str]]) -> int:
    widths = [len(row) for row in rows] or [0]
    return widths.index(mode(widths))


def _is_spaced(lines: Iterable[str], dialect: Dialect) -> bool:
    """Otherwise spaces are kept, so that a label with one before it can be pointed out."""
    start = f"(?:^|{re.escape(dialect.separator or NO_SEPARATOR)})"
    opening = re.compile(f"{start} +{re.escape(dialect.quote)}(?!{re.escape(dialect.quote)}\\w)")
    return bool(dialect.quote) and any(
        f" {dialect.quote}" in line and opening.search(line) for line in lines
    )


def _quoted_singly(sample: list[str], single: Dialect) -> bool:
    """A text may start and end with ' by chance. A header, or a cell that doubles it, does not."""
    bare = single._replace(quote="").rows(sample)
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


def _quotes_are_text(lines: Lines, separator: str) -> bool:
    """Many files are written without quoting. Then some quote is stray, and each line is a row."""
    stray, count = False, 0
    for line in lines():
        if not line.strip() or not (count := count or line.count(separator)):
            continue  # an empty line, or a title
        if line.count(separator) != count:
            return False
        if '"' not in line:
            continue
        for cell in map(str.strip, line.split(separator)):
            if cell.startswith('"') and not QUOTED.fullmatch(cell):
                stray = True
            elif cell.startswith('"') and separator != "\t":
                return False
    return stray


def _find_separator(sample: list[str], reading: ReadOptions, ending: str) -> str:
    """The one that splits off the named columns, or else the most even one. "" is none."""
    naming = [
        separator if len(cells) > 1 else ""
        for line in sample[:HEADER_SEARCH_LINES]
        for separator in USUAL_SEPARATORS + UNUSUAL_SEPARATORS
        for quote in "\"'"
        for cells in Dialect(separator, quote).rows([line])
        if reading.named_by(cells) and (separator in USUAL_SEPARATORS or len(reading.names) > 1)
    ]
    # A name alone on a line is the header of one column, unless it is a title above a header.
    if naming and (naming[0] or not any(naming)):
        return naming[0]
    shares = {separator: _even_share(sample, separator, ending) for separator in USUAL_SEPARATORS}
    best = [separator for separator, share in shares.items() if share == max(shares.values()) > 0]
    if len(best) < 2:
        return "".join(best)
    if "\t" in best:
        return "\t"
    import clevercsv  # it also weighs what the cells look like, and takes its time

    start = "".join(sample[:HEADER_SEARCH_LINES]).replace("\0", "")  # its parser refuses NUL
    found = clevercsv.Detector().detect(start, delimiters=best)
    return found.delimiter if found and found.delimiter else best[-1]


def _even_share(sample: list[str], separator: str, ending: str) -> float:
    """The share of rows that `separator` splits alike, or 0 if it is only punctuation."""
    shares, dialects = [0.0], [Dialect(separator)]
    if (single := Dialect(separator, "'")).encloses_a_cell(sample):
        dialects.append(single)
    if separator == "\t":
        dialects.append(Dialect(separator, ""))
    if any('\\"' in line for line in sample):
        dialects.append(Dialect(separator, escape="\\"))
    for dialect in dialects:
        rows = dialect.rows(sample)
        split = [row for row in rows if len(row) > 1]
        if not split:
            continue
        width, count = Counter(map(len, split)).most_common(1)[0]
        if names_a_column(split[0]) and split[0] in rows[:HEADER_SEARCH_LINES]:
            is_table = True
        elif _is_punctuation(sample, dialect):
            columns = zip(*(row for row in split if len(row) == width), strict=True)
            is_table = count >= 0.9 * len(rows) and any(map(_is_no_prose, columns))
        elif ending == ".txt" and separator != "\t":
            is_table = count >= 0.9 * (len(rows) - rows.index(split[0])) and 2 * count >= len(rows)
        else:
            is_table = 2 * count >= len(rows) or (ending in (".csv", ".tsv") and len(rows[0]) > 1)
        if is_table:
            shares.append(count / len(rows))
    return max(shares)


def _is_punctuation(sample: list[str], dialect: Dialect) -> bool:
    """In prose, nearly every comma has a space after it."""
    after = [cell for row in dialect._replace(spaced=False).rows(sample) for cell in row[1:]]
    spaced = sum(cell.startswith(" ") for cell in after)
    return dialect.separator != "\t" and spaced >= 0.9 * len(after)


def _is_bare_lines(sample: list[str], dialect: Dialect) -> bool:
    """Among them, a line such as "Hello, text" looks like the header of two columns."""
    rows = dialect.rows(sample)
    return 2 * sum(len(row) > 1 for row in rows) < len(rows) and _is_punctuation(sample, dialect)


def _is_no_prose(column: tuple[str, ...]) -> bool:
    below = column[1:]
    return bool(below) and (all(map(is_number, below)) or 2 * len(set(below)) <= len(below))
