"""Labels as typed, the classes that they stand for, and counting a dataset's rows."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import ClassSize, text_identity
from transformerbench.data.examples import Labels
from transformerbench.data.records import Counts
from transformerbench.data.values import trimmed
from transformerbench.errors import UserError, suggest

LISTED_MERGES = 5

DIGEST_BYTES = 16  # so many that no two texts share one by chance


def label_identity(label: str) -> str:
    """The same for labels that differ only in case or spacing, or as 1 and 1.0 do."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text_identity(trimmed(label)))


def positive_class(typed: str, classes: Collection[str]) -> str:
    if len(classes) != 2:
        raise UserError(
            f"`positive` is for two classes, but there are {len(classes)}. Leave it out."
        )
    for label in classes:
        if label_identity(label) == label_identity(typed):
            return label
    raise UserError(f"`positive` is {typed!r}, which is no class. {suggest(typed, classes)}")


def merge_spellings(typed: Mapping[str, int]) -> tuple[dict[str, str], list[str]]:
    """From how often each spelling occurs: the class of each, and notes on those that merge."""
    spellings = defaultdict(list)
    for label in sorted(typed, key=lambda label: -typed[label]):
        spellings[label_identity(label)].append(label)
    merged = [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]
    notes = [f"The labels {same} count as one." for same in merged[:LISTED_MERGES]]
    if len(merged) > LISTED_MERGES:
        notes.append(f"{len(merged) - LISTED_MERGES:,} more labels have several spellings.")
    return {label: trimmed(same[0]) for same in spellings.values() for label in same}, notes


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()


def _numbered(digests: bytearray) -> NDArray[np.intp]:
    """Equal digests get equal numbers, from 0."""
    return np.unique(np.frombuffer(digests, f"S{DIGEST_BYTES}"), return_inverse=True)[1]


class Tally:
    def __init__(self) -> None:
        self.rows = self._words = self._characters = 0
        self._texts, self._labelled_texts = bytearray(), bytearray()
        self._spellings: dict[str | None, int] = {None: 0}
        self._spelling_of_row = array("I")

    def add(self, text: str, typed_label: str | None) -> None:
        self.rows += 1
        self._words += len(text.split())
        self._characters += len(text)
        self._texts += _digest(text)
        self._spelling_of_row.append(self._spellings.setdefault(typed_label, len(self._spellings)))
        if typed_label is not None:
            self._labelled_texts += _digest(text_identity(text))

    def finish(self) -> tuple[Counts, Labels, list[str]]:
        """The counts, each row's class, and notes on the labels that were merged."""
        uses = Counter(self._spelling_of_row)
        class_of, notes = merge_spellings({s: uses[i] for s, i in self._spellings.items() if s})
        by_spelling = [class_of.get(spelling or "") for spelling in self._spellings]
        labels = [by_spelling[spelling] for spelling in self._spelling_of_row]

        rows_of = dict(sorted(Counter(filter(None, labels)).items()))
        numbers = {label: number for number, label in enumerate(rows_of)}
        classes = np.array([numbers[label] for label in labels if label], np.int64)
        texts, base = _numbered(self._labelled_texts), max(len(numbers), 1)
        text_of_pair, class_of_pair = np.divmod(np.unique(texts * base + classes), base)
        conflicting = np.bincount(text_of_pair) > 1
        counts = Counts(
            rows=self.rows,
            duplicates=self.rows - int(_numbered(self._texts).max()) - 1,
            mean_words=self._words / self.rows,
            mean_characters=self._characters / self.rows,
            labels=rows_of,
            distinct_texts=dict(zip(rows_of, np.bincount(class_of_pair).tolist(), strict=True)),
            conflicting_texts=int(conflicting.sum()),
            conflicting_rows=int(conflicting[texts].sum()),
        )
        return counts, labels, notes


def counted_classes(counts: Counts) -> dict[str, ClassSize]:
    return {c: ClassSize(rows, counts.distinct_texts[c]) for c, rows in counts.labels.items()}
