"""A dataset's labelled examples, as classifiers get them."""

from collections.abc import Sequence
from pathlib import Path

from transformerbench.data.classes import check_classes, class_sizes
from transformerbench.data.examples import Examples, Text
from transformerbench.data.splits import Split, split_folds


class Corpus:
    """Its classes are numbered in alphabetical order."""

    def __init__(self, path: Path) -> None:
        self.examples = Examples.load(path)
        self._sizes = class_sizes(self.examples)
        self.classes = list(self._sizes)
        self.labelled = [i for i, label in enumerate(self.examples.labels) if label is not None]

    def splits(
        self, folds: int, max_rows: int | None, seed: int, holdout: bool = False
    ) -> list[Split]:
        check_classes(self._sizes, folds, max_rows)  # again, since cleaning merges texts
        return split_folds(self.examples, folds, max_rows, seed)[: 1 if holdout else None]

    def truth(self, positions: Sequence[int]) -> list[int]:
        numbers: dict[str | None, int] = {label: i for i, label in enumerate(self.classes)}
        return [numbers[self.examples.labels[i]] for i in positions]

    def texts(self, positions: Sequence[int]) -> list[Text]:
        return [self.examples.texts[i] for i in positions]
