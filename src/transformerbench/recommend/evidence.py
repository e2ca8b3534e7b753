"""The rows that a recommendation is based on, with the raw samples that their tables leave out.

A table's row type allows empty cells, because a job may fail. A row whose status is `ok` has a
subclass, such as `TimedRow` for `InferenceRow`, in which the measurements are never `None`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from transformerbench.reporting.tables import JobRow, SectionResult, TableRow, hidden

Kind = TypeVar("Kind", bound=TableRow)

PLAIN_ENGINE = "padded"  # in fp32, it is the baseline of every speed-up


def where(row: JobRow) -> tuple[str | None, ...]:
    """Which model ran on which dataset, machine and device."""
    return row.machine, row.device, row.model, row.dataset


@dataclass(kw_only=True)
class ServingRow(JobRow):
    """The columns that say how a model was run for inference."""

    task: str = ""
    engine: str = ""
    dtype: str = ""
    attention: str = ""
    threads: int | None = None
    max_length: int | None = None

    @property
    def is_plain(self) -> bool:
        return (self.engine, self.dtype) == (PLAIN_ENGINE, "fp32")

    @property
    def output_key(self) -> tuple[object, ...]:
        """Equal for rows that give the same outputs, whatever their threads and batch size."""
        return *where(self), self.engine, self.dtype, self.attention, self.max_length


@dataclass(kw_only=True)
class InferenceRow(ServingRow):
    """A row of inference.csv. Its `seconds` are those of one pass over its `rows`."""

    batch_size: int = 0
    rows: int | None = None
    tokens: int | None = None
    processes: int | None = None  # its repeats, which run one after another
    seconds: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    rows_per_s: float | None = None
    tokens_per_s: float | None = None
    batch_ms: float | None = None
    relative_error: float | None = None
    agreement: float | None = None  # `None` if the setting cannot change the outputs
    worst_agreement: float | None = None
    eligible: bool | None = None  # whether its agreement allows it to be recommended
    peak_mib: float | None = None
    padding_share: float | None = None
    load_seconds: float | None = None
    setup_seconds: float | None = None
    first_call_seconds: float | None = None
    pays_after_rows: int | None = None
    file_rows: int | None = None
    estimated_file_seconds: float | None = None  # `None` if the whole file was timed
    yardstick_seconds: float | None = None  # of the calibration workload
    other_cores: float | None = None
    other_gpu_processes: int | None = None
    gpu_energy_j_per_1000_rows: float | None = None
    cpu_energy_j_per_1000_rows: float | None = None
    gpu_energy_source: str | None = None
    medians: list[float] = hidden([])  # seconds of a pass, by process
    calibration_seconds: list[float] = hidden([])  # by process
    request_seconds: list[float] = hidden([])

    @property
    def settings(self) -> dict[str, Any]:
        """Its cell of the inference grid."""
        return {
            "engine": self.engine,
            "dtype": self.dtype,
            "attention": self.attention,
            "threads": self.threads,
            "max_length": self.max_length,
            "batch_size": self.batch_size,
        }


@dataclass(kw_only=True)
class TimedRow(InferenceRow):
    machine: str
    device: str
    model: str
    rows: int
    tokens: int
    processes: int
    seconds: float
    rows_per_s: float
    tokens_per_s: float
    batch_ms: float
    file_rows: int
    yardstick_seconds: float

    @property
    def rows_per_s_interval(self) -> tuple[float | None, float | None]:
        if not (self.seconds_low and self.seconds_high):
            return None, None
        return self.rows / self.seconds_high, self.rows / self.seconds_low

    @property
    def file_seconds(self) -> float:
        """The time to serve the whole file."""
        return self.estimated_file_seconds or self.seconds


@dataclass(kw_only=True)
class LatencyRow(ServingRow):
    """A row of latency.csv. A percentile is `None` if too few samples lie beyond it."""

    requests: int = 0
    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None


@dataclass(kw_only=True)
class ServedRow(ServingRow):
    """A row of served.csv: the scores of a fine-tuned fold under one inference setting."""

    task: str = hidden("classification")
    threads: int | None = hidden()
    trained: str | None = None  # the fold's configuration; `None` if it could not be trained
    held_out_rows: int | None = None
    accuracy: float | None = None
    f1: float | None = None
    fold_accuracy: float | None = None  # as the training loop scored it
    fold_f1: float | None = None
    same_labels: float | None = None


@dataclass(kw_only=True)
class ScoredServing(ServedRow):
    held_out_rows: int
    accuracy: float
    f1: float
    fold_accuracy: float
    fold_f1: float


@dataclass(kw_only=True)
class TrainingRow(JobRow):
    """The columns that say how a model was fine-tuned."""

    engine: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    epochs: int | None = None
    max_length: int | None = None
    accumulation_steps: int | None = None
    gradient_checkpointing: bool | None = None
    strategy: str | None = None
    processes: int | None = None
    configuration: int | None = None  # numbered from 1 within its dataset

    @property
    def settings(self) -> dict[str, Any]:
        """Its cell of the fine-tuning grid."""
        return {
            "engine": self.engine,
            "dtype": self.dtype,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "epochs": self.epochs,
            "max_length": self.max_length,
            "accumulation_steps": self.accumulation_steps,
            "gradient_checkpointing": self.gradient_checkpointing,
            "strategy": self.strategy,
            "processes": self.processes,
        }

    @property
    def recipe(self) -> tuple[object, ...]:
        """What decides its accuracy, wherever it runs."""
        return self.model, *self.settings.values()


@dataclass(kw_only=True)
class FoldRow(TrainingRow):
    """A row of finetune.csv."""

    fold: int | None = None
    threads: int | None = None
    train_rows: int | None = None
    held_out_rows: int | None = None
    train_seconds: float | None = None
    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    loss: float | None = None
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None
    evaluate_seconds: float | None = None
    train_tokens: int | None = None
    tokens_per_s: float | None = None
    cut_rows: int | None = None  # training rows that `max_length` truncated
    peak_mib: float | None = None
    load_seconds: float | None = None
    first_call_seconds: float | None = None
    collapsed: bool | None = None
    diverged: bool | None = None
    resumes: int | None = None
    other_cores: float | None = None
    other_gpu_processes: int | None = None
    host_memory_before_mib: float | None = None
    host_memory_after_mib: float | None = None
    gpu_memory_before_mib: float | None = None
    gpu_memory_after_mib: float | None = None
    gpu_busy_before_share: float | None = None
    gpu_busy_after_share: float | None = None
    gpu_energy_j: float | None = None
    gpu_energy_source: str | None = None
    cpu_energy_j: float | None = None
    short_window: bool | None = None
    # From the job's settings.
    requested_engine: str | None = hidden()  # which may be `auto`
    engine_chosen: str | None = hidden()  # why `auto` became `engine`
    folds: int | None = hidden()
    max_rows: int | None = hidden()
    # From its record.
    labelled_rows: int | None = hidden()
    classes: list[str] = hidden([])
    unseen: list[str] = hidden([])
    held_out: list[int] = hidden([])
    truth: list[int] = hidden([])
    predicted: list[int] = hidden([])
    clusters: list[int] = hidden([])
    confidence: list[float] = hidden([])
    step_losses: list[float | None] = hidden([])
    held_out_losses: list[float | None] = hidden([])
    emulated: str | None = hidden()
    padding_matters: bool = hidden(False)


@dataclass(kw_only=True)
class ScoredFold(FoldRow):
    train_rows: int
    train_seconds: float
    accuracy: float
    f1: float


@dataclass(kw_only=True)
class PooledColumns(TableRow):
    """The scores of all folds' predictions together. Training rows and times are per fold."""

    folds: int | None = None
    train_rows: int | None = None
    held_out_rows: int | None = None
    effective_rows: float | None = None
    train_seconds: float | None = None
    train_seconds_low: float | None = None
    train_seconds_high: float | None = None
    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    accuracy_mean: float | None = None
    accuracy_mean_low: float | None = None
    accuracy_mean_high: float | None = None
    f1_mean: float | None = None
    f1_mean_low: float | None = None
    f1_mean_high: float | None = None
    by_fold: list[ScoredFold] = hidden([])
    classes: list[str] = hidden([])
    # Each of these has one value for each held-out row.
    truth: list[int] = hidden([])
    predicted: list[int] = hidden([])
    clusters: list[int] = hidden([])
    correct: list[int] = hidden([])


