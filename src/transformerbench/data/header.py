"""Column names: what people call their columns, and finding the header row if there is one."""

import re
from collections import Counter
from enum import Enum, auto
from statistics import median
from typing import NamedTuple

from transformerbench.data.formats.grid import Grid, Numbered
from transformerbench.data.reading import ReadOptions, fold
from transformerbench.data.values import as_float, holds_numbers, is_missing, is_number, words_in
from transformerbench.errors import UserError

LONGEST_NAME_WORDS = 4
# The likeliest first.
TEXT_NAMES = (
    *("text", "sentence", "review", "article", "content", "body", "comment", "message"),
    *("tweet", "abstract", "description", "document", "question"),
)
LABEL_NAMES = (
    *("label", "target", "class", "category", "sentiment", "intent", "answer"),
    *("feedback", "topic", "rating", "star"),
)
USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, "title", "headline", "id", "name", "date"}

# For `predict`, a cell is a name too if each of its words is a usual name or one of these.
OTHER_NAME_WORDS = {
    *("utterance", "query", "inquiry", "enquiry", "input", "prompt", "ticket", "complaint", "msg"),
    *("request", "response", "subject", "summary", "note", "notes", "post", "transcript", "email"),
    *("customer", "user", "raw", "full", "texto", "texte", "testo", "tekst", "nachricht", "文本"),
}
IDENTIFIER = re.compile(r"[^\W\d]\w*_\w+|[a-z]{2,}([A-Z][a-z]+)+")
TABLE_ENDINGS = (".csv", ".tsv")  # any other text file may well be bare lines

SEARCH_ROWS = 50
MOST_TITLE_ROWS = 3  # above one column, where a title looks like any other row
LONGEST_QUESTION_WORDS = 30
WIDE_TITLE_ROWS = 10  # titles that are as wide as the table


def name_parts(name: str) -> list[str]:
    """`review` and `text`, for `reviewText`, `review_texts` or `Review text`."""
    parts = fold(re.sub(r"(?<=[a-z])(?=[A-Z])|\.(?=\w)", " ", name)).split()
    return [part[:-1] if part[:-1] in USUAL_NAMES and part[-1] == "s" else part for part in parts]


def is_usual_name(cell: str) -> bool:
    """With a space in it, it may be a text such as "Great review"."""
    parts = name_parts(cell) if len(cell) <= 40 else []
    return (len(parts) == 1 or " " not in cell.strip()) and bool(USUAL_NAMES & set(parts))


def names_a_column(cells: list[str]) -> bool:
    short = all(words_in(cell) <= LONGEST_NAME_WORDS for cell in cells)
    return short and any(map(is_usual_name, cells))


class Start(NamedTuple):
    title_rows: int
    is_header: bool
    guessed: bool = False


class _Vote(Enum):
    """What a column says of its first cell."""

    HEADER = auto()  # a word above numbers
    NAME = auto()  # such as "text"
    ODD = auto()  # unlike what is below it
    NONE = auto()
    PROSE = auto()  # a sentence above sentences
    DATA = auto()  # a value that recurs, or a number among its like


def find_start(
    head: list[Numbered], grid: Grid, reading: ReadOptions, name: str, ending: str
) -> Start:
    """`head` is the file's first rows that are not empty."""
    if not isinstance(reading.header, bool | None):
        numbers = [number for number, _ in head]
        if reading.header not in numbers:
            raise UserError(f"{name}: {grid.unit} {reading.header} starts no row, so no header.")
        return Start(numbers.index(reading.header), True)
    if reading.header is not False and (named := named_header(head, reading)) is not None:
        return Start(named, True)

    rows, possible = [cells for _, cells in head], _possible_starts(head)
    index, *later = _spanning(possible, rows) or possible
    if reading.header is not False:
        for other in later:
            votes = _votes(rows[other], rows[other + 1 :])
            more_usual = _usual_names(rows[other]) > _usual_names(rows[index])
            better = more_usual or not names_a_column(rows[index])
            if better and _verdict(votes) and not votes[_Vote.DATA] and rows[other] != rows[index]:
                index = other
    first, votes = rows[index], _votes(rows[index], rows[index + 1 :])
    is_header = _verdict(votes) if reading.header is None else reading.header
    if is_header is None:
        like_data = votes[_Vote.PROSE] or votes[_Vote.DATA] or (len(first), ending) == (1, ".txt")
        unlike_data = votes[_Vote.ODD] or votes[_Vote.NAME] or votes[_Vote.HEADER]
        if reading.names or (all(map(_could_be_a_name, first)) and not like_data):
            return Start(index, True, guessed=not reading.names)
        if len(first) > 1 and (unlike_data or not like_data):
            raise UserError(
                f"{name}: {grid.unit} {head[index][0]}, which starts with {first[0][:40]!r}, "
                "could be the header or a row of data. Set `header` to true or false."
            )
    if is_header:
        return Start(index, True)
    # Without a header, a row with empty cells just above the others is one of them.
    while index and len(rows[index - 1]) == len(first) and _follows(head, index):
        index -= 1
    return Start(index, False)


