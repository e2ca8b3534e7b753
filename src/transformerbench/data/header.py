"""Column names: what people call their columns, and finding the header row if there is one."""

import re
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from statistics import median, mode
from typing import Literal, NamedTuple

from transformerbench.data.formats.grid import Numbered
from transformerbench.data.reading import ReadOptions, TableFile, fold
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


# What a column says of its first cell.
Vote = Literal[
    "header",  # a word above numbers
    "name",  # such as "text"
    "odd",  # unlike what is below it
    "none",
    "prose",  # a sentence above sentences
    "data",  # a value that recurs, or a number among its like
]


class Head:
    """A file's first rows that are not empty."""

    def __init__(self, numbered: list[Numbered]) -> None:
        self.numbers = [number for number, _ in numbered]
        self.rows = [cells for _, cells in numbered]
        # A title has fewer cells than what follows it, an empty row below it, or no usual names.
        self.possible_starts, widest = [], 0
        for index, cells in enumerate(self.rows[:SEARCH_ROWS]):
            famous = index < WIDE_TITLE_ROWS and _usual_names(cells) > 1
            if not index or _filled(cells) > widest or famous or not self.follows(index):
                self.possible_starts.append(index)
            widest = max(widest, 0 if _is_comment(cells) else _filled(cells))

    def follows(self, index: int) -> bool:
        """Whether a row comes right after the one before it, with no empty row between."""
        lines = "".join(self.rows[index - 1]).count("\n") + 1
        return self.numbers[index] <= self.numbers[index - 1] + lines

    def spanning(self, indices: list[int]) -> list[int]:
        """Those that reach across the table, and so can be more than a title, or else all."""
        usual = mode(map(_filled, self.rows[:SEARCH_ROWS]))

        def spans(cells: list[str]) -> bool:
            # pandas leaves its index without a name, as in `,text`.
            nearly = len(cells) == usual == _filled(cells) + 1 and (
                not cells[0] or _usual_names(cells) > 0
            )
            return not _is_comment(cells) and (2 * _filled(cells) > usual or nearly)

        return [i for i in indices if spans(self.rows[i])] or indices

    def named_row(self, reading: ReadOptions, below_wide_title: bool = True) -> int | None:
        """The row that holds the named columns, unless it is plainly data that happens to."""
        naming = [i for i, cells in enumerate(self.rows[:SEARCH_ROWS]) if reading.named_by(cells)]
        if likely := [i for i in naming if i in self.possible_starts]:
            return self.spanning(likely)[0]
        once = below_wide_title and len(naming) == 1 and naming[0] < WIDE_TITLE_ROWS
        return naming[0] if once and not names_a_column(self.rows[0]) else None

    def votes(self, index: int) -> Counter[Vote]:
        row, *below = self.rows[index:]
        numbered = row == list(map(str, range(len(row))))  # as pandas names columns
        if numbered and len(row) > 1 and below and not all(map(is_number, below[0])):
            return Counter(["header"])
        if names_a_column(row):  # it may be repeated further down
            below = [cells for cells in below if list(map(fold, cells)) != list(map(fold, row))]
        return Counter(
            _vote(cell, [other for other in column if not is_missing(other)])
            for cell, *column in zip_longest(row, *below, fillvalue="")
            if not is_missing(cell)
        )


def find_start(head: Head, table: TableFile, unit: str, reading: ReadOptions) -> Start:
    """`unit` is what the rows' numbers count."""
    if not isinstance(reading.header, bool | None):
        if reading.header not in head.numbers:
            raise UserError(f"{table.name}: {unit} {reading.header} starts no row, so no header.")
        return Start(head.numbers.index(reading.header), True)
    rows = head.rows
    index, *later = head.spanning(head.possible_starts)
    if reading.header is not False:
        if (named := head.named_row(reading)) is not None:
            return Start(named, True)
        for other in later:
            votes = head.votes(other)
            more_usual = _usual_names(rows[other]) > _usual_names(rows[index])
            better = more_usual or not names_a_column(rows[index])
            if better and _verdict(votes) and not votes["data"] and rows[other] != rows[index]:
                index = other
    first, votes = rows[index], head.votes(index)
    is_header = _verdict(votes) if reading.header is None else reading.header
    if is_header is None:
        like_data = votes["prose"] or votes["data"] or (len(first), table.ending) == (1, ".txt")
        unlike_data = votes["odd"] or votes["name"] or votes["header"]
        if reading.names or (all(map(_could_be_a_name, first)) and not like_data):
            return Start(index, True, guessed=not reading.names)
        if len(first) > 1 and (unlike_data or not like_data):
            raise UserError(
                f"{table.name}: {unit} {head.numbers[index]}, which starts with {first[0][:40]!r}, "
                "could be the header or a row of data. Set `header` to true or false."
            )
    if is_header:
        return Start(index, True)
    # Without a header, a row with empty cells just above the others is one of them.
    while index and len(rows[index - 1]) == len(first) and head.follows(index):
        index -= 1
    return Start(index, False)


