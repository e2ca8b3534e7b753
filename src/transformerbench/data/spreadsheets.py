"""Keeping a cell of a CSV file from being run as a formula."""

import re

# Such as -1, +1,234.5, -1 000, -.5, -1e-07, -5% or -$5.
DIGITS = r"([0-9]+([.,][0-9]+|[ \u00a0\u202f'][0-9]{3})*\.?|[.,][0-9]+)"
NUMBER = rf"[-+][$€£]?{DIGITS}([eE][-+]?[0-9]+)?[ \u00a0\u202f]?[%$€£]? *"
FORMULA = re.compile(rf"(?!({NUMBER}|-)\Z)[-=+@\t\r]")


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a text such as =1+1."""
    return f"'{cell}" if FORMULA.match(cell) else cell
