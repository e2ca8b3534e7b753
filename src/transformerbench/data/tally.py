"""Counting a dataset's rows as they pass, without keeping their texts."""

from array import array
from collections import Counter
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import text_identity
from transformerbench.data.examples import Labels
from transformerbench.data.labels import merge_spellings
from transformerbench.results.prepared import Counts

DIGEST_BYTES = 16  # so many that no two texts share one by chance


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