@dataclass(kw_only=True)
class PooledScores(PooledColumns):
    train_rows: int
    held_out_rows: int
    train_seconds: float
    accuracy: float
    f1: float
    accuracy_low: float
    accuracy_high: float


@dataclass(kw_only=True)
class ConfigurationRow(PooledColumns, TrainingRow):
    """A row of finetune_summary.csv."""

    labelled_rows: int | None = None
    majority_share: float | None = None
    loss: float | None = None
    evaluate_seconds: float | None = None
    tokens_per_s: float | None = None
    peak_mib: float | None = None
    gpu_energy_j: float | None = None
    cpu_energy_j: float | None = None
    efficient: bool | None = None
    engine_chosen: str | None = None
    collapsed: bool | None = None
    diverged: bool | None = None
    record: str | None = hidden()


@dataclass(kw_only=True)
class ScoredConfiguration(PooledScores, ConfigurationRow):
    machine: str
    device: str
    model: str
    labelled_rows: int
    majority_share: float

    @property
    def file_seconds(self) -> float:
        """The time to train on all labelled rows, scaled from a fold's."""
        return self.train_seconds * self.labelled_rows / self.train_rows

    @property
    def devices_billed(self) -> int:
        """How many times the hourly price is due. Processes have a GPU each, but share a CPU."""
        return (self.processes or 1) if self.device == "cuda" else 1


