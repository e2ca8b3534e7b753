"""What a caller gives a `Runner`: texts, pairs, or rows of a table."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from transformerbench.data.examples import PAIRS_NEEDED, Text, WithCells
from transformerbench.data.label_numbers import unambiguous_number
from transformerbench.data.reading import fold
from transformerbench.data.row_layout import RowLayout
from transformerbench.data.values import trimmed
from transformerbench.errors import UserError, suggest

POSITION = re.compile(r"(?:column )?([1-9]\d*)")
SURROGATE = re.compile("[\ud800-\udfff]")


class RowReader:
    """Makes a mapping from columns to values into what the model was trained on."""

    def __init__(
        self,
        text: Sequence[str],
        text_pair: str | None,
        whole_row: Sequence[str],
        features: Sequence[str],
        header: bool,
    ) -> None:
        pair = [text_pair] if text_pair else []
        self.features, self.columns = (
            features,
            list(dict.fromkeys([*text, *whole_row, *pair, *features])),
        )
        at = self.columns.index
        self._layout = RowLayout(
            list(map(at, text)),
            {at(name): f"{name}: " * header for name in whole_row},
            at(text_pair) if text_pair else None,
            list(map(at, features)),
        )

    def __call__(self, row: Mapping[Any, Any], index: int) -> Text:
        keys = [c if c in row else _key(row, c, index) for c in self.columns]
        cells = [_cell(row[key]) for key in keys]
        for at in self._layout.features:  # a float's point must not pass for a mark of thousands
            if not isinstance(row[keys[at]], str):
                cells[at] = unambiguous_number(cells[at], ".")
        return self._layout.text(cells)


def _key(row: Mapping[Any, Any], column: str, index: int) -> Any:
    """As in a table, a column is found whatever its case and spacing, or by its place from 1."""
    if (place := POSITION.fullmatch(column)) and int(place[1]) <= len(row):
        return list(row)[int(place[1]) - 1]
    found = [key for key in row if fold(str(key)) == fold(column)]
    if len(found) != 1:
        hint = suggest(column, list(map(str, row)))
        raise UserError(f"texts[{index}] has no column {column!r}, which the model takes. {hint}")
    return found[0]


def _cell(value: object) -> str:
    """As a file would hold it. A data frame turns whole numbers beside a gap into floats."""
    if isinstance(value, str):
        return value
    text = "" if value is None else str(value)
    return "" if text in ("nan", "NaT", "<NA>") else text.removesuffix(".0")


def checked_texts(
    texts: Iterable[Any], reader: RowReader | None, needs_pairs: bool, needs_words: bool
) -> Iterator[Text]:
    needs_cells = bool(reader and reader.features)
    for index, given in enumerate(texts):
        # The usual case is kept quick, since a GPU needs only microseconds for a short text.
        usual = type(given) is str and given.isascii() and not (needs_pairs or needs_cells)
        if usual and (not needs_words or trimmed(given)):
            yield given
            continue
        if reader and isinstance(given, Mapping):
            given = reader(given, index)
        listed = isinstance(given, tuple | list) or (isinstance(given, np.ndarray) and given.ndim)
        parts = tuple(given) if listed and len(given) == 2 else (given,)
        if not all(isinstance(part, str) and not SURROGATE.search(part) for part in parts):
            raise UserError(
                f"texts[{index}] is {given!r:.200}, which is not text or a pair of texts."
            )
        if reader and needs_cells and not isinstance(parts[0], WithCells):
            raise UserError(
                f"texts[{index}] is only text, but this model takes the columns {reader.columns}. "
                "Give a data frame, or a mapping for each row."
            )
        if needs_pairs and len(parts) == 1:
            raise UserError(f"texts[{index}] is one text. {PAIRS_NEEDED}")
        if needs_words and not all(map(trimmed, parts)):
            raise UserError(f"texts[{index}] is empty, so there is nothing to predict from.")
        yield parts if len(parts) == 2 else parts[0]
