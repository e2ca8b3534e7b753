"""From a row's cells to what a model takes."""

from collections.abc import Sequence
from typing import NamedTuple

from transformerbench.data.examples import Text, with_cells
from transformerbench.data.values import composed, trimmed


class RowLayout(NamedTuple):
    """Positions in the row."""

    texts: list[int]
    whole_row: dict[int, str]  # without `texts`: each with the words that come before its cell
    pair: int | None
    features: list[int]

    def text(self, row: Sequence[str]) -> Text:
        if self.texts:
            first = " ".join(filter(None, [trimmed(row[i]) for i in self.texts]))
        else:
            named = self.whole_row.items()
            first = ", ".join([name + cell for i, name in named if (cell := trimmed(row[i]))])
        text: Text = composed(first)
        if self.pair is not None:
            text = composed(first), composed(trimmed(row[self.pair]))
        return with_cells(text, [trimmed(row[i]) for i in self.features]) if self.features else text
