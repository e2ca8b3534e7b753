"""The columns from which a model would learn what no later row repeats: ids, dates, the label."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from transformerbench.data.label_numbers import as_number
from transformerbench.data.reading import LabelKind
from transformerbench.data.spellings import label_identity
from transformerbench.data.survey import PROSE_WORDS, Column
from transformerbench.data.times import is_date
from transformerbench.data.values import is_missing
from transformerbench.errors import Message

AN_ID: Message = "an id"
A_DATE: Message = "a date"
REVEALS: Message = "it gives the label away"

FEWEST_ROWS = 20  # from which a column is judged by its cells
MOSTLY = 0.9
MOST_CATEGORIES = 20  # a column such as `store_id` with more values names single things
CODE = re.compile(r"[\w#/.:-]*\d[\w#/.:-]*", re.ASCII)
LONG_DIGITS = 7
EPOCH = re.compile(r"1\d{9}(\d{3})?(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d")  # or as in 20240331
TIME_NAMES = ("creat", "timestamp", "sent", "post", "publish", "receiv", "open", "dat", "time")
NO_ROW_TIMES = ("birth", "born", "dob", "due", "expir", "deadline", "signup", "joined")
EXCEPTIONS = 0.02  # the share of rows that may break a rule
EXPECTED_CELLS = 10  # so many do not stay empty by chance
VALUES_PER_CLASS = 10


def unfit_columns(
    columns: Sequence[Column], labels: Sequence[Column], kind: LabelKind
) -> dict[Column, Message]:
    """Each with the reason. `labels` are the columns that hold the label."""
    cells = zip(*(column.cells for column in labels), strict=True)
    truth = ["\t".join(map(label_identity, row)).strip() for row in cells]
    found = {}
    for column in columns:
        if _holds_dates(column):
            found[column] = A_DATE
        elif _holds_ids(column):
            found[column] = AN_ID
        elif _reveals(column, truth, kind):
            found[column] = REVEALS
    return found


def time_column(columns: Sequence[Column]) -> Column | None:
    """The likeliest to say when each row was made."""
    dated = [
        column
        for column in columns
        if column.values.total() >= MOSTLY * len(column.cells)
        and len(column.values) > 1
        and not any(part.startswith(NO_ROW_TIMES) for part in column.parts)
        and _holds_dates(column)
    ]
    return min(dated, key=_time_rank, default=None)


def _time_rank(column: Column) -> int:
    named = (i for i, name in enumerate(TIME_NAMES) for p in column.parts if p.startswith(name))
    return next(named, len(TIME_NAMES))


def _holds_dates(column: Column) -> bool:
    named, filled = _time_rank(column) < len(TIME_NAMES), _filled(column)
    dates = sum(is_date(cell) or bool(named and EPOCH.fullmatch(cell)) for cell in filled)
    return dates >= MOSTLY * len(filled) > 0


def _holds_ids(column: Column) -> bool:
    filled = _filled(column)
    is_unique = len(column.values) >= MOSTLY * len(filled)
    if column.named_id and not column.is_varied_prose:
        return is_unique or len(column.values) > MOST_CATEGORIES
    if not (is_unique and len(filled) >= FEWEST_ROWS and all(map(CODE.fullmatch, filled))):
        return False
    if all(cell.isdecimal() for cell in filled):  # or else they are amounts
        numbers = list(map(int, filled))
        rising = sum(a < b for a, b in pairwise(numbers)) / (len(numbers) - 1)
        is_dense = max(numbers) - min(numbers) < 2 * len(numbers)
        is_long = len(set(map(len, filled))) == 1 and len(filled[0]) >= LONG_DIGITS
        return is_dense or is_long or not 1 - MOSTLY < rising < MOSTLY
    return any(as_number(cell) is None for cell in filled)


def _filled(column: Column) -> list[str]:
    return [cell for cell in column.cells if not is_missing(cell)]


def _reveals(column: Column, truth: list[str], kind: LabelKind) -> bool:
    rows = [(cell, label) for cell, label in zip(column.cells, truth, strict=True) if label]
    if len(rows) < FEWEST_ROWS:
        return False
    if kind == "number":
        return _follows_the_number(rows)
    return _is_empty_for_a_class(column, rows) or _names_the_class(column, rows)


def _follows_the_number(rows: list[tuple[str, str]]) -> bool:
    pairs = np.array([(as_number(cell), as_number(label)) for cell, label in rows], float)
    pairs = pairs[np.isfinite(pairs).all(1)]
    if len(pairs) < MOSTLY * len(rows) or not pairs.std(0).all():
        return False
    return bool(np.corrcoef(pairs.T)[0, 1] ** 2 >= 1 - EXCEPTIONS)


def _is_empty_for_a_class(column: Column, rows: list[tuple[str, str]]) -> bool:
    """As a reason for a complaint is, where there was none."""
    zero_is_empty = len(column.values) > MOST_CATEGORIES
    empty = {
        c for c in ("", *column.values) if is_missing(c) or (zero_is_empty and as_number(c) == 0)
    }
    filled = Counter(label for cell, label in rows if cell not in empty)
    for label, size in Counter(label for _, label in rows).items():
        elsewhere = (filled.total() - filled[label]) / max(len(rows) - size, 1)
        if (expected := size * elsewhere) >= EXPECTED_CELLS and filled[
            label
        ] <= EXCEPTIONS * expected:
            return True
    return False


def _names_the_class(column: Column, rows: list[tuple[str, str]]) -> bool:
    """As the label's number does, or a finer category."""
    sizes = Counter(label for _, label in rows)
    most_values = len(sizes) * (1 if column.words >= PROSE_WORDS else VALUES_PER_CLASS)
    if column.named_text or len(column.values) > min(most_values, len(rows) / 4):
        return False
    by_value: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, label in rows:
        by_value[cell][label] += 1
    wrong = sum(own.total() - max(own.values()) for own in by_value.values())
    return wrong < EXCEPTIONS * (len(rows) - max(sizes.values()))
