"""A dataset's labelled examples, as classifiers get them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformerbench.data.classes import LabelCounts, class_sizes
from transformerbench.data.examples import Examples, Text, names_in
from transformerbench.data.splits import Split, split_folds, stratified_order
from transformerbench.errors import UserError
from transformerbench.tasks.kinds import TASKS


class Corpus:
    """Its classes are numbered in alphabetical order."""

    def __init__(self, path: Path, sized: tuple[int | None, bool] | None = None) -> None:
        """`sized` takes the place of the study's `max_rows` and `holdout`."""
        self.sized = sized
        self.examples = examples = Examples.load(path)
        self.labelled = [i for i, label in enumerate(examples.labels) if label is not None]
        self.paired = not isinstance(examples.texts[0], str)
        kind, stored = examples.label_kind, [str(examples.labels[i]) for i in self.labelled]
        sizes = class_sizes(self.texts(self.labelled), map(names_in(kind), stored))
        self.counts = LabelCounts(kind, len(stored), len(set(stored)), sizes)
        self.classes = list(sizes)
        self.task = TASKS[kind](self.classes)
        self._truth = dict(zip(self.labelled, self.task.encode(stored), strict=True))

    def splits(
        self, folds: int, max_rows: int | None, seed: int, holdout: bool = False
    ) -> list[Split]:
        if self.sized:
            max_rows, holdout = self.sized
        self.task.check(self.counts, folds, max_rows)  # again, since cleaning merges texts
        strata = dict(zip(self.labelled, self.task.strata(self.truth(self.labelled)), strict=True))
        return split_folds(self.examples, strata, folds, max_rows, seed)[: 1 if holdout else None]

    def fewest_rows(self, folds: int, rows: int) -> int:
        """From `rows` on, about the smallest sample in whose folds the labels can be scored."""
        while rows < len(self.labelled):
            with suppress(UserError):
                self.task.check(self.counts, folds, rows)
                return rows
            rows += 1 + rows // 4
        return len(self.labelled)

    def shuffled(self, positions: Sequence[int], seed: int) -> list[int]:
        """In an order in which every start is a stratified sample."""
        strata = self.task.strata(self.truth(positions))
        return [positions[i] for i in stratified_order(strata, seed)]

    def truth(self, positions: Sequence[int]) -> list[Any]:
        return [self._truth[i] for i in positions]

    def texts(self, positions: Sequence[int]) -> list[Text]:
        return [self.examples.texts[i] for i in positions]
