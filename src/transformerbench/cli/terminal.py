"""Printing facts and tables for a terminal."""

import textwrap
from collections.abc import Sequence

from transformerbench.errors import printable

WIDTH = 100
TITLE_WIDTH = 11


def show_fact(title: str, *texts: str) -> None:
    """Each text is a paragraph of its own."""
    for text in texts:
        lines = textwrap.wrap(
            _one_line(text), WIDTH - TITLE_WIDTH, break_on_hyphens=False, break_long_words=False
        )
        print(title.ljust(TITLE_WIDTH) + ("\n" + " " * TITLE_WIDTH).join(lines))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is text, which is truncated to fit. The others are right-aligned."""
    if not rows:
        return
    lines = [[_one_line(cell) for cell in row] for row in [header, *rows]]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    first = min(first, WIDTH - sum(widths) - 2 * len(widths))
    print()
    for name, *cells in lines:
        name = name.ljust(first) if len(name) <= first else f"{name[: first - 1]}…"
        print("  ".join([name, *map(str.rjust, cells, widths)]).rstrip())


def _one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n")
