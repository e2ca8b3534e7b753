"""Which character separates a file's cells."""

from collections import Counter

from transformerbench.data.formats.dialect import Dialect
from transformerbench.data.names import names_a_column
from transformerbench.data.reading import Reading
from transformerbench.data.values import is_number

USUAL = [",", ";", "\t", "|"]
UNUSUAL = ["^", "~", ":", "\x01", "\x1f"]  # taken only where they split off the named columns
HEADER_SEARCH_LINES = 50


def find_separator(sample: list[str], reading: Reading, ending: str) -> str:
    """The one that splits off the named columns, or else the most even one. "" is none."""
    naming = [
        separator if len(cells) > 1 else ""
        for line in sample[:HEADER_SEARCH_LINES]
        for separator in USUAL + UNUSUAL
        for quote in "\"'"
        for cells in Dialect(separator, quote).rows([line])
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


def _even_share(sample: list[str], separator: str, ending: str) -> float:
    """The share of rows that `separator` splits alike, or 0 if it is only punctuation."""
    shares = [0.0]
    dialects = [Dialect(separator), Dialect(separator, "'")]
    dialects += [Dialect(separator, "")] * (separator == "\t")
    dialects += [Dialect(separator, escape="\\")] * any('\\"' in line for line in sample)
    for dialect in dialects:
        rows = dialect.rows(sample)
        split = [row for row in rows if len(row) > 1]
        if not split or (dialect.quote == "'" and not dialect.encloses_a_cell(sample)):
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
        shares.append(is_table * count / len(rows))
    return max(shares)


def _is_punctuation(sample: list[str], dialect: Dialect) -> bool:
    """In prose, nearly every comma has a space after it."""
    after = [cell for row in dialect._replace(spaced=False).rows(sample) for cell in row[1:]]
    spaced = sum(cell.startswith(" ") for cell in after)
    return dialect.separator != "\t" and spaced >= 0.9 * len(after)


def _is_no_prose(column: tuple[str, ...]) -> bool:
    below = column[1:]
    return bool(below) and (all(map(is_number, below)) or 2 * len(set(below)) <= len(below))
