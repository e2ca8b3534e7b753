"""The rows that a recommendation is based on, with the raw samples that their tables leave out.

A table's row type allows empty cells, because a job may fail. A row whose status is `ok` has a
subclass, such as `TimedRow` for `InferenceRow`, in which the measurements are never `None`.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from transformerbench.classify.records import Exported
from transformerbench.jobs.rows import JobRow, TableRow, grouped
from transformerbench.recommend.capacity import CapacityRow
from transformerbench.recommend.inference_rows import InferenceRow, LatencyRow, ServedRow
from transformerbench.recommend.training_rows import BaselineRow, ConfigurationRow, ScoredLinear

Kind = TypeVar("Kind", bound=TableRow)


@dataclass(kw_only=True)
class Truncation(TableRow):
    """The columns of tokens.csv that a recommendation needs."""

    model: str | None = None
    dataset: str | None = None
    length_limit: int | None = None
    truncated_share: float | None = None
    task: str | None = None


@dataclass(kw_only=True)
class PredictedEpoch(TableRow):
    """The columns of epochs.csv that a recommendation needs. Times are NaN unless it is `ok`."""

    model: str = ""
    dataset: str = ""
    gpu: str = ""
    mode: str = ""
    engine: str = ""
    dtype: str = ""
    lora_rank: int | None = None
    weights: str | None = None
    new_tokens: int | None = None
    batch_size: int = 0
    max_length: int = 0
    rows: int = 0
    cut_rows: int = 0
    longest: int = 0
    seconds: float = math.nan
    seconds_low: float = math.nan
    seconds_high: float = math.nan
    basis: str | None = None
    cost: float | None = None
    status: str = "ok"


@dataclass(kw_only=True)
class GpuSize(TableRow):
    """The columns of gpus.csv that a recommendation needs."""

    gpu: str = ""
    memory_gb: float = math.inf


@dataclass(kw_only=True)
class ProfileVerdict(JobRow):
    """The columns of profiles.csv that a recommendation needs."""

    mode: str | None = None
    engine: str | None = None
    dtype: str | None = None
    verdict: str = ""  # a sentence that starts with "It"


@dataclass(kw_only=True)
class ExportRow(JobRow):
    """The job that saved a dataset's winner."""

    result: Exported | None = None  # `None` unless the status is `ok`


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The rows of all machines together."""

    inference: list[InferenceRow] = field(default_factory=list)
    latency: list[LatencyRow] = field(default_factory=list)
    served: list[ServedRow] = field(default_factory=list)
    configurations: list[ConfigurationRow] = field(default_factory=list)
    linear: list[ScoredLinear] = field(default_factory=list)
    baselines: list[BaselineRow] = field(default_factory=list)
    exports: list[ExportRow] = field(default_factory=list)
    tokens: list[Truncation] = field(default_factory=list)
    epochs: list[PredictedEpoch] = field(default_factory=list)
    profiles: list[ProfileVerdict] = field(default_factory=list)
    capacity: list[CapacityRow] = field(default_factory=list)
    gpus: list[GpuSize] = field(default_factory=list)

    @classmethod
    def of(cls, sections: Sequence[Any]) -> Self:
        rows = [row for section in sections for table in section.rows.values() for row in table]
        return cls(
            inference=only(InferenceRow, rows),
            latency=only(LatencyRow, rows),
            served=only(ServedRow, rows),
            configurations=[r for r in only(ConfigurationRow, rows) if type(r) is not ScoredLinear],
            # Each machine's section repeats TF-IDF and the baselines.
            linear=_once(only(ScoredLinear, rows), lambda row: (row.dataset, row.recipe)),
            baselines=_once(only(BaselineRow, rows), lambda row: (row.dataset, row.floor)),
            exports=only(ExportRow, rows),
            tokens=_from_table(Truncation, "tokens", sections),
            epochs=_from_table(PredictedEpoch, "epochs", sections),
            profiles=_from_table(ProfileVerdict, "profiles", sections),
            capacity=only(CapacityRow, rows),
            gpus=_from_table(GpuSize, "gpus", sections),
        )

    def about(self, dataset: str) -> "Evidence":
        """All profiles are kept, because one from another dataset is better than none."""
        return Evidence(
            inference=[row for row in self.inference if row.dataset == dataset],
            latency=[row for row in self.latency if row.dataset == dataset],
            served=[row for row in self.served if row.dataset == dataset],
            configurations=[row for row in self.configurations if row.dataset == dataset],
            linear=[row for row in self.linear if row.dataset == dataset],
            baselines=[row for row in self.baselines if row.dataset == dataset],
            exports=[row for row in self.exports if row.dataset == dataset],
            tokens=[row for row in self.tokens if row.dataset == dataset],
            epochs=[row for row in self.epochs if row.dataset == dataset],
            profiles=self.profiles,
            capacity=[row for row in self.capacity if row.dataset == dataset],
            gpus=self.gpus,
        )

    def truncation(self, model: str | None, task: str = "") -> Truncation:
        """A model's recipe for the task may have a length limit of its own."""
        own = {row.task: row for row in self.tokens if row.model == model}
        return own.get(task) or own.get(None) or Truncation()


def only(kind: type[Kind], rows: Iterable[object]) -> list[Kind]:
    return [row for row in rows if isinstance(row, kind)]


def _once(rows: list[Kind], key: Callable[[Kind], Hashable]) -> list[Kind]:
    return [same[0] for same in grouped(rows, key)]


def _from_table(kind: type[Kind], name: str, sections: Sequence[Any]) -> list[Kind]:
    """Read a table by its public columns. An empty cell leaves its field at the default."""
    tables = [section.tables[name] for section in sections if name in section.tables]
    return [
        kind.of({str(column): value for column, value in cells.items() if value is not None})
        for table in tables
        for cells in table.to_dict("records")
    ]