def find_sure_start(
    head: list[Numbered], grid: Grid, reading: ReadOptions, name: str, ending: str
) -> Start:
    """As `find_start`, for `predict`: a row that may be data is data, whatever `reading` names."""
    rows = [cells for _, cells in head]
    if reading.header:
        return find_start(head, grid, reading, name, ending)
    if all(len(cells) == 1 for cells in rows):
        bare_lines = grid.unit == "line" and ending not in TABLE_ENDINGS
        return _one_column_start(head, reading, bare_lines)
    if reading.header is None and (start := _sure_header(head, grid, reading, name, ending)):
        return start
    start = find_start(head, grid, ReadOptions(header=False), name, ending)
    as_wide = all(len(cells) == len(rows[start.title_rows]) for cells in rows[: start.title_rows])
    return Start(0, False) if as_wide else start


def _one_column_start(head: list[Numbered], reading: ReadOptions, bare_lines: bool) -> Start:
    first, *below = (cells[0] for _, cells in head)
    if reading.header is False:
        return Start(0, False)
    if reading.named_by([first]):
        return Start(0, True, guessed=bare_lines)
    named = named_header(head, reading)
    if named and named <= MOST_TITLE_ROWS and not (bare_lines or _follows(head, named)):
        return Start(named, True)
    like_name = _is_name(first) and (first.islower() or not bare_lines)
    return Start(0, like_name and 2 * sum(map(_is_name, below)) < len(below), guessed=True)


def _sure_header(
    head: list[Numbered], grid: Grid, reading: ReadOptions, name: str, ending: str
) -> Start | None:
    rows = [cells for _, cells in head]

    def votes_for(index: int) -> tuple[int, int]:
        """As a header, and as data."""
        votes = _votes(rows[index], rows[index + 1 :])
        return votes[_Vote.HEADER] + votes[_Vote.NAME], votes[_Vote.DATA]

    if (named := named_header(head, reading)) is not None:
        header, data = votes_for(named)
        # A text may be a column's name by chance, but then the rest of its row is like data.
        if len(reading.names) > 1 or header > 1:
            return Start(named, True)
        if not data and named in _possible_starts(head):
            return Start(named, True, guessed=not all(map(_is_name, filter(None, rows[named]))))
    try:
        start = find_start(head, grid, ReadOptions(), name, ending)
    except UserError:  # it could be either
        return None
    first = rows[start.title_rows]
    has_name = any(_is_name(cell) or fold(cell) in reading.names for cell in first)
    if not start.is_header or (start.guessed and not has_name):
        return None
    header, _ = votes_for(start.title_rows)
    return start._replace(guessed=header < 2)


def _is_name(cell: str) -> bool:
    """`message`, `Customer message` or `ticket_no`, but not `Refund` or `Wrong message`."""
    words = set(name_parts(cell))
    known = bool(words) and words <= USUAL_NAMES | OTHER_NAME_WORDS
    return known or is_usual_name(cell) or bool(IDENTIFIER.fullmatch(cell))


def named_header(
    head: list[Numbered], reading: ReadOptions, below_wide_title: bool = True
) -> int | None:
    """The row that holds the named columns, unless it is plainly data that happens to."""
    rows, possible = [cells for _, cells in head], _possible_starts(head)
    naming = [i for i, cells in enumerate(rows[:SEARCH_ROWS]) if reading.named_by(cells)]
    if likely := [i for i in naming if i in possible]:
        return (_spanning(likely, rows) or likely)[0]
    once = below_wide_title and len(naming) == 1 and naming[0] < WIDE_TITLE_ROWS
    return naming[0] if once and not names_a_column(rows[0]) else None


