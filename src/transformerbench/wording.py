"""Numbers and lists as the report writes them."""

import math
from collections.abc import Iterable

MISSING = "–"
LISTED = 4
LONGEST_LABEL = 40


def figure(value: float | None) -> str:
    """Three significant digits."""
    if value is None or math.isnan(value):
        return MISSING
    rounded = float(f"{value:.3g}")
    if rounded == 0:
        return "0"
    if abs(rounded) < 1e-3:
        return f"{rounded:.2e}"
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def money(value: float | None) -> str:
    """As `figure`, but never with an exponent."""
    if not value or value >= 1e-3:
        return figure(value)
    return f"{value:.{1 - math.floor(math.log10(value))}f}"


def beside(value: float, spread: float | None) -> str:
    """To the digit at which `spread` has its third, so that 2015 and 2019 do not read alike."""
    decimals = max(0, 2 - math.floor(math.log10(spread))) if spread else 2
    return f"{value:,.{decimals}f}"


def interval(low: float | None, high: float | None) -> str:
    """To follow a figure."""
    return "" if low is None else f" ({figure(low)} to {figure(high)})"


def signed(value: float) -> str:
    return f"+{figure(value)}" if value > 0 else figure(value)


def percent(share: float | None) -> str:
    if share is None or math.isnan(share):
        return MISSING
    if 0 < share < 1e-5:
        return "<0.001%"
    # Only a perfect score may read as 100%.
    return ">99.9%" if 0.9995 <= share < 1 else f"{figure(100 * share)}%"


def duration(seconds: float | None) -> str:
    if seconds is None or math.isnan(seconds):
        return MISSING
    for unit, size, below in (("ms", 1e-3, 0.9995), ("s", 1, 120), ("min", 60, 7200)):
        if seconds < below:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds / 3600)} h"


def shortened(name: str, length: int = 60) -> str:
    """For the name of a kernel, which may run to a thousand characters."""
    name = (
        name.removeprefix("void ")
        .replace("at::native::", "")
        .replace("(anonymous namespace)::", "")
    )
    return name if len(name) <= length else f"{name[: length - 1]}…"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listing(items: Iterable[str]) -> str:
    """`a, b and c`, without repeats, and shortened when there are many."""
    unique = list(dict.fromkeys(items))
    if len(unique) > LISTED + 1:
        unique = [*unique[:LISTED], f"{len(unique) - LISTED} more"]
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))


def quoted(label: str) -> str:
    return f"“{label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + '…'}”"
