"""A numeric target, with the decimal marks, thousands and signs that people write."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from babel import Locale
from babel.numbers import parse_decimal

from transformerbench.data.spellings import NO_LABEL, as_key, plain_width, visible
from transformerbench.errors import Message, UserError

CURRENCY = re.compile(r"[$€£¥₹₽₱₩]")
SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be over a thousand, or not
NUMERALS = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d{1,4})?")  # Babel would also take 1_2 and NaN
LOCALES = {".": [Locale("en"), Locale("en", "IN")], ",": [Locale("de")]}  # by decimal mark
LARGEST = 1e30  # models compute in fp32


def _digits(cell: str) -> str:
    text = plain_width(visible(cell)).replace("\N{MINUS SIGN}", "-")
    return SPACED_THOUSANDS.sub("", CURRENCY.sub("", text).removesuffix("%").strip())


def as_number(cell: str, decimal_marks: str = ".,") -> float | None:
    """With the first of these decimal marks that makes it a number."""
    if not NUMERALS.fullmatch(digits := _digits(cell)):
        return None
    for locale in (locale for mark in decimal_marks for locale in LOCALES[mark]):
        with suppress(ValueError, ArithmeticError):
            value = float(parse_decimal(digits.removeprefix("+"), locale, strict=True))
            value = float(f"{value / 100:.15g}") if "%" in plain_width(cell) else value
            return value if abs(value) < LARGEST else None
    return None


def _shown_marks(cells: Collection[str]) -> tuple[bool, bool]:
    """Whether any cell shows the comma to be the decimal mark, and whether any the point."""
    commas, points = (
        any(as_number(cell, other) is None and as_number(cell, mark) is not None for cell in cells)
        for mark, other in (",.", ".,")
    )
    return commas, points


def decimal_marks(cells: Collection[str], usual: str = ".,") -> str:
    """For `as_number`. The other cells show what the comma in `1,234` is."""
    commas, points = _shown_marks([cell for cell in cells if "," in cell or "." in cell])
    return usual if commas == points else ",." if commas else ".,"


def unambiguous_number(cell: str, decimal_mark: str) -> str:
    """`1,234` as `1,2340` or as `1234`."""
    if not EITHER_WAY.fullmatch(_digits(cell)):
        return cell
    plain = r"\1\g<2>0" if decimal_mark in plain_width(cell) else r"\2"
    return re.sub(r"([.,])(\d{3})", plain, plain_width(cell))


def read_numbers(cells: Collection[str]) -> tuple[dict[str, float | None], list[Message]]:
    """Each cell's value, and notes."""
    marks = decimal_marks(cells)
    values = {cell: as_number(cell, marks) for cell in cells}
    missing = [cell for cell in cells if visible(cell).casefold() in (*NO_LABEL, "none")]
    if wrong := [cell for cell, value in values.items() if value is None and cell not in missing]:
        raise UserError(
            f"the label {wrong[0][:40]!r} is not a number. Mend it, or leave such rows out with "
            f"{as_key(wrong[:5])}."
        )
    if len(signs := sorted(set(CURRENCY.findall("".join(cells))))) > 1:
        raise UserError(f"its labels mix {' and '.join(signs)}. Convert them to one currency.")
    notes = list(_doubts({c: v for c, v in values.items() if v is not None}, *_shown_marks(cells)))
    if missing:
        message = f"Rows with the label {' or '.join(map(repr, missing))} count as unlabelled."
        notes.append(message)
    return values, notes


def _doubts(values: Mapping[str, float], commas: bool, points: bool) -> Iterator[Message]:
    """`commas` and `points` are whether any cell shows that mark to be the decimal one."""
    unclear = [cell for cell in values if EITHER_WAY.fullmatch(_digits(cell))]
    whole = [abs(value) for cell, value in values.items() if _digits(cell).lstrip("+-").isdecimal()]
    is_large = max(whole, default=0) >= 100 or CURRENCY.search("".join(unclear))
    for cell in unclear:
        # Decimal points are the usual reading, so only a sign of large amounts puts one in doubt.
        in_doubt = commas == points if "," in cell else not points and (commas or is_large)
        if in_doubt:
            yield (
                f"The label {cell!r} is read as {values[cell]:g}. If that is wrong, write the "
                "numbers with a decimal point and without a mark for thousands."
            )
            break
    percentages = [cell for cell in values if plain_width(visible(cell)).endswith("%")]
    bare = [
        cell for cell, value in values.items() if abs(value) > 1 and "%" not in plain_width(cell)
    ]
    if percentages and bare:
        yield (
            f"The label {percentages[0]!r} is read as {values[percentages[0]]:g}, but {bare[0]!r} "
            f"as {values[bare[0]]:g}. Write all with a percent sign, or none."
        )
