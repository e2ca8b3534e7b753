"""The rows that a recommendation is based on, with the raw samples that their tables leave out.

A table's row type allows empty cells, because a job may fail. A row whose status is `ok` has a
subclass, such as `TimedRow` for `InferenceRow`, in which the measurements are never `None`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from transformerbench.jobs.rows import TableRow, grouped, only
from transformerbench.recommend.classifiers import ScoredBaseline, ScoredClassifier

Row = TypeVar("Row", bound=TableRow)


@dataclass(frozen=True)
class Evidence:
    """Of all machines together. Each machine repeats the rows of the jobs that belong to none."""

    rows: Sequence[TableRow]

    def every(self, kind: type[Row]) -> list[Row]:
        return only(kind, self.rows)

    def about(self, dataset: str) -> "Evidence":
        """With the rows that are about no dataset in particular."""
        return Evidence([row for row in self.rows if getattr(row, "dataset", dataset) == dataset])

    @cached_property
    def classifiers(self) -> list[ScoredClassifier]:
        """In the order in which equal scores rank."""
        rows = self.every(ScoredClassifier)
        untuned = grouped((row for row in rows if not row.tuning), lambda row: row.identity)
        others = sorted((same[0] for same in untuned), key=lambda row: row.method.pretrained)
        return [*(row for row in rows if row.tuning), *others]

    @cached_property
    def baselines(self) -> list[ScoredBaseline]:
        return [same[0] for same in grouped(self.every(ScoredBaseline), lambda row: row.floor)]
