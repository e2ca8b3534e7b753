"""Which columns are likely to be the text and the label."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from transformerbench.data.classes import label_trouble
from transformerbench.data.header import LABEL_NAMES, TEXT_NAMES, name_parts
from transformerbench.data.labels import label_identity
from transformerbench.data.reading import ReadOptions, fold
from transformerbench.data.table import open_table
from transformerbench.data.values import is_number, trimmed, words_in

# A file may be sorted by label, so beyond its first rows it is thinned out and not truncated.
WHOLE_ROWS = 10_000
THINNED_TO = 47
SEEN_CHARACTERS = 200
PROSE_WORDS = 3
MOST_CLASSES = 300
NO_LABELS = {
    "split",
    "set",
    "fold",
    "lang",
    "language",
    "source",
    "pred",
    "predicted",
    "prediction",
}


@dataclass(frozen=True)
class Proposal:
    text: str | None  # `None` for the whole row
    label: str | None
    other_labels: list[str]
    passed_over: list[str]  # columns that are named like a label, but hold no classes


@dataclass(eq=False)
class _Column:
    name: str
    address: str  # its name where that is unique, and else its position
    values: Counter[str] = field(default_factory=Counter)

    def words(self) -> float:
        said = sum(words_in(v) * n for v, n in self.values.items() if not is_number(v))
        return said / max(self.values.total(), 1)

    def rank(self, names: tuple[str, ...]) -> float:
        """Lower for a likelier name. `Review text` is less likely than `text`."""
        parts = name_parts(self.name)
        ranks = [
            names.index(part) + (len(parts) > 1) * len(names) for part in parts if part in names
        ]
        return min(ranks, default=math.inf)


def propose(path: Path, reading: ReadOptions, name: str | None = None) -> Proposal:
    """A column that `reading` names is kept in its role."""
    with open_table(path, reading, name) as table:
        uses = Counter(map(fold, table.columns))
        columns = [
            _Column(c, c if table.has_header and uses[fold(c)] == 1 else str(position))
            for position, c in enumerate(table.columns, 1)
        ]
        taken, rows = set(map(table.position, reading.columns)), 0
        for count, row in enumerate(table):
            if count < WHOLE_ROWS or count % THINNED_TO == 0:
                rows += 1
                for column, cell in zip(columns, map(trimmed, row), strict=True):
                    if cell:
                        column.values[cell[:SEEN_CHARACTERS]] += 1
    free = [c for i, c in enumerate(columns) if i not in taken and c.values]
    dense = [c for c in free if 2 * c.values.total() >= rows]
    texts = [c for c in free if c in dense or c.rank(TEXT_NAMES) < math.inf]
    text = None if reading.text else _text(texts, len(dense) + len(taken))
    named = [c for c in free if c is not text and c.rank(LABEL_NAMES) < math.inf]
    others = [c for c in dense if c is not text and c not in named]
    labels = [c for c in named + others if _holds_classes(c) and len(columns) > 1]
    labels.sort(key=lambda c: (bool(NO_LABELS & set(name_parts(c.name))), c.rank(LABEL_NAMES)))
    label = reading.label
    if labels and not label and not NO_LABELS & set(name_parts(labels[0].name)):
        label = labels[0].address if labels[0] in named or len(named + others) == 1 else None
    return Proposal(
        text=text.address if text else None,
        label=label,
        other_labels=[c.address for c in labels if c.address != label],
        passed_over=[] if reading.label else [c.address for c in named if c not in labels],
    )


def _text(columns: list[_Column], width: int) -> _Column | None:
    """Prose, which varies from row to row, under the likeliest name or else the longest."""
    prose = [c for c in columns if c.words() >= PROSE_WORDS]
    varied = [c for c in prose if 4 * len(c.values) > c.values.total()]
    named = [c for c in columns if c.rank(TEXT_NAMES) < math.inf and c.words() > 0]
    candidates = [c for c in columns if c in varied or (c in named and c in prose)]
    candidates = candidates or [c for c in named if c.rank(TEXT_NAMES) < len(TEXT_NAMES)]
    candidates = candidates or (columns if width == 1 else prose if width == 2 else [])
    return min(candidates, key=lambda c: (c.rank(TEXT_NAMES), -c.words()), default=None)


def _holds_classes(column: _Column) -> bool:
    classes = Counter(map(label_identity, column.values.elements()))
    named = column.rank(LABEL_NAMES) < math.inf
    most = classes.total() - 1 if named else classes.total() / 2
    return len(classes) <= min(MOST_CLASSES, max(most, 2)) and not label_trouble(classes)
