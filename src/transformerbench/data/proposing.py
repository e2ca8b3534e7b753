"""Which columns are likely to be the text, its pair and the label, and what kind that is."""

import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from transformerbench.data.features import usable_features
from transformerbench.data.giveaways import time_column, unfit_columns
from transformerbench.data.label_lists import MARKS
from transformerbench.data.label_numbers import as_number
from transformerbench.data.reading import LabelKind, ReadOptions
from transformerbench.data.spellings import label_identity
from transformerbench.data.survey import MOST_CLASSES, PROSE_WORDS, Column, survey
from transformerbench.data.table import open_table

FEWEST_MARK_COLUMNS = 3
ALIKE_TIMES = 2  # unnamed texts are a pair if neither is so much longer, unlike title and body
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
    time: str | None
    unfit: dict[str, str]  # the other columns that would mislead a model, each with the reason
    features: list[str]


def propose(
    path: Path, reading: ReadOptions, name: str | None = None, lossless: bool = False
) -> Proposal:
    """A column that `reading` names is kept in its role."""
    with open_table(path, reading, name, lossless) as table:
        taken = set(map(table.position, reading.columns))
        given_at = list(map(table.position, reading.label_columns))
        named_time = table.position(reading.time) if reading.time else None
        columns = survey(table)
    given, rows = [columns[at] for at in given_at], len(columns[0].cells)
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
    addresses, spare = [c.address for c in chosen], [c for c in rest if c not in chosen]
    time = time_column(spare) if chosen and not reading.time else None
    unfit = unfit_columns([c for c in spare if c is not time], chosen, kind) if kind else {}
    dated = time if named_time is None else columns[named_time]
    features = usable_features(spare, chosen, kind, dated) if chosen and kind else []
    return Proposal(
        text=text.address if text else None,
        text_pair=pair.address if pair else None,
        label=reading.label or (addresses if chosen[1:] else next(iter(addresses), None)),
        label_kind=kind if chosen else None,
        other_texts=[c.address for c in rest if c.is_varied_prose and c not in (*chosen, *unfit)],
        other_labels=[c.address for c in labels if c not in chosen],
        passed_over=[] if given else [c.address for c in named if c not in labels + chosen],
        time=time.address if time else None,
        unfit={column.address: why for column, why in unfit.items()} if chosen else {},
        features=[column.address for column in features],
    )


def _text(columns: list[Column], width: int) -> Column | None:
    """Prose, which varies from row to row, under the likeliest name or else the longest."""
    prose = [c for c in columns if c.words >= PROSE_WORDS]
    candidates = [c for c in prose if c.is_varied_prose or c.named_text]
    candidates = candidates or [c for c in columns if c.surely_text and c.words > 0]
    candidates = candidates or (columns if width == 1 else prose if width == 2 else [])
    return min(candidates, key=lambda c: (c.text_rank, -c.words), default=None)


def _pair(prose: list[Column], has_header: bool) -> tuple[Column | None, Column | None]:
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


def _named_as_pair(first: Column, second: Column) -> bool:
    """As `sentence1` and `sentence2` are, or `premise` and `hypothesis`."""
    one, other = (re.findall(r"[^\W\d_]+|\d+", " ".join(c.parts)) for c in (first, second))
    differing = [(a, b) for a, b in zip(one, other, strict=False) if a != b]
    if len(one) != len(other) or len(differing) != 1:
        return False
    return differing[0] in PAIR_MARKS or differing[0][1] in PAIR_NAMES.get(differing[0][0], ())


def _label(
    labels: list[Column], marks: list[Column], candidates: int, kind: LabelKind | None
) -> list[Column]:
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


def _holds_marks(column: Column) -> bool:
    few = len(column.values) <= len(MARKS)
    found = {MARKS.get(label_identity(value)) for value in column.values} if few else {None}
    return True in found and None not in found


def _holds_labels(column: Column, kind: LabelKind | None) -> bool:
    if kind == "number":
        numbers = sum(rows for cell, rows in column.values.items() if as_number(cell) is not None)
        return len(column.values) > 1 and numbers >= 0.9 * column.values.total()
    if column.kind != "class":
        return kind in (None, column.kind)
    classes = len(set(map(label_identity, column.values)))
    rows = column.values.total()
    return 2 <= classes <= min(MOST_CLASSES, max(rows - 1 if column.named_label else rows / 2, 2))
