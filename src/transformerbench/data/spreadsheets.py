"""Keeping a cell of a CSV file from being run as a formula."""

import re

FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)*\Z)[-=+@\t\r]")  # a number such as -1 is none


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a text such as =1+1."""
    return f"'{cell}" if FORMULA.match(cell) else cell
