"""From one column's cells to numbers. Saved models depend on how each kind is encoded."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Literal, Self
from zlib import crc32

import numpy as np
from pydantic import BaseModel

from transformerbench.data.label_numbers import as_number, decimal_marks
from transformerbench.data.times import day_orders, is_date, is_timeless, moments
from transformerbench.data.values import composed, is_missing, mostly
from transformerbench.errors import UserError
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Floats

FEWEST_ROWS = 3  # of a category that is learned
MOST_CODES = 30  # a column with so few numbers may hold codes, so each is a category too
QUANTILES = np.linspace(0.01, 0.99, 9)  # between which a number's effect is a straight line
HOURS = tuple(range(0, 25, 3))


class Encoding(BaseModel):
    kind: Literal["category", "number", "date"] = "category"
    categories: list[int] = []  # as hashes, so that a model holds no cell
    knots: list[float] = []
    decimal_marks: str = ".,"
    day_first: bool | None = None  # `None` if the dates leave it open, and so the weekday too
    is_strict: bool = False  # it could read every training cell that was not empty

    @classmethod
    def of(cls, cells: Sequence[str], most_categories: int) -> Self:
        given, self = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)], cls()
        if mostly(given, lambda cell: as_number(cell) is not None):
            self = cls(kind="number", decimal_marks=decimal_marks(given))
        elif mostly(given, is_date):
            orders = day_orders(given)
            self = cls(kind="date", day_first=None if orders[1:] else orders[0], knots=[*HOURS])
        values = self._values(cells)
        self.is_strict = self.kind != "category" and not self._unread(cells, values)
        if self.kind == "number":
            knots = np.nanquantile(values, QUANTILES)
            digits = 2 - int(np.log10(np.ptp(knots) or 1))  # so that none is one row's own value
            self.knots = np.unique(knots.round(digits)).tolist()
            if len(np.unique(values)) > MOST_CODES:
                values = np.where(np.isnan(values), values, np.inf)  # only "missing" is learned
        common = Counter(self._hashes(cells, values)).most_common(most_categories)
        self.categories = sorted(
            key for key, rows in common if rows >= FEWEST_ROWS and key != _hash("inf")
        )
        return self

    def __call__(self, cells: Sequence[str], name: str | None = None) -> Array:
        """An unseen category has no column. With a `name`, a cell of another kind is an error."""
        values = self._values(cells)
        if name and self.is_strict and (unread := self._unread(cells, values)):
            raise UserError(
                f"The column {name!r} holds {unread[:60]!r}, but the model takes a {self.kind} "
                "there. Mend that cell, or leave it empty."
            )
        level = values % 24 if self.kind == "date" else values
        ramps = (level[:, None] - self.knots[:-1]) / np.diff(self.knots)
        known = np.equal.outer(self._hashes(cells, values), self.categories)
        return np.hstack([known, np.nan_to_num(ramps.clip(0, 1), nan=0.5)], dtype=np.float32)

    def _values(self, cells: Sequence[str]) -> Floats:
        """Each cell's number or its hours since a Monday began, and else NaN."""
        distinct, found = list(set(cells)), dict[str, float | None]()
        if self.kind == "number":
            found = {cell: as_number(cell, self.decimal_marks) for cell in distinct}
        elif self.kind == "date":
            dates = list(filter(is_date, distinct))
            times = moments(dates, bool(self.day_first))
            days = 0 if self.day_first is None else times.day_of_week
            found = dict(zip(dates, 24 * days + times.hour + times.minute / 60, strict=True))
        return np.array([found.get(cell) for cell in cells], float)

    def _hashes(self, cells: Sequence[str], values: Floats) -> list[int]:
        if self.kind == "category":
            return [
                _hash("" if is_missing(c) else " ".join(composed(c).casefold().split()))
                for c in cells
            ]
        return [_hash(repr(v)) for v in (values // 24 if self.kind == "date" else values).tolist()]

    @staticmethod
    def _unread(cells: Sequence[str], values: Floats) -> str | None:
        lacking = compress(cells, np.isnan(values))
        return next((cell for cell in lacking if not is_timeless(cell)), None)


def _hash(text: str) -> int:
    return crc32(text.encode())
