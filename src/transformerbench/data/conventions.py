"""What a table shows of how its cells are written, for the cells that could be read two ways.

`1,234` and `03/04/2024` are rewritten so that each has one reading, whatever rows it is among.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from transformerbench.data.examples import Text, cells_of, chunked, with_cells
from transformerbench.data.label_numbers import decimal_marks, unambiguous_number
from transformerbench.data.times import shows_day_first, with_month_name

CHUNK_CHARACTERS = 50_000
MARKED = re.compile(r"\d[-/.,]\d")

Rewrite = Callable[[str], str]


class Conventions:
    def __init__(self, rows: Iterable[Sequence[str]]) -> None:
        """Each row has the cells of the `features`. It reads on until every column has shown."""
        self._rewrites: dict[int, Rewrite] = {}  # by a column's place
        for chunk in chunked(rows, tuple, CHUNK_CHARACTERS):
            for place, cells in enumerate(zip(*chunk, strict=True)):
                if place not in self._rewrites and (found := _shown_by(set(cells))):
                    self._rewrites[place] = found
            if len(self._rewrites) == len(chunk[0]):
                break

    def __call__(self, text: Text) -> Text:
        if not self._rewrites:
            return text
        cells = enumerate(cells_of(text))
        return with_cells(text, [self._rewrites.get(place, str)(cell) for place, cell in cells])


def _shown_by(cells: Collection[str]) -> Rewrite | None:
    cells = list(filter(MARKED.search, cells))
    if len(orders := set(map(shows_day_first, cells)) - {None}) == 1:
        return partial(_unambiguous_date, day_first=True in orders)
    marks = decimal_marks(cells, "")
    return partial(unambiguous_number, decimal_mark=marks[0]) if marks else None


def _unambiguous_date(cell: str, day_first: bool) -> str:
    """The other dates stay, since a model learns from them how later ones are written."""
    return with_month_name(cell, day_first) if shows_day_first(cell) is None else cell
