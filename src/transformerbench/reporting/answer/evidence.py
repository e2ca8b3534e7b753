"""All that page one is made from: the rows that choose the winner, and those that it adds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from transformerbench.classify.records import Exported
from transformerbench.jobs.rows import JobRow, TableRow
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.prices import gpu_name
from transformerbench.recommend.selection import select
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.tables import SectionResult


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


@dataclass(kw_only=True)
class Giveaways(TableRow):
    """The columns that a dataset's `text` names, although they can flatter its scores."""

    dataset: str | None
    reasons: dict[str, str]  # by column


FROM_TABLES: dict[str, type[TableRow]] = {
    "tokens": Truncation,
    "epochs": PredictedEpoch,
    "profiles": ProfileVerdict,
    "gpus": GpuSize,
}


def rows_of(sections: Sequence[SectionResult]) -> list[TableRow]:
    """Some tables are read by their public columns. An empty cell leaves a field at its default."""
    rows = [row for section in sections for row in section.rows]
    for name, kind in FROM_TABLES.items():
        for table in (section.tables[name] for section in sections if name in section.tables):
            for cells in table[kind.columns()].to_dict("records"):
                rows.append(kind(**{str(k): cell for k, cell in cells.items() if cell is not None}))
    return rows


def is_about(row: TableRow, dataset: str) -> bool:
    """Or about no dataset in particular. Another dataset's profile is better than none."""
    return isinstance(row, ProfileVerdict) or getattr(row, "dataset", dataset) == dataset


@dataclass
class Situation(Evidence):
    """The evidence on one dataset, and what has been concluded from it so far."""

    dataset: str
    capacity: list[CapacityRow] = field(default_factory=list)  # of the recommended model

    @cached_property
    def choices(self) -> list[Choice]:
        """The winner first. There are none if only serving was measured."""
        choices = select(self.classifiers, self, self.required)
        # Stored results keep the winner that their release chose, and saved.
        return sorted(choices, key=lambda choice: not self._export_of(choice))

    def _export_of(self, choice: Choice) -> Exported | None:
        saved = next((each.result for each in self.every(ExportRow) if each.result), None)
        if not (saved and saved.folder and (winner := saved.winner) and (row := choice.training)):
            return None
        return saved if (winner.method, winner.model) == (row.method.name, row.model) else None

    @property
    def chosen(self) -> Choice | None:
        return self.choices[0] if self.choices else None

    @cached_property
    def basis(self) -> Basis | None:
        """If a classifier was chosen."""
        if not ((chosen := self.chosen) and (row := chosen.training)):
            return None
        return Basis(chosen, row, self._export_of(chosen) if row.learned else None, self)

    def gpu_of(self, machine: str) -> str:
        return next(gpu_name(view) for view in self.views if view.machine_name == machine)

    def place(self, row: JobRow) -> str:
        return f"{row.machine} ({row.device})" if self.manifest.named else str(row.device)

    def truncation(self, model: str | None, task: str = "") -> Truncation:
        """A model's recipe for the task may have a length limit of its own."""
        own = {row.task: row for row in self.every(Truncation) if row.model == model}
        return own.get(task) or own.get(None) or Truncation()
