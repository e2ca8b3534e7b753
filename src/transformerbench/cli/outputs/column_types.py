"""One Arrow type for a column of JSON or of a workbook, where each value has its own.

Arrow's own inference sees one batch at a time, and would turn `true` among floats into 1.0.
"""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa

from transformerbench.cli.outputs.values import MOST_DIGITS, exact_number, spelt

PLAIN = {
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}
DECIMAL128_DIGITS = 38
EXACT_IN_FLOAT = 2**53


class ColumnType:
    """`add` every value, and then `fit` each to `arrow`. Values of mixed kinds become text."""

    def __init__(self) -> None:
        self._kinds: set[type] = set()
        self._least = self._most = 0  # of the integers
        self._whole_digits = self._scale = 0  # of the other numbers
        self._items: ColumnType | None = None
        self._fields: dict[str, ColumnType] = {}

    def add(self, value: Any) -> None:
        value = exact_number(value)
        if value is not None:
            self._kinds.add(type(value))
        match value:
            case int():
                self._least, self._most = min(self._least, value), max(self._most, value)
            case float() | Decimal():
                _, digits, exponent = Decimal(str(value)).as_tuple()
                exponent = exponent if isinstance(exponent, int) else 2 * MOST_DIGITS  # infinity
                self._whole_digits = max(self._whole_digits, len(digits) + exponent)
                self._scale = max(self._scale, -exponent)
            case list():
                self._items = self._items or ColumnType()
                for item in value:
                    self._items.add(item)
            case dict():
                for key, item in value.items():
                    self._fields.setdefault(key, ColumnType()).add(item)

    @cached_property
    def arrow(self) -> pa.DataType:
        kinds = {datetime} if self._kinds == {date, datetime} else self._kinds
        if not kinds:
            return pa.null()
        if kinds <= {int, float, Decimal}:
            return self._number_type()
        if kinds == {list} and self._items:
            return pa.list_(self._items.arrow)
        if kinds == {dict} and self._fields:  # Parquet has no struct without fields
            return pa.struct({spelt(key): field.arrow for key, field in self._fields.items()})
        return PLAIN.get(next(iter(kinds)), pa.string()) if len(kinds) == 1 else pa.string()

    def _number_type(self) -> pa.DataType:
        largest = max(self._most, -self._least)
        if self._kinds == {int} and self._least >= -(2**63) and self._most < 2**63:
            return pa.int64()
        if self._kinds == {int} and self._least >= 0 and self._most < 2**64:
            return pa.uint64()
        if Decimal not in self._kinds and largest <= EXACT_IN_FLOAT:
            return pa.float64()
        digits = max(self._whole_digits, len(str(largest))) + self._scale
        if digits <= DECIMAL128_DIGITS:
            return pa.decimal128(digits, self._scale)
        return pa.decimal256(digits, self._scale) if digits <= MOST_DIGITS else pa.string()

    def fit(self, value: Any) -> Any:
        if value is None:
            return None
        if pa.types.is_string(self.arrow):
            return spelt(value)
        value = exact_number(value)
        match value:
            case list() if self._items:
                return list(map(self._items.fit, value))
            case dict():
                return {spelt(key): self._fields[key].fit(item) for key, item in value.items()}
            case date() if datetime in self._kinds and not isinstance(value, datetime):
                return datetime.combine(value, time())
        return Decimal(str(value)) if pa.types.is_decimal(self.arrow) else value
