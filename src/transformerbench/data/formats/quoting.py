"""How a delimited file quotes its cells."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from transformerbench.data.formats.dialect import NO_SEPARATOR, Dialect
from transformerbench.data.names import is_usual_name
from transformerbench.data.reading import Reading

QUOTED = re.compile(r'"(?:[^"]|"")*"')

Lines = Callable[[], Iterator[str]]  # each call starts again from the top


def find_quoting(
    lines: Lines, sample: list[str], separator: str, reading: Reading, ending: str
) -> tuple[Dialect, str | None]:
    """Standard quoting, unless another kind explains the whole file better, which gets a note."""
    if reading.quote == "":
        return Dialect(separator, "", spaced=False), None
    dialect = _quoting(lines, sample, Dialect(separator, reading.quote or '"'), reading, ending)
    dialect = dialect._replace(spaced=_is_spaced(lines(), dialect))
    if dialect.escape:
        return dialect, "A backslash before a quote or a separator is read as escaping it."
    if dialect.quote == "'" and not reading.quote:
        return dialect, "Single quotes are read as enclosing cells. If they are text, set `quote`."
    if not dialect.quote and (separator or any(line.startswith('"') for line in lines())):
        return (
            dialect,
            "Quotes are read as text, and each line as a row. If they enclose cells, set `quote`.",
        )
    return dialect, None


def _quoting(
    lines: Lines, sample: list[str], standard: Dialect, reading: Reading, ending: str
) -> Dialect:
    separator, single = standard.separator, standard._replace(quote="'")
    bare = standard._replace(quote=reading.quote or "")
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
    return widths.index(Counter(widths).most_common(1)[0][0])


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
        for cell in map(str.strip, line.split(separator) if '"' in line else ()):
            if cell.startswith('"') and not QUOTED.fullmatch(cell):
                stray = True
            elif cell.startswith('"') and separator != "\t":
                return False
    return stray
