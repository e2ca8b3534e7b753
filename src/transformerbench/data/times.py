"""Dates and times as tables spell them, and the order that they put the rows in."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from transformerbench.data.values import is_missing
from transformerbench.errors import UserError

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DAY_AND_MONTH = re.compile(r"([0-3]?\d)([-/.])([0-3]?\d)\2(?:(?:19|20)\d\d|\d\d)(?!\d)")
DATE = re.compile(
    rf"(?:(?:19|20)\d\d([-/.])[01]?\d(?:\1[0-3]?\d)?|[0-3]?\d([-/.])[0-3]?\d\2(?:\d\d){{1,2}}"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[- ]{MONTH}|{MONTH}(?: \d\d?)?)[-, ]+\d\d(?:\d\d)?)"
    r"(?:[T ,:]+\d[-+\d:., ]*(?:[a-z]{1,4}[-+\d: ]*){0,2})?",
    re.IGNORECASE,
)
COUNT = re.compile(r"\d+(\.\d+)?")  # a year, or the seconds since some day


def is_date(cell: str) -> bool:
    return bool(DATE.fullmatch(cell)) and not COUNT.fullmatch(cell)


def time_ranks(cells: Sequence[str]) -> list[int]:
    """From 1 for the earliest. A row without a time gets 0, so it is trained on and not scored."""
    distinct = sorted(cell for cell in set(cells) if not is_missing(cell))
    if all(map(COUNT.fullmatch, distinct)):
        ranks = _ranks(list(map(float, distinct)))
    else:
        ranks, *others = (_ranks(_moments(distinct, first)) for first in _day_is_first(distinct))
        if others and others[0] != ranks:
            doubtful = next(filter(DAY_AND_MONTH.match, distinct))
            raise UserError(
                f"its dates, such as {doubtful!r}, could have the day or the month first. Write "
                "them as in 2024-03-31."
            )
    rank_of = dict(zip(distinct, ranks, strict=True))
    return [rank_of.get(cell, 0) for cell in cells]


def _ranks(values: Sequence[float]) -> list[int]:
    return list((np.unique(values, return_inverse=True)[1] + 1).tolist())


def _day_is_first(cells: Collection[str]) -> list[bool]:
    """The readings that suit all cells."""
    found = list(filter(None, map(DAY_AND_MONTH.match, cells)))
    days = [next((each.string for each in found if int(each[at]) > 12), None) for at in (1, 3)]
    if all(days):
        raise UserError(f"{days[0]!r} has the day first, and {days[1]!r} the month.")
    if days[1] or not found:
        return [False]
    return [True] if days[0] or all(each[2] == "." for each in found) else [False, True]


def _moments(cells: list[str], day_first: bool) -> list[int]:
    import pandas as pd  # planning need not wait for it

    if odd := next((cell for cell in cells if not is_date(cell)), None):
        raise UserError(f"{odd[:60]!r} is no date. Write it as in 2024-03-31, or leave it empty.")
    if day_first:  # pandas' own option would also swap the two in 2024-03-04
        cells = [_month_first(cell) for cell in cells]
    moments = pd.to_datetime(cells, format="mixed", utc=True, errors="coerce")
    if moments.hasnans:
        odd = cells[moments.isna().argmax()]
        raise UserError(f"{odd[:60]!r} is no date. Write it as in 2024-03-31, or leave it empty.")
    return list(moments.astype("int64"))


def _month_first(cell: str) -> str:
    if not (found := DAY_AND_MONTH.match(cell)):
        return cell
    return f"{found[3]}/{found[1]}/{cell[found.end(3) + 1 :]}"
