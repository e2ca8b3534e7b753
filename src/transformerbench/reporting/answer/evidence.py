"""The rows that page one needs, besides those that choose the winner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from transformerbench.classify.records import Exported
from transformerbench.jobs.rows import JobRow, TableRow
from transformerbench.recommend.evidence import Evidence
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


FROM_TABLES: dict[str, type[TableRow]] = {
    "tokens": Truncation,
    "epochs": PredictedEpoch,
    "profiles": ProfileVerdict,
    "gpus": GpuSize,
}


def evidence_of(sections: Sequence[SectionResult]) -> Evidence:
    """Some tables are read by their public columns. An empty cell leaves a field at its default."""
    rows = [row for section in sections for row in section.rows]
    for name, kind in FROM_TABLES.items():
        for table in (section.tables[name] for section in sections if name in section.tables):
            for cells in table[kind.columns()].to_dict("records"):
                rows.append(kind(**{str(k): cell for k, cell in cells.items() if cell is not None}))
    return Evidence(rows)


def truncation(evidence: Evidence, model: str | None, task: str = "") -> Truncation:
    """A model's recipe for the task may have a length limit of its own."""
    own = {row.task: row for row in evidence.every(Truncation) if row.model == model}
    return own.get(task) or own.get(None) or Truncation()
