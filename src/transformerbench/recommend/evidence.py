"""The rows that a recommendation is based on, with the raw samples that their tables leave out.

A table's row type allows empty cells, because a job may fail. A row whose status is `ok` has a
subclass, such as `TimedRow` for `InferenceRow`, in which the measurements are never `None`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from transformerbench.jobs.manifest import Manifest, ModelNote
from transformerbench.jobs.rows import TableRow, grouped, only
from transformerbench.recommend.classifiers import ScoredBaseline, ScoredClassifier
from transformerbench.recommend.prices import price_of
from transformerbench.study.schema import Study

Row = TypeVar("Row", bound=TableRow)
# The study's section of that name. Each key is `min_` or `max_`, and then one of `Choice.values`.
Requirements = Mapping[str, float]


@dataclass
class Evidence:
    """Of all machines together. Each machine repeats the rows of the jobs that belong to none."""

    rows: Sequence[TableRow]  # about one dataset
    manifest: Manifest
    views: Sequence[Manifest]  # the manifest narrowed to each machine

    def every(self, kind: type[Row]) -> list[Row]:
        return only(kind, self.rows)

    @property
    def required(self) -> Requirements:
        return self.manifest.study.get("requirements") or {}

    @property
    def target_accuracy(self) -> float:
        usual = Study.model_fields["target_accuracy"].default
        return float(self.manifest.study.get("target_accuracy", usual))

    @property
    def notes(self) -> dict[str, ModelNote]:
        return {note.name: note for note in self.manifest.models}

    @cached_property
    def prices(self) -> dict[tuple[str, str], float | None]:
        """Of an hour, by machine and device."""
        return {
            (view.machine_name, device): price_of(view, device)
            for view in self.views
            for device in ("cpu", "cuda", "mps")
        }

    @cached_property
    def classifiers(self) -> list[ScoredClassifier]:
        """In the order in which equal scores rank."""
        rows = self.every(ScoredClassifier)
        untuned = grouped((row for row in rows if not row.tuning), lambda row: row.identity)
        others = sorted((same[0] for same in untuned), key=lambda row: bool(row.encoders))
        return [*(row for row in rows if row.tuning), *others]

    @cached_property
    def baselines(self) -> list[ScoredBaseline]:
        return [same[0] for same in grouped(self.every(ScoredBaseline), lambda row: row.floor)]
