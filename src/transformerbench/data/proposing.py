"""Which columns are likely to be the text, its pair and the label, and what kind that is."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

from transformerbench.data.formats.grid import ListCell
from transformerbench.data.header import LABEL_NAMES, TEXT_NAMES, name_parts
from transformerbench.data.label_lists import MARKS, MOST_LABELS
from transformerbench.data.label_numbers import as_number
from transformerbench.data.labels import likely_kind
from transformerbench.data.reading import LabelKind, ReadOptions, fold
from transformerbench.data.spellings import label_identity
from transformerbench.data.table import open_table
from transformerbench.data.values import is_number, trimmed, words_in

# A file may be sorted by label, so beyond its first rows it is thinned out and not truncated.
WHOLE_ROWS = 10_000
THINNED_TO = 47
SEEN_CHARACTERS = 400
PROSE_WORDS = 3
MOST_CLASSES = 300
FEWEST_MARK_COLUMNS = 3
ALIKE_TIMES = 2  # unnamed texts are a pair if neither is so much longer, unlike title and body
NO_LABELS = {
    *("split", "set", "fold", "lang", "language", "source"),
    *("pred", "predicted", "prediction", "confidence", "conf", "prob", "probability"),
}
TARGET_NAMES = (*LABEL_NAMES, "tags", "tag", "emotions", "emotion", "score", "similarity")
ID_NAMES = {"id", "idx", "index", "uid", "guid", "uuid", "qid"}
PAIR_NAMES = {
    "premise": {"hypothesis"},
    "question": {"sentence", "passage", "context"},
    "query": {"passage", "document", "doc"},
    "claim": {"evidence"},
}
PAIR_MARKS = {("1", "2"), ("0", "1"), ("a", "b"), ("left", "right"), ("first", "second")}


@dataclass(frozen=True)
class Proposal:
    text: str | None  # `None` for the whole row
    text_pair: str | None
    label: str | list[str] | None
    label_kind: LabelKind | None  # `None` without a label
    other_texts: list[str]
    other_labels: list[str]
    passed_over: list[str]  # columns that are named like a label, but hold none


class _Column:
    def __init__(self, name: str, address: str) -> None:
        self.address = address  # its name where that is unique, and else its position
        self.parts = name_parts(name)
        self.text_rank, self.label_rank = self._rank(TEXT_NAMES), self._rank(TARGET_NAMES)
        self.named_text, self.named_label = self.text_rank < math.inf, self.label_rank < math.inf
        self.surely_text = self.text_rank < len(TEXT_NAMES)
        self.derived = not NO_LABELS.isdisjoint(self.parts)
        self.values = Counter[str]()
        self.items = set[str]()  # of the file's own lists, where one has several or none

    def add(self, cell: str) -> None:
        if text := trimmed(cell):
            self.values[text[:SEEN_CHARACTERS]] += 1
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
    def is_id(self) -> bool:
        named = ID_NAMES & {part.strip("#0123456789") for part in self.parts}
        if named and len(self.values) > MOST_CLASSES:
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


def propose(
    path: Path, reading: ReadOptions, name: str | None = None, lossless: bool = False
) -> Proposal:
    """A column that `reading` names is kept in its role."""
    with open_table(path, reading, name, lossless) as table:
        uses = Counter(map(fold, table.columns))
        columns = [
            _Column(c, c if table.has_header and uses[fold(c)] == 1 else str(position))
            for position, c in enumerate(table.columns, 1)
        ]
        taken, rows = set(map(table.position, reading.columns)), 0
        given = [columns[table.position(label)] for label in reading.label_columns]
        for count, row in enumerate(table):
            if count < WHOLE_ROWS or count % THINNED_TO == 0:
                rows += 1
                for column, cell in zip(columns, row, strict=True):
                    column.add(cell)
    unused = taken | set(table.index_columns)
    free = [c for i, c in enumerate(columns) if i not in unused and c.values]
    dense = [c for c in free if 2 * c.values.total() >= rows]
    text, pair = None, None
    if not (reading.text or reading.text_pair):
        text, pair = _pair([c for c in dense if c.words >= PROSE_WORDS], table.has_header)
    if not (reading.text or text):
        texts = [c for c in free if c in dense or c.named_text]
        texts = [c for c in texts if not c.named_label or c.kind != "multi"]
        text = _text(texts, len(dense) + len(taken))
    rest = [c for c in free if c not in (text, pair)] if columns[1:] else []
    named = [c for c in rest if c.named_label]
    others = [c for c in rest if c in dense and not (c.named_label or c.is_id)]
    labels = [c for c in named + others if _holds_labels(c, reading.label_kind)]
    # Beside a class, a number is more often a model's score or a count of votes.
    labels.sort(key=lambda c: (c.derived, not c.named_label, c.kind == "number", c.label_rank))
    marks = [c for c in rest if _holds_marks(c)]
    chosen = given or _label(labels, marks, len(named + others), reading.label_kind)
    kind = reading.label_kind or ("multi" if chosen[1:] else chosen[0].kind if chosen else None)
    addresses = [c.address for c in chosen]
    return Proposal(
        text=text.address if text else None,
        text_pair=pair.address if pair else None,
        label=reading.label or (addresses if chosen[1:] else next(iter(addresses), None)),
        label_kind=kind if chosen else None,
        other_texts=[c.address for c in rest if c.is_varied_prose and c not in chosen],
        other_labels=[c.address for c in labels if c not in chosen],
        passed_over=[] if given else [c.address for c in named if c not in labels + chosen],
    )


def _text(columns: list[_Column], width: int) -> _Column | None:
    """Prose, which varies from row to row, under the likeliest name or else the longest."""
    prose = [c for c in columns if c.words >= PROSE_WORDS]
    candidates = [c for c in prose if c.is_varied_prose or c.named_text]
    candidates = candidates or [c for c in columns if c.surely_text and c.words > 0]
    candidates = candidates or (columns if width == 1 else prose if width == 2 else [])
    return min(candidates, key=lambda c: (c.text_rank, -c.words), default=None)


def _pair(prose: list[_Column], has_header: bool) -> tuple[_Column | None, _Column | None]:
    if not has_header:
        varied = [c for c in prose if c.is_varied_prose and c.kind == "class"]
        words = [c.words for c in varied]
        alike = len(varied) == 2 and max(words) < ALIKE_TIMES * min(words)
        return (varied[0], varied[1]) if alike else (None, None)
    texts = {c for c in prose if c.surely_text}
    for one, other in combinations(prose, 2):
        for first, second in ((one, other), (other, one)):
            if _named_as_pair(first, second) and texts <= {first, second}:
                return first, second
    return None, None


def _named_as_pair(first: _Column, second: _Column) -> bool:
    """As `sentence1` and `sentence2` are, or `premise` and `hypothesis`."""
    one, other = (re.findall(r"[^\W\d_]+|\d+", " ".join(c.parts)) for c in (first, second))
    differing = [(a, b) for a, b in zip(one, other, strict=False) if a != b]
    if len(one) != len(other) or len(differing) != 1:
        return False
    return differing[0] in PAIR_MARKS or differing[0][1] in PAIR_NAMES.get(differing[0][0], ())


def _label(
    labels: list[_Column], marks: list[_Column], candidates: int, kind: LabelKind | None
) -> list[_Column]:
    """One that is named like a label, several columns of 0 and 1, or the only candidate."""
    likely = [c for c in labels if not c.derived][:1]
    named_marks = [c for c in marks if c.named_label]
    if named_marks[1:] and likely and likely[0] in marks and kind in (None, "multi"):
        return named_marks if len(likely[0].parts) > 1 else likely
    if likely and likely[0].named_label and not (likely[0] in marks and kind == "multi"):
        is_score = {"score", "similarity"} & set(likely[0].parts)
        if kind or not (is_score and any(c.kind == "class" for c in labels[1:])):
            return likely
    mostly_marks = len(marks) >= FEWEST_MARK_COLUMNS and 2 * len(marks) > candidates
    if marks[1:] and (kind == "multi" or (mostly_marks and not kind)):
        return marks
    alone = candidates == 1 or (kind in ("multi", "number") and len(labels) == 1)
    return likely if alone else []


def _holds_marks(column: _Column) -> bool:
    few = len(column.values) <= len(MARKS)
    found = {MARKS.get(label_identity(value)) for value in column.values} if few else {None}
    return True in found and None not in found


def _holds_labels(column: _Column, kind: LabelKind | None) -> bool:
    if kind == "number":
        numbers = sum(rows for cell, rows in column.values.items() if as_number(cell) is not None)
        return len(column.values) > 1 and numbers >= 0.9 * column.values.total()
    if column.kind != "class":
        return kind in (None, column.kind)
    classes = len(set(map(label_identity, column.values)))
    rows = column.values.total()
    return 2 <= classes <= min(MOST_CLASSES, max(rows - 1 if column.named_label else rows / 2, 2))
