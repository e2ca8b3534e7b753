"""Counting a dataset's rows and labels, without keeping its texts."""

from array import array
from collections import Counter
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import text_identity
from transformerbench.data.examples import Labels, Typed, names_in
from transformerbench.data.reading import LabelKind
from transformerbench.data.records import Counts, NumberSpread

DIGEST_BYTES = 16  # so many that no two texts share one by chance


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()


def _numbered(digests: bytearray) -> NDArray[np.intp]:
    """Equal digests get equal numbers, from 0."""
    return np.unique(np.frombuffer(digests, f"S{DIGEST_BYTES}"), return_inverse=True)[1]


class Tally:
    def __init__(self, kind: LabelKind) -> None:
        self._kind = kind
        self.rows = self._words = self._characters = 0
        self._texts, self._labelled_texts = bytearray(), bytearray()
        self._spellings: dict[Typed | None, int] = {None: 0}
        self._spelling_of_row = array("I")

    def add(self, text: str, typed_label: Typed | None) -> None:
        self.rows += 1
        self._words += len(text.split())
        self._characters += len(text)
        self._texts += _digest(text)
        self._spelling_of_row.append(self._spellings.setdefault(typed_label, len(self._spellings)))
        if typed_label is not None:
            self._labelled_texts += _digest(text_identity(text))

    def uses(self) -> dict[Typed, int]:
        """How often each label was typed."""
        rows = Counter(self._spelling_of_row)
        return {typed: rows[i] for typed, i in self._spellings.items() if typed is not None}

    def finish(self, meanings: Mapping[Typed, str] | None = None) -> tuple[Counts, Labels]:
        """The counts, and each row's label. Without `meanings`, labels stay as they were added."""
        by_spelling: list[Any] = list(self._spellings)
        if meanings is not None:
            by_spelling = list(map(meanings.get, by_spelling))
        labels = [by_spelling[spelling] for spelling in self._spelling_of_row]
        rows_of = dict(sorted(Counter(filter(None, labels)).items()))
        numbers = {label: number for number, label in enumerate(rows_of)}
        values = np.array([numbers[label] for label in labels if label], np.int64)
        typed = zip(labels, self._spelling_of_row, strict=True)
        kept = np.array([bool(label) for label, spelling in typed if spelling], bool)
        texts, base = _numbered(self._labelled_texts)[kept], max(len(numbers), 1)
        text_of_pair, value_of_pair = np.divmod(np.unique(texts * base + values), base)
        conflicting = np.bincount(text_of_pair) > 1
        class_rows, class_texts = Counter[str](), Counter[str]()
        for label, distinct in zip(rows_of, np.bincount(value_of_pair).tolist(), strict=True):
            for name in names_in(self._kind)(label):
                class_rows[name] += rows_of[label]
                class_texts[name] += distinct
        counts = Counts(
            rows=self.rows,
            duplicates=self.rows - int(_numbered(self._texts).max()) - 1,
            mean_words=self._words / self.rows,
            mean_characters=self._characters / self.rows,
            labels=dict(sorted(class_rows.items())),
            distinct_texts=dict(sorted(class_texts.items())),
            conflicting_texts=int(conflicting.sum()),
            conflicting_rows=int(conflicting[texts].sum()),
            label_kind=self._kind,
            labelled_rows=len(values),
            distinct_labels=len(rows_of),
        )
        if self._kind == "number" and rows_of:
            found = np.array(list(map(float, rows_of)))[values]
            counts.numbers = NumberSpread(
                least=found.min(), mean=found.mean(), most=found.max(), deviation=found.std()
            )
        return counts, labels
