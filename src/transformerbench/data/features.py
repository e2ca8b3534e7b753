"""Which of a table's other columns a model may learn from: numbers, categories and the time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from transformerbench.data.giveaways import time_column, unfit_columns
from transformerbench.data.label_numbers import as_number
from transformerbench.data.reading import MOST_FEATURES, LabelKind
from transformerbench.data.survey import Column
from transformerbench.data.times import is_date
from transformerbench.data.values import mostly

FEWEST_ROWS = 10  # that differ from a column's commonest cell
BINS, BIN_ROWS = 30, 8
LEFT_SHARE = 0.15  # of a blind guess's errors; a column that leaves fewer gives the label away


def usable_features(
    others: Sequence[Column], labels: Sequence[Column], kind: LabelKind, time: Column | None = None
) -> list[Column]:
    """`others` are all columns that have no other part to play, and `time` is the dataset's own.

    Another label, a model's output or a copy of the label is left out, since a new row lacks it.
    """
    time, unfit = time or time_column(others), unfit_columns(others, labels, kind)
    plain = (c for c in others if not (c in unfit or c.named_label or c.derived or c is time))
    found = [c for c in plain if _varies(c) and (_holds_numbers(c) or _holds_categories(c))]
    found = [c for c in found if not any(_settles(c, label, kind) for label in labels)]
    if time and mostly(time.values, is_date):
        found.append(time)
    return found[:MOST_FEATURES]


def _settles(column: Column, label: Column, kind: LabelKind) -> bool:
    """Whether it alone removes nearly all errors about one class, or about the number."""
    rows = [(key, cell) for key, cell in zip(_bins(column), label.cells, strict=True) if cell]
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
    return any(n >= FEWEST_ROWS and errors[name] <= LEFT_SHARE * n for name, n in blind.items())


def _bins(column: Column) -> list[object]:
    """For each row: its cell or, among many numbers, its range."""
    if len(column.values) <= BINS or not _holds_numbers(column):
        return list(column.cells)
    values = np.array(list(map(as_number, column.cells)), float)
    edges = np.nanquantile(values, np.linspace(0, 1, BINS + 1))
    return list(np.searchsorted(edges, values).tolist())


def _varies(column: Column) -> bool:
    empty = len(column.cells) - column.values.total()
    return len(column.cells) - max([empty, *column.values.values()]) >= FEWEST_ROWS


def _holds_numbers(column: Column) -> bool:
    return mostly(column.values, lambda cell: as_number(cell) is not None)


def _holds_categories(column: Column) -> bool:
    """Most rows have a value that recurs."""
    recurring = sum(rows for rows in column.values.values() if rows > 2)
    return not column.is_varied_prose and 2 * recurring > column.values.total()
