"""What each column of a table holds, from a sample of its rows."""

import math
from collections import Counter
from functools import cached_property

from transformerbench.data.formats.grid import ListCell
from transformerbench.data.header import LABEL_NAMES, TEXT_NAMES, name_parts
from transformerbench.data.label_lists import MOST_LABELS
from transformerbench.data.label_numbers import as_number
from transformerbench.data.labels import likely_kind
from transformerbench.data.reading import LabelKind, fold
from transformerbench.data.table import SourceTable
from transformerbench.data.values import is_number, trimmed, words_in

# A file may be sorted by label, so beyond its first rows it is thinned out and not truncated.
WHOLE_ROWS = 10_000
THINNED_TO = 47
SEEN_CHARACTERS = 400
PROSE_WORDS = 3
MOST_CLASSES = 300
NO_LABELS = {
    *("split", "set", "fold", "lang", "language", "source"),
    *("pred", "predicted", "prediction", "confidence", "conf", "prob", "probability"),
}
TARGET_NAMES = (*LABEL_NAMES, "tags", "tag", "emotions", "emotion", "score", "similarity")
ID_NAMES = {"id", "idx", "index", "uid", "guid", "uuid", "qid"}


class Column:
    def __init__(self, name: str, address: str) -> None:
        self.name = name
        self.address = address  # its name where that is unique, and else its position
        self.parts = name_parts(name)
        self.text_rank, self.label_rank = self._rank(TEXT_NAMES), self._rank(TARGET_NAMES)
        self.named_text, self.named_label = self.text_rank < math.inf, self.label_rank < math.inf
        self.surely_text = self.text_rank < len(TEXT_NAMES)
        self.derived = not NO_LABELS.isdisjoint(self.parts)
        self.values = Counter[str]()
        self.cells: list[str] = []  # by row
        self.items = set[str]()  # of the file's own lists, where one has several or none

    def add(self, cell: str) -> None:
        self.cells.append(text := trimmed(cell)[:SEEN_CHARACTERS])
        if text:
            self.values[text] += 1
        if isinstance(cell, ListCell) and len(cell.items) != 1:
            self.items.update(cell.items or [""])

    @cached_property
    def words(self) -> float:
        said = sum(words_in(v) * n for v, n in self.values.items() if not is_number(v))
        return said / max(self.values.total(), 1)

    @property
    def is_varied_prose(self) -> bool:
        return self.words >= PROSE_WORDS and 4 * len(self.values) > self.values.total()

    @cached_property
    def kind(self) -> LabelKind:
        return "multi" if 0 < len(self.items) <= MOST_LABELS else likely_kind(self.values)

    @property
    def named_id(self) -> bool:
        return not ID_NAMES.isdisjoint(part.strip("#0123456789") for part in self.parts)

    @property
    def is_id(self) -> bool:
        """Or else whole numbers that seldom recur, which are no label either."""
        if self.named_id and len(self.values) > MOST_CLASSES:
            return True
        if 2 * len(self.values) <= self.values.total():
            return False
        numbers = (number for number in map(as_number, self.values) if number is not None)
        return self.kind != "multi" and self.words <= 1 and all(n.is_integer() for n in numbers)

    def _rank(self, names: tuple[str, ...]) -> float:
        """Lower for a likelier name. `Review text` is less likely than `text`."""
        parts = self.parts
        ranks = [
            names.index(part) + (len(parts) > 1) * len(names) for part in parts if part in names
        ]
        return min(ranks, default=math.inf)


def survey(table: SourceTable) -> list[Column]:
    uses = Counter(map(fold, table.columns))
    columns = [
        Column(c, c if table.has_header and uses[fold(c)] == 1 else str(position))
        for position, c in enumerate(table.columns, 1)
    ]
    for count, row in enumerate(table):
        if count < WHOLE_ROWS or count % THINNED_TO == 0:
            for column, cell in zip(columns, row, strict=True):
                column.add(cell)
    return columns