@dataclass(kw_only=True)
class _BaselineColumns(JobRow):
    machine: str | None = hidden()
    device: str | None = hidden()
    model: str | None = hidden()
    floor: str | None = None  # the baseline's name


@dataclass(kw_only=True)
class BaselineRow(PooledColumns, _BaselineColumns):
    """A row of floors.csv: a classifier without a transformer, scored on the same folds."""


@dataclass(kw_only=True)
class ScoredBaseline(PooledScores, BaselineRow):
    floor: str


@dataclass(kw_only=True)
class Truncation(TableRow):
    """The columns of tokens.csv that a recommendation needs."""

    model: str | None = None
    dataset: str | None = None
    length_limit: int | None = None
    truncated_share: float | None = None


@dataclass(kw_only=True)
class PredictedEpoch(TableRow):
    """The columns of epochs.csv that a recommendation needs. Times are NaN unless it is `ok`."""

    model: str = ""
    dataset: str = ""
    gpu: str = ""
    mode: str = ""
    engine: str = ""
    dtype: str = ""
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
class ProfileVerdict(JobRow):
    """The columns of profiles.csv that a recommendation needs."""

    mode: str | None = None
    engine: str | None = None
    dtype: str | None = None
    verdict: str = ""  # a sentence that starts with "It"


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The rows of all machines together."""

    inference: list[InferenceRow] = field(default_factory=list)
    latency: list[LatencyRow] = field(default_factory=list)
    served: list[ServedRow] = field(default_factory=list)
    configurations: list[ConfigurationRow] = field(default_factory=list)
    baselines: list[BaselineRow] = field(default_factory=list)
    tokens: list[Truncation] = field(default_factory=list)
    epochs: list[PredictedEpoch] = field(default_factory=list)
    profiles: list[ProfileVerdict] = field(default_factory=list)

    @classmethod
    def of(cls, sections: Sequence[SectionResult]) -> Self:
        rows = [row for section in sections for table in section.rows.values() for row in table]
        return cls(
            inference=only(InferenceRow, rows),
            latency=only(LatencyRow, rows),
            served=only(ServedRow, rows),
            configurations=only(ConfigurationRow, rows),
            baselines=only(BaselineRow, rows),
            tokens=_from_table(Truncation, "tokens", sections),
            epochs=_from_table(PredictedEpoch, "epochs", sections),
            profiles=_from_table(ProfileVerdict, "profiles", sections),
        )

    def about(self, dataset: str) -> "Evidence":
        """All profiles are kept, because one from another dataset is better than none."""
        return Evidence(
            inference=[row for row in self.inference if row.dataset == dataset],
            latency=[row for row in self.latency if row.dataset == dataset],
            served=[row for row in self.served if row.dataset == dataset],
            configurations=[row for row in self.configurations if row.dataset == dataset],
            baselines=[row for row in self.baselines if row.dataset == dataset],
            tokens=[row for row in self.tokens if row.dataset == dataset],
            epochs=[row for row in self.epochs if row.dataset == dataset],
            profiles=self.profiles,
        )


def only(kind: type[Kind], rows: Iterable[object]) -> list[Kind]:
    return [row for row in rows if isinstance(row, kind)]


def _from_table(kind: type[Kind], name: str, sections: Sequence[SectionResult]) -> list[Kind]:
    """Read a table by its public columns. An empty cell leaves its field at the default."""
    tables = [section.tables[name] for section in sections if name in section.tables]
    return [
        kind.of({str(column): value for column, value in cells.items() if value is not None})
        for table in tables
        for cells in table.to_dict("records")
    ]
