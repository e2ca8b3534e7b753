"""The columns from which a model would learn what no later row repeats: ids, dates, the label."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from transformerbench.data.label_numbers import as_number
from transformerbench.data.reading import LabelKind
from transformerbench.data.spellings import label_identity
from transformerbench.data.survey import PROSE_WORDS, Column
from transformerbench.data.times import is_date
from transformerbench.data.values import is_missing, mostly
from transformerbench.errors import Message

AN_ID: Message = "an id"
A_DATE: Message = "a date"
REVEALS: Message = "it gives the label away"

FEWEST_ROWS = 20  # from which a column is judged by its cells
MOSTLY = 0.9
MOST_CATEGORIES = 20  # a column such as `store_id` with more values names single things
CODE = re.compile(r"[\w#/.:-]*\d[\w#/.:-]*", re.ASCII)
AMOUNT = re.compile(r"-?\d+([.,]\d+)? ?[a-z%]{0,4}|\d\d?(:\d\d){1,2}", re.IGNORECASE)
WHOLE = re.compile(r"-?\d+(\.0)?")
LONG_DIGITS = 9
NUMBER_NAMES = {"no", "nr", "number", "ref", "reference", "key"}
VERSION_NAMES = {"version", "release", "build"}
EPOCH = re.compile(r"1\d{9}(\d{3})?(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d")  # or as in 20240331
TIME_NAMES: tuple[str, ...] = (
    "creat",
    "timestamp",
    "sent",
    "post",
    "publish",
    "receiv",
    "open",
    "submit",
)
TIME_NAMES += ("placed", "dat", "time")
OTHER_TIMES = ("clos", "resol", "updat", "modif", "last", "end", "account", "user", "customer")
NO_ROW_TIMES = re.compile(r"birth|expir|deadline|signup|\b(born|dob|due|joined)")
EXCEPTIONS = 0.02  # the share of rows that may break a rule
EXPECTED_CELLS = 10  # so many do not stay empty by chance
VALUES_PER_CLASS = 10
BINS, BIN_ROWS = 30, 8
LEFT_SHARE = 0.15  # of a blind guess's errors; a column that leaves fewer gives the label away
FEWEST_ERRORS = 10  # of that guess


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
        elif _reveals(column, truth, kind) or any(_settles(column, c, kind) for c in labels):
            found[column] = REVEALS
    return found


def time_column(columns: Sequence[Column]) -> Column | None:
    """The likeliest to say when each row was made."""
    dated = [
        column
        for column in columns
        if column.values.total() >= MOSTLY * len(column.cells)
        and len(column.values) > 1
        and not NO_ROW_TIMES.search(" ".join(column.parts))
        and _holds_dates(column)
    ]
    return min(dated, key=_time_rank, default=None)


def _time_rank(column: Column) -> tuple[bool, int]:
    """Lower for a likelier name. What happened to a row later, or to its author, comes last."""
    named = (i for i, name in enumerate(TIME_NAMES) for p in column.parts if p.startswith(name))
    is_other = any(part.startswith(OTHER_TIMES) for part in column.parts)
    return is_other, next(named, len(TIME_NAMES))


def _holds_dates(column: Column) -> bool:
    named, filled = _time_rank(column)[1] < len(TIME_NAMES), _filled(column)
    if not named and not VERSION_NAMES.isdisjoint(column.parts):
        return False
    dates = sum(is_date(cell) or bool(named and EPOCH.fullmatch(cell)) for cell in filled)
    return dates >= MOSTLY * len(filled) > 0


def _holds_ids(column: Column) -> bool:
    filled = _filled(column)
    is_unique = len(column.values) >= MOSTLY * len(filled)
    is_index = "index" in column.parts and len(column.parts) > 1  # as in `body mass index`
    is_measured = all(map(AMOUNT.fullmatch, filled)) and not all(map(WHOLE.fullmatch, filled))
    if column.is_varied_prose or is_measured:
        return False
    if column.named_id and not is_index:
        return is_unique or len(column.values) > MOST_CATEGORIES
    if not (is_unique and len(filled) >= FEWEST_ROWS and all(map(CODE.fullmatch, filled))):
        return False
    if not all(cell.isdecimal() for cell in filled):
        return any(as_number(cell) is None for cell in filled)
    numbers = list(map(int, filled))
    is_dense = max(numbers) - min(numbers) < 2 * len(numbers)
    is_long = min(map(len, filled)) >= LONG_DIGITS and max(numbers) < 10 * min(numbers)
    # Serial numbers with gaps are in order, and lie close together, unlike sorted amounts.
    rising = sum(a < b for a, b in pairwise(numbers)) / (len(numbers) - 1)
    is_serial = not 1 - MOSTLY < rising < MOSTLY and max(numbers) < 2 * min(numbers)
    return is_dense or is_long or is_serial or not NUMBER_NAMES.isdisjoint(column.parts[-1:])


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
    sizes = Counter(label for _, label in rows)
    filled = Counter(label for cell, label in rows if cell not in empty)
    never = 0  # the rows of the classes that never have it
    for label, size in sizes.items():
        expected = size * (filled.total() - filled[label]) / max(len(rows) - size, 1)
        never += size * (expected >= EXPECTED_CELLS and filled[label] <= EXCEPTIONS * expected)
    if not never:
        return False
    # A measure that merely does not apply to a few classes says little about the others.
    is_of_one_class = max(filled.values()) >= (1 - EXCEPTIONS) * filled.total()
    left = sum(side.total() * _entropy(side) for side in (filled, sizes - filled)) / len(rows)
    return is_of_one_class or left <= _entropy(sizes) / 2


def _entropy(counts: Counter[str]) -> float:
    return -sum(
        count / counts.total() * math.log(count / counts.total()) for count in counts.values()
    )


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


def _settles(column: Column, label: Column, kind: LabelKind) -> bool:
    """Whether it alone removes nearly all errors about one class, or about the number."""
    if column.named_text:
        return False
    # The gaps of a column with several values are for `_is_empty_for_a_class` to judge.
    is_mark = len(column.values) == 1
    every = zip(_bins(column), column.cells, label.cells, strict=True)
    rows = [(key, cell) for key, own, cell in every if cell and (is_mark or not is_missing(own))]
    by_bin = defaultdict(list)
    for key, cell in rows:
        by_bin[key].append(cell)
    large = [cells for cells in by_bin.values() if len(cells) >= BIN_ROWS]
    bins = [*large, [cell for cells in by_bin.values() if len(cells) < BIN_ROWS for cell in cells]]
    if kind == "number":
        numbers = [[n for n in map(as_number, cells) if n is not None] for cells in bins]
        squares = [len(n) * np.var(n) if n else 0 for n in (list(chain(*numbers)), *numbers)]
        return bool(sum(squares[1:]) < LEFT_SHARE * squares[0])
    errors, sizes = Counter[str](), Counter(cell for _, cell in rows)
    for cells in bins:
        errors.update({name: min(n, len(cells) - n) for name, n in Counter(cells).items()})
    blind = {name: min(size, len(rows) - size) for name, size in sizes.items()}
    return any(n >= FEWEST_ERRORS and errors[name] <= LEFT_SHARE * n for name, n in blind.items())


def _bins(column: Column) -> list[object]:
    """For each row: its cell or, among many numbers, its range."""
    if len(column.values) <= BINS or not holds_numbers(column):
        return list(column.cells)
    values = np.array(list(map(as_number, column.cells)), float)
    edges = np.nanquantile(values, np.linspace(0, 1, BINS + 1))
    return list(np.searchsorted(edges, values).tolist())


def holds_numbers(column: Column) -> bool:
    return mostly(column.values, lambda cell: as_number(cell) is not None)
