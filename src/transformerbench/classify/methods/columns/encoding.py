"""From one column's cells to numbers. Saved models depend on how each kind is encoded."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress, filterfalse
from typing import Literal, Self
from zlib import crc32

import numpy as np
from pydantic import BaseModel

from transformerbench.data.label_numbers import LARGEST, as_number, decimal_marks
from transformerbench.data.times import (
    DAY_AND_MONTH,
    day_orders,
    is_date,
    is_timeless,
    moments,
    with_month_name,
)
from transformerbench.data.values import composed, is_missing, mostly
from transformerbench.errors import UserError
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Floats

FEWEST_ROWS = 3  # of a category that is learned
MOST_CODES = 30  # a column with so few numbers may hold codes, so each is a category too
QUANTILES = np.linspace(0.01, 0.99, 9)  # between which a number's effect is a straight line
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
HOURS = tuple(range(0, 25, 3))


class Encoding(BaseModel):
    kind: Literal["category", "number", "date"] = "category"
    categories: list[int] = []  # as hashes, so that a model holds no cell
    knots: list[float] = []
    # These two hold for later cells that do not show how they are written.
    decimal_marks: str = ".,"
    day_first: dict[str, bool] = {}  # by the mark between day and month
    has_weekday: bool = False  # not if the training cells left the order of day and month open
    is_strict: bool = False  # it could read every training cell that was not empty

    @classmethod
    def of(cls, cells: Sequence[str], most_categories: int) -> Self:
        given, self = [_plain(c) for c in dict.fromkeys(cells) if not is_missing(c)], cls()
        if mostly(given, lambda cell: as_number(cell) is not None):
            self = cls(kind="number", decimal_marks=decimal_marks(given))
        elif mostly(given, is_date):
            orders = _shown_orders(given)
            self = cls(kind="date", knots=[*HOURS], has_weekday=len(orders) < 2)
            if len(orders) == 1:
                marks = {found[2] for found in map(DAY_AND_MONTH.match, given) if found}
                self.day_first = dict.fromkeys(sorted(marks), orders[0])
        values = self._values(cells)
        self.is_strict = self.kind != "category" and not self._unread(cells, values)
        keys = self._hashes(cells, values)
        if self.kind == "number":
            self.knots = _knots(values)
            if len(np.unique(values)) > MOST_CODES:
                keys = list(compress(keys, np.isnan(values)))
        common = Counter(keys).most_common(most_categories)
        self.categories = sorted(key for key, rows in common if rows >= FEWEST_ROWS)
        return self

    def __call__(self, cells: Sequence[str], name: str | None = None) -> Array:
        """An unseen category has no column. With a `name`, a cell of another kind is an error."""
        values = self._values(cells, name)
        if name and self.is_strict and (unread := self._unread(cells, values)):
            raise UserError(
                f"The column {name!r} holds {unread[:60]!r}, but the model takes a {self.kind} "
                "there. Mend that cell, or leave it empty."
            )
        level = values % 24 if self.kind == "date" else values
        ramps = (level[:, None] - self.knots[:-1]) / np.diff(self.knots)
        known = np.equal.outer(self._hashes(cells, values), self.categories)
        return np.hstack([known, np.nan_to_num(ramps.clip(0, 1), nan=0.5)], dtype=np.float32)

    def _values(self, cells: Sequence[str], name: str | None = None) -> Floats:
        """Each cell's number or its hours since a Monday began, and else NaN.

        No cell depends on the others, which may be other callers' rows in a batch.
        """
        distinct = list(dict.fromkeys(cells))
        if self.kind == "date":
            dates = list(filter(is_date, distinct))
            times = moments([self._in_order(date, name) for date in dates])
            hours = 24 * times.day_of_week * self.has_weekday + times.hour + times.minute / 60
            found = dict(zip(dates, hours, strict=True))
        else:
            found = {cell: as_number(_plain(cell), self.decimal_marks) for cell in distinct}
        return np.array([found.get(cell) for cell in cells], float)

    def _in_order(self, date: str, name: str | None) -> str:
        """The training cells' order holds only for dates that are spelt as they were."""
        if not (found := DAY_AND_MONTH.match(date)):
            return date
        orders = _shown_orders([date])
        if name and self.has_weekday and orders[1:] and found[2] not in self.day_first:
            raise UserError(
                f"The dates of {name!r}, such as {date!r}, could have the day or the month first. "
                "Write them as in 2024-03-31."
            )
        return with_month_name(date, self.day_first.get(found[2], orders[0]))

    def _hashes(self, cells: Sequence[str], values: Floats) -> list[int]:
        levels = (values // 24 if self.kind == "date" else values).tolist()
        pairs = zip(cells, levels, strict=True)
        keys = (_plain(cell) if math.isnan(level) else repr(level) for cell, level in pairs)
        return [crc32(key.encode()) for key in keys]

    @staticmethod
    def _unread(cells: Sequence[str], values: Floats) -> str | None:
        return next(filterfalse(is_timeless, compress(cells, np.isnan(values))), None)


def _plain(cell: str) -> str:
    folded = "" if is_missing(cell) else " ".join(composed(cell).casefold().split())
    return TRUTHS.get(folded, folded)


def _shown_orders(dates: list[str]) -> list[bool]:
    """Whether the day comes first: none for dates that start with the year, both if it is open."""
    try:
        return day_orders(dates) if any(map(DAY_AND_MONTH.match, dates)) else []
    except UserError:  # they are mixed
        return [False, True]


def _knots(values: Floats) -> list[float]:
    """Rounded to a tenth of the gap to their neighbour, so that they tell little of any one row."""
    knots = np.unique(np.nanquantile(values, QUANTILES))
    gaps = np.minimum(np.diff(knots, prepend=-np.inf), np.diff(knots, append=np.inf))
    digits = 1 - np.floor(np.log10(gaps.clip(max=LARGEST))).astype(int)
    return sorted(set(map(round, knots.tolist(), digits.tolist())))
