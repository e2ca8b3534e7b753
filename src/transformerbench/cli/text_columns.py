"""Finding the columns that a model was trained on in the table that it is to label."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from transformerbench.classify.saved import Columns
from transformerbench.data.examples import Text
from transformerbench.data.preparing import row_positions, text_maker
from transformerbench.data.proposing import propose
from transformerbench.data.reading import ReadOptions
from transformerbench.data.table import SourceTable
from transformerbench.errors import UserError, printable

UNNAMED = re.compile(r"column (\d+)")


def proposed_columns(path: Path, given: ReadOptions, name: str, pairs: bool) -> Columns:
    """For a model that says nothing of its columns, or a table that says nothing of its own."""
    if given.text or not (found := propose(path, given, name, lossless=True)).text:
        return Columns()
    assert found.text
    pair = found.text_pair if pairs else None
    said = f"The text is the column {found.text!r}" + (f", paired with {pair!r}" if pair else "")
    print(printable(f"{said}. --text names another."), file=sys.stderr)
    return Columns(text=[found.text], text_pair=pair)


def as_trained(given: ReadOptions, trained: Columns) -> ReadOptions:
    """A whole row's names are among the text's too, since they show where the header is."""
    named = [column for column in trained.whole_row if not UNNAMED.fullmatch(column)]
    bare_row = trained.whole_row and not (given.text or trained.header)  # names would enter it
    return replace(
        given,
        header=False if given.header is None and bare_row else given.header,
        text=given.text or trained.text or named or None,
        text_pair=given.text_pair or trained.text_pair,
        features=trained.features or None,
    )


def trained_text_maker(
    path: Path, table: SourceTable, given: ReadOptions, trained: Columns
) -> Callable[[list[str]], Text]:
    reading = replace(as_trained(given, trained), text=given.text or trained.text)
    if not given.text and len(trained.text or []) == 1:
        if len(table.columns) == 1:
            reading = replace(reading, text=table.columns)  # whatever it is called
        elif not table.has_header and replace(reading, label=None, group=None).names:
            reading = _by_content(path, table, given, trained) or reading
    for column in trained.features:
        try:
            table.position(column)
        except UserError as error:
            raise UserError(f"{error} The model needs that column, even if empty.") from None
    try:
        if reading.text or not trained.whole_row:
            return text_maker(table, reading, row_positions(table, reading))
        # The names are part of the text, so they are spelt as in training.
        return text_maker(table, reading, {_place(table, c): c for c in trained.whole_row})
    except UserError as error:
        if not (trained.text or trained.whole_row):
            raise
        columns = [*(trained.text or trained.whole_row), *filter(None, [trained.text_pair])]
        raise UserError(
            f"{error} The model was trained on {columns}, and --text names another column."
        ) from None


def _by_content(
    path: Path, table: SourceTable, given: ReadOptions, trained: Columns
) -> ReadOptions | None:
    """Without a header, the names that the model remembers lead nowhere."""
    headless = replace(given, header=False)
    found = proposed_columns(path, headless, table.name, pairs=bool(trained.text_pair))
    pair = given.text_pair or (found.text_pair and f"column {found.text_pair}")
    if not found.text or (trained.text_pair and not pair):
        return None
    return replace(
        given, text=[f"column {found.text[0]}"], text_pair=pair, features=trained.features
    )


def _place(table: SourceTable, column: str) -> int:
    """Only a column without a name goes by its position."""
    unnamed = UNNAMED.fullmatch(column) if column not in table.columns else None
    if unnamed and int(unnamed[1]) <= len(table.columns):
        return int(unnamed[1]) - 1
    return table.position(column)
