"""Dates and times as tables spell them, and the order that they put the rows in."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from transformerbench.data.values import is_missing
from transformerbench.errors import UserError

LONGEST = 60  # characters
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = f"(?:{'|'.join(MONTHS)})[a-z]{{0,6}}"
DAY_AND_MONTH = re.compile(r"([0-3]?\d)([-/.])([0-3]?\d)\2(?:(?:19|20)\d\d|\d\d)(?!\d)")
DATE = re.compile(
    rf"(?:(?:19|20)\d\d([-/.])[01]?\d(?:\1[0-3]?\d)?|[0-3]?\d([-/.])[0-3]?\d\2(?:\d\d){{1,2}}"
    rf"|(?:[a-z]{{3,9}},? )?(?:\d\d?[- ]{MONTH}|{MONTH}(?: \d\d?)?)[-, ]+\d\d(?:\d\d)?)"
    r"(?:[T ,:]+\d[-+\d:., ]*(?:[a-z]{1,4}[-+\d: ]*){0,2})?",
    re.IGNORECASE,
)
# Spellings that pandas would misread or refuse, each with a plainer one.
PLAINER = {
    r"(?<=\d)(st|nd|rd|th)\b| at(?= \d)| \(\w+\)$": "",
    r"(?<=[\dm]) (?!UTC|GMT)(?-i:[A-Z]{1,4}T)\b": "",  # a zone's name, which may stand for several
    rf"^({MONTH})\.": r"\1",
    rf"^({MONTH})[- ](\d\d)$": r"1 \1 20\2",  # Excel's month and year
    rf"^(\d\d?)/({MONTH})/": r"\1-\2-",
    r"^(\d\d?)/(\d{4})$": r"\2-\1",
    r"^(\d{4})年(\d\d?)月(\d\d?)日": r"\1-\2-\3",
}
YEAR_MAY_LEAD = re.compile(r"\d\d-(0\d|1[0-2])-([0-2]\d|3[01])(?!\d)")
NO_TIMES = ("0000-00-00", "NaT")
COUNT = re.compile(r"\d+(\.\d+)?")  # a year, or the seconds since some day


def is_date(cell: str) -> bool:
    if len(cell) > LONGEST or COUNT.fullmatch(cell):
        return False
    return bool(DATE.fullmatch(cell) or DATE.fullmatch(_plain(cell)))


def is_timeless(cell: str) -> bool:
    return is_missing(cell) or cell.startswith(NO_TIMES)


def _plain(cell: str) -> str:
    for spelling, plainer in PLAINER.items():
        cell = re.sub(spelling, plainer, cell, flags=re.IGNORECASE)
    return cell


def time_ranks(cells: Sequence[str]) -> list[int]:
    """From 1 for the earliest. A row without a time gets 0, so it is trained on and not scored."""
    distinct = sorted(cell for cell in set(cells) if not is_timeless(cell))
    if all(map(COUNT.fullmatch, distinct)):
        ranks = _ranks(list(map(float, distinct)))
    else:
        ranks, *others = (_ranks(_instants(distinct, first)) for first in day_orders(distinct))
        if all(map(YEAR_MAY_LEAD.match, distinct)):
            others.append(list(range(1, len(distinct) + 1)))  # so spelt, they sort by time
        if any(other != ranks for other in others):
            doubtful = next(filter(DAY_AND_MONTH.match, distinct))
            raise UserError(
                f"its dates, such as {doubtful!r}, could have the day, the month or the year "
                "first. Write them as in 2024-03-31."
            )
    rank_of = dict(zip(distinct, ranks, strict=True))
    return [rank_of.get(cell, 0) for cell in cells]


def _ranks(values: Sequence[float]) -> list[int]:
    return list((np.unique(values, return_inverse=True)[1] + 1).tolist())


def day_orders(cells: Collection[str]) -> list[bool]:
    """For each reading that suits all cells, whether the day comes first."""
    found = list(filter(None, map(DAY_AND_MONTH.match, cells)))
    shown = {shows_day_first(each.string): each.string for each in reversed(found)}
    days = [shown.get(day_first) for day_first in (True, False)]
    if all(days):
        raise UserError(f"{days[0]!r} has the day first, and {days[1]!r} the month.")
    if days[1] or not found:
        return [False]
    return [True] if days[0] or all(each[2] == "." for each in found) else [False, True]


def moments(dates: list[str]) -> Any:
    """As pandas' `DatetimeIndex`. A time with an offset becomes UTC."""
    import pandas as pd  # planning need not wait for it

    return pd.to_datetime(list(map(_plain, dates)), format="mixed", utc=True, errors="coerce")


def _instants(cells: list[str], day_first: bool) -> list[int]:
    if not (odd := next((cell for cell in cells if not is_date(cell)), None)):
        # pandas' own option for the order would also swap the two in 2024-03-04.
        found = moments([with_month_name(cell, day_first) for cell in cells])
        if not found.hasnans:
            return list(found.astype("int64"))
        odd = cells[found.isna().argmax()]
    raise UserError(f"{odd[:60]!r} is no date. Write it as in 2024-03-31, or leave it empty.")


def shows_day_first(cell: str) -> bool | None:
    """`None` unless the date can only be read one way, as 25/03/2024 can."""
    if not (found := DAY_AND_MONTH.match(cell)):
        return None
    first, second = (int(found[at]) > 12 for at in (1, 3))
    return first if first != second else None


def with_month_name(cell: str, day_first: bool) -> str:
    """`day_first` holds for a date that does not show its own order."""
    if not (found := DAY_AND_MONTH.match(cell)):
        return cell
    day_first = day_first if (shown := shows_day_first(cell)) is None else shown
    day, month = (found[1], int(found[3])) if day_first else (found[3], int(found[1]))
    if not 1 <= month <= len(MONTHS):
        return cell
    return f"{day} {MONTHS[month - 1]} {cell[found.end(3) + 1 :]}"
