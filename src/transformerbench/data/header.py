"""Finding the header: below any title, and perhaps not there at all."""

from collections import Counter
from statistics import median
from typing import NamedTuple

from transformerbench.data.formats.grid import Grid, Numbered
from transformerbench.data.reading import Reading, fold
from transformerbench.data.values import as_float, holds_numbers, is_missing, is_number, words_in
from transformerbench.errors import UserError

SEARCH_ROWS = 50
LONGEST_NAME_WORDS = 4
TEXT_NAMES = (
    *("text", "texts", "sentence", "review", "article", "content", "body", "comment", "message"),
    *("tweet", "description", "document", "question", "title", "headline"),
)
LABEL_NAMES = (
    *("label", "labels", "target", "class", "category", "sentiment", "intent", "answer"),
    *("feedback", "topic", "rating", "stars"),
)
USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, "id", "name", "date"}


class Start(NamedTuple):
    title_rows: int
    is_header: bool
    guessed: bool = False


def names_a_column(cells: list[str]) -> bool:
    short = all(words_in(cell) <= LONGEST_NAME_WORDS for cell in cells)
    return short and any(fold(cell) in USUAL_NAMES for cell in cells)


def find_start(head: list[Numbered], grid: Grid, reading: Reading, name: str, ending: str) -> Start:
    """`head` is the file's first rows that are not empty."""
    if not isinstance(reading.header, bool | None):
        numbers = [number for number, _ in head]
        if reading.header not in numbers:
            raise UserError(f"{name}: {grid.unit} {reading.header} starts no row, so no header.")
        return Start(numbers.index(reading.header), True)
    rows = [cells for _, cells in head]
    possible = _possible_starts(head)
    naming = [i for i in possible if reading.named_by(rows[i])]
    if naming and reading.header is not False:
        return Start((_spanning(naming, rows) or naming)[0], True)
    index, *later = _spanning(possible, rows) or possible
    if reading.header is False:
        return Start(index, False)
    for other in later:
        evidence = _evidence(rows[other], rows[other + 1 :])
        if evidence.header and not evidence.data and not names_a_column(rows[index]):
            index = other
    if reading.header:
        return Start(index, True)

    first, evidence = rows[index], _evidence(rows[index], rows[index + 1 :])
    if evidence.header != evidence.data:
        return Start(index, evidence.header > evidence.data)
    worded = all(_could_be_a_name(cell) for cell in first)
    if reading.names or (worded and not evidence.data and (len(first) > 1 or ending != ".txt")):
        return Start(index, True, guessed=not (reading.names or evidence.hints))
    if len(first) == 1:
        return Start(index, False)
    raise UserError(
        f"{name}: {grid.unit} {head[index][0]}, which starts with {first[0][:40]!r}, could be the "
        "header or a row of data. Set `header` to true or false."
    )


def _filled(cells: list[str]) -> int:
    return len({cell.strip() for cell in cells} - {""})


def _is_comment(cells: list[str]) -> bool:
    """`# Exported: today, at noon`, but not the column `# of rooms`."""
    return cells[0].startswith("# ") and (":" in cells[0] or _filled(cells) == 1)


def _possible_starts(head: list[Numbered]) -> list[int]:
    """A title has fewer cells than what follows it, or an empty row below it."""
    possible, widest, next_number = [], 0, 0
    for index, (number, cells) in enumerate(head[:SEARCH_ROWS]):
        if _filled(cells) > widest or number > next_number:
            possible.append(index)
        widest = max(widest, 0 if _is_comment(cells) else _filled(cells))
        next_number = number + 1 + sum(cell.count("\n") for cell in cells)
    return possible


def _spanning(indices: list[int], rows: list[list[str]]) -> list[int]:
    """Those that can be more than a title: they reach across the table, or hold its first row."""
    usual = Counter(map(_filled, rows[:SEARCH_ROWS])).most_common(1)[0][0]
    return [
        i
        for i in indices
        if not _is_comment(rows[i])
        and (2 * _filled(rows[i]) > usual or (i == indices[0] and _is_index_header(rows[i], usual)))
    ]


def _is_index_header(cells: list[str], usual: int) -> bool:
    """pandas leaves the name of its index empty, as in `,text`."""
    return len(cells) == usual and not cells[0].strip() and all(map(str.strip, cells[1:]))


def _could_be_a_name(cell: str) -> bool:
    cell = cell.strip()
    return (
        cell.endswith("?")
        or (words_in(cell) <= LONGEST_NAME_WORDS and cell[-1:] not in ".!。")
        or not cell
    )


class _Evidence(NamedTuple):
    """How many columns say that a row is the header, that it is data, and hint at a header."""

    header: int
    data: int
    hints: int


def _evidence(row: list[str], below: list[list[str]]) -> _Evidence:
    numbered = row == [str(position) for position in range(len(row))]  # as pandas names columns
    if numbered and len(row) > 1 and below and not all(map(is_number, below[0])):
        return _Evidence(len(row), 0, 0)
    votes: Counter[str] = Counter()
    for position, cell in enumerate(map(str.strip, row)):
        column = [cells[position].strip() for cells in below if position < len(cells)]
        column = [other for other in column if not is_missing(other)]
        if not is_missing(cell):
            votes[_vote(cell, column)] += 1
    return _Evidence(votes["header"], votes["data"], votes["hint"])


def _vote(cell: str, column: list[str]) -> str:
    if fold(cell) in USUAL_NAMES and column.count(cell) <= len(column) // SEARCH_ROWS + 1:
        return "header"
    if not column:
        return "none"
    if cell in column:
        return "data"
    if holds_numbers(column):
        return "header" if not is_number(cell) else "data" if _is_near(cell, column) else "none"
    if median(map(words_in, column)) > LONGEST_NAME_WORDS:
        return "hint" if _could_be_a_name(cell) else "none"
    return "hint" if 2 * len(set(column)) <= len(column) else "none"


def _is_near(cell: str, column: list[str]) -> bool:
    """A year at the top of a column of percentages is its name."""
    value, others = as_float(cell), [v for v in map(as_float, column) if v is not None]
    if value is None or not others:
        return True
    span = max(others) - min(others) + 1
    return min(others) - span <= value <= max(others) + span
