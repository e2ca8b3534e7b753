"""A numeric target, with the decimal marks, thousands and signs that people write."""

import math
import re
from collections.abc import Collection

from transformerbench.data.label_lists import as_key
from transformerbench.data.spellings import NO_LABEL, plain_width, visible
from transformerbench.errors import Message, UserError

CURRENCY = re.compile(r"[$€£¥₹₽₱₩]")
SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be over a thousand, or not
FORMS = {
    mark: re.compile(
        rf"[-+]?(?:\d*|\d{{1,3}}(?:{re.escape(other)}\d{{2,3}})*{re.escape(other)}\d{{3}})"
        rf"(?:{re.escape(mark)}\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
LARGEST = 1e30  # models compute in fp32


def _digits(cell: str) -> str:
    text = plain_width(visible(cell)).replace("\N{MINUS SIGN}", "-")
    return SPACED_THOUSANDS.sub("", CURRENCY.sub("", text).removesuffix("%").strip())


def _value(cell: str, decimal_mark: str) -> float | None:
    digits = _digits(cell)
    if not FORMS[decimal_mark].fullmatch(digits):
        return None
    try:
        value = float(digits.replace("," if decimal_mark == "." else ".", "").replace(",", "."))
    except ValueError:
        return None
    value = float(f"{value / 100:.15g}") if plain_width(visible(cell)).endswith("%") else value
    return value if math.isfinite(value) and abs(value) < LARGEST else None


def as_number(cell: str) -> float | None:
    """By itself, without the evidence of its column."""
    value = _value(cell, ".")
    return _value(cell, ",") if value is None else value


def read_numbers(cells: Collection[str]) -> tuple[dict[str, float | None], list[Message]]:
    """Each cell's value, and notes. The other cells show what the comma in `1,234` is."""
    readings = {cell: (_value(cell, "."), _value(cell, ",")) for cell in cells}
    missing = [cell for cell in cells if visible(cell).casefold() in (*NO_LABEL, "none")]
    if wrong := [c for c, both in readings.items() if both == (None, None) and c not in missing]:
        raise UserError(
            f"the label {wrong[0][:40]!r} is not a number. Mend it, or leave such rows out with "
            f"{as_key(wrong[:5])}."
        )
    if len(signs := sorted(set(CURRENCY.findall("".join(cells))))) > 1:
        raise UserError(f"its labels mix {' and '.join(signs)}. Convert them to one currency.")
    commas = any(point is None and comma is not None for point, comma in readings.values())
    points = any(comma is None and point is not None for point, comma in readings.values())
    values = {
        cell: comma if point is None or (commas and not points and comma is not None) else point
        for cell, (point, comma) in readings.items()
    }
    notes: list[Message] = []
    unclear = [cell for cell in cells if EITHER_WAY.fullmatch(_digits(cell))]
    if commas == points and (with_comma := [cell for cell in unclear if "," in cell]):
        notes.append(
            f"The label {with_comma[0]!r} is read as {values[with_comma[0]]:g}. If its comma marks "
            "the decimals, write a point instead."
        )
    if missing:
        notes.append(f"Rows with the label {' or '.join(map(repr, missing))} count as unlabelled.")
    return values, notes