def find_sure_start(head: Head, table: TableFile, unit: str, reading: ReadOptions) -> Start:
    """As `find_start`, for `predict`: a row that may be data is data, whatever `reading` names."""
    find, widths = partial(find_start, head, table, unit), list(map(len, head.rows))
    if reading.header:
        return find(reading)
    if set(widths) == {1}:
        bare_lines = unit == "line" and table.ending not in TABLE_ENDINGS
        return _one_column_start(head, reading, bare_lines)
    if reading.header is None:
        with suppress(UserError):  # it could be either
            if start := _named_start(head, reading) or _if_sure(find(ReadOptions()), head, reading):
                return start
    start = find(ReadOptions(header=False))
    as_wide = len(set(widths[: start.title_rows + 1])) == 1
    return Start(0, False) if as_wide else start


def _one_column_start(head: Head, reading: ReadOptions, bare_lines: bool) -> Start:
    first, *below = (cells[0] for cells in head.rows)
    if reading.header is False:
        return Start(0, False)
    if reading.named_by([first]):
        return Start(0, True, guessed=bare_lines)
    named = head.named_row(reading)
    if named and named <= MOST_TITLE_ROWS and not (bare_lines or head.follows(named)):
        return Start(named, True)
    like_name = _is_name(first) and (first.islower() or not bare_lines)
    return Start(0, like_name and 2 * sum(map(_is_name, below)) < len(below), guessed=True)


def _named_start(head: Head, reading: ReadOptions) -> Start | None:
    """A text may be a column's name by chance, but then the rest of its row is like data."""
    if (named := head.named_row(reading)) is None:
        return None
    votes = head.votes(named)
    if len(reading.names) > 1 or votes["header"] + votes["name"] > 1:
        return Start(named, True)
    if votes["data"] or named not in head.possible_starts:
        return None
    return Start(named, True, guessed=not all(map(_is_name, filter(None, head.rows[named]))))


def _if_sure(start: Start, head: Head, reading: ReadOptions) -> Start | None:
    first, votes = head.rows[start.title_rows], head.votes(start.title_rows)
    has_name = any(_is_name(cell) or fold(cell) in reading.names for cell in first)
    if not start.is_header or (start.guessed and not has_name):
        return None
    return start._replace(guessed=votes["header"] + votes["name"] < 2)


def _is_name(cell: str) -> bool:
    """`message`, `Customer message` or `ticket_no`, but not `Refund` or `Wrong message`."""
    words = set(name_parts(cell))
    known = bool(words) and words <= USUAL_NAMES | OTHER_NAME_WORDS
    return known or is_usual_name(cell) or bool(IDENTIFIER.fullmatch(cell))


def _filled(cells: list[str]) -> int:
    return len({cell.strip() for cell in cells} - {""})


def _usual_names(cells: list[str]) -> int:
    return sum(map(is_usual_name, cells))


def _is_comment(cells: list[str]) -> bool:
    """`# Exported: today, at noon`, but not the column `# of rooms`."""
    return cells[0].startswith("# ") and (":" in cells[0] or _filled(cells) == 1)


def _could_be_a_name(cell: str) -> bool:
    """Surveys name their columns by whole questions."""
    short = words_in(cell) <= LONGEST_NAME_WORDS and not cell.endswith((".", "!", "。"))
    return short or (cell.endswith("?") and words_in(cell) <= LONGEST_QUESTION_WORDS)


def _verdict(votes: Counter[Vote]) -> bool | None:
    """Whether the row is a header, if the votes settle it. "comment" may be a label too."""
    header = votes["header"] + (0 if votes["prose"] else votes["name"])
    return None if header == votes["data"] else header > votes["data"]


def _vote(cell: str, column: list[str]) -> Vote:
    if column.count(cell) > is_usual_name(cell):
        return "data"
    if holds_numbers(column) and not is_number(cell):
        return "header"
    if is_usual_name(cell):
        return "name"
    if not column:
        return "none"
    if holds_numbers(column):
        return "data" if _is_near(cell, column) else "none"
    if median(map(words_in, column)) > LONGEST_NAME_WORDS:
        asking = cell.endswith("?") and 5 * sum(c.endswith("?") for c in column) >= len(column)
        return "prose" if asking or not _could_be_a_name(cell) else "odd"
    return "odd" if 2 * len(set(column)) <= len(column) else "none"


def _is_near(cell: str, column: list[str]) -> bool:
    """A year at the top of a column of percentages is its name."""
    value, others = as_float(cell), [v for v in map(as_float, column) if v is not None]
    if value is None or not others:
        return True
    span = max(others) - min(others) + 1
    return min(others) - span <= value <= max(others) + span