def _filled(cells: list[str]) -> int:
    return len({cell.strip() for cell in cells} - {""})


def _usual_names(cells: list[str]) -> int:
    return sum(map(is_usual_name, cells))


def _is_comment(cells: list[str]) -> bool:
    """`# Exported: today, at noon`, but not the column `# of rooms`."""
    return cells[0].startswith("# ") and (":" in cells[0] or _filled(cells) == 1)


def _follows(head: list[Numbered], index: int) -> bool:
    """Whether a row comes right after the one before it, with no empty row between."""
    number, cells = head[index - 1]
    return head[index][0] <= number + 1 + sum(cell.count("\n") for cell in cells)


def _possible_starts(head: list[Numbered]) -> list[int]:
    """A title has fewer cells than what follows it, an empty row below it, or no usual names."""
    possible, widest = [], 0
    for index, (_, cells) in enumerate(head[:SEARCH_ROWS]):
        famous = index < WIDE_TITLE_ROWS and _usual_names(cells) > 1
        if not index or _filled(cells) > widest or famous or not _follows(head, index):
            possible.append(index)
        widest = max(widest, 0 if _is_comment(cells) else _filled(cells))
    return possible


def _spanning(indices: list[int], rows: list[list[str]]) -> list[int]:
    """Those that can be more than a title, since they reach across the table."""
    usual = Counter(map(_filled, rows[:SEARCH_ROWS])).most_common(1)[0][0]

    def spans(cells: list[str]) -> bool:
        # pandas leaves its index without a name, as in `,text`.
        nearly = len(cells) == usual == _filled(cells) + 1 and (
            not cells[0] or _usual_names(cells) > 0
        )
        return not _is_comment(cells) and (2 * _filled(cells) > usual or nearly)

    return [i for i in indices if spans(rows[i])]


def _could_be_a_name(cell: str) -> bool:
    """Surveys name their columns by whole questions."""
    short = words_in(cell) <= LONGEST_NAME_WORDS and not cell.endswith((".", "!", "。"))
    return short or (cell.endswith("?") and words_in(cell) <= LONGEST_QUESTION_WORDS)


def _verdict(votes: Counter[_Vote]) -> bool | None:
    """Whether the row is a header, if the votes settle it. "comment" may be a label too."""
    header = votes[_Vote.HEADER] + (0 if votes[_Vote.PROSE] else votes[_Vote.NAME])
    return None if header == votes[_Vote.DATA] else header > votes[_Vote.DATA]


def _votes(row: list[str], below: list[list[str]]) -> Counter[_Vote]:
    numbered = row == [str(position) for position in range(len(row))]  # as pandas names columns
    if numbered and len(row) > 1 and below and not all(map(is_number, below[0])):
        return Counter([_Vote.HEADER])
    if names_a_column(row):  # it may be repeated further down
        below = [cells for cells in below if list(map(fold, cells)) != list(map(fold, row))]
    votes: Counter[_Vote] = Counter()
    for position, cell in enumerate(row):
        column = [cells[position] for cells in below if position < len(cells)]
        if not is_missing(cell):
            votes[_vote(cell, [other for other in column if not is_missing(other)])] += 1
    return votes


def _vote(cell: str, column: list[str]) -> _Vote:
    if column.count(cell) > is_usual_name(cell):
        return _Vote.DATA
    if holds_numbers(column) and not is_number(cell):
        return _Vote.HEADER
    if is_usual_name(cell):
        return _Vote.NAME
    if not column:
        return _Vote.NONE
    if holds_numbers(column):
        return _Vote.DATA if _is_near(cell, column) else _Vote.NONE
    if median(map(words_in, column)) > LONGEST_NAME_WORDS:
        asking = cell.endswith("?") and 5 * sum(c.endswith("?") for c in column) >= len(column)
        return _Vote.PROSE if asking or not _could_be_a_name(cell) else _Vote.ODD
    return _Vote.ODD if 2 * len(set(column)) <= len(column) else _Vote.NONE


def _is_near(cell: str, column: list[str]) -> bool:
    """A year at the top of a column of percentages is its name."""
    value, others = as_float(cell), [v for v in map(as_float, column) if v is not None]
    if value is None or not others:
        return True
    span = max(others) - min(others) + 1
    return min(others) - span <= value <= max(others) + span
