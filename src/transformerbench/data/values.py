"""What a cell looks like. This only guides guesses about rows; every cell stays text."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from itertools import filterfalse, islice

NUMBER = re.compile(r"[-+$€£]?\.?\d[-\d.,:/ \u00a0]*(?:[eE][-+]?\d+|%)?")  # or a date
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}

# Fixed-width exports pad with NUL, DOS ends a file with 0x1A, and joined files keep their marks.
PADDING = string.whitespace + "\0\x1a\ufeff"
MOSTLY, SEEN_VALUES = 0.9, 200


def trimmed(cell: str) -> str:
    return cell.strip(PADDING).strip()


def composed(text: str) -> str:
    """macOS may store an accent apart from its letter. It is the same text, but other tokens."""
    return unicodedata.normalize("NFC", text)


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def holds_numbers(column: list[str]) -> bool:
    present = [cell for cell in column if not is_missing(cell)]
    numbers = sum(map(is_number, present))
    return 2 * numbers > len(present) and numbers >= 0.8 * len(present) - 1  # one may be a unit


def as_float(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".")) if is_number(cell) else None
    except ValueError:
        return None


def words_in(cell: str) -> float:
    """Roughly, and also in scripts that put no space between words."""
    return max(len(cell.split()), sum(character >= "\u2e80" for character in cell) / 2)


def mostly(values: Iterable[str], holds: Callable[[str], bool]) -> bool:
    """By the first of a column's distinct values that are not missing."""
    some = list(islice(filterfalse(is_missing, values), SEEN_VALUES))
    return sum(map(holds, some)) >= MOSTLY * len(some) > 0
