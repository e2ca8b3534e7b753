"""The rows of the inference tables. `evidence` explains the subclasses for rows that are `ok`."""

from dataclasses import dataclass, fields
from typing import Any

from transformerbench.classify.metrics import ScoreColumns
from transformerbench.engines.traits import PLAIN_ENGINE
from transformerbench.jobs.rows import JobRow, hidden
from transformerbench.measure.statistics import Estimate, paired_speedup
from transformerbench.storage.records import Status, TelemetrySample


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
    def serving(self) -> dict[str, Any]:
        """Its fields as a `ServingRow`."""
        return {each.name: getattr(self, each.name) for each in fields(ServingRow)}

    @property
    def output_key(self) -> tuple[object, ...]:
        """Equal for rows that give the same outputs, whatever their threads and batch size."""
        return *where(self), self.engine, self.dtype, self.attention, self.max_length


@dataclass(kw_only=True)
class ConclusionRow(ServingRow):
    """What follows from timed rows. It has no outcome or record of its own to show."""

    batch_size: int = 0
    status: Status = hidden("ok")
    reason: str | None = hidden()
    record: str | None = hidden()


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
    neighbour_overlap: float | None = None
    neighbours: int | None = None
    eligible: bool | None = None  # whether its agreement allows it to be recommended
    shown_faster: bool | None = None  # than the best exact setting, if it changes the outputs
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
    max_rows: int | None = hidden()
    sweeps_threads: bool = hidden(False)  # and does not take the study's
    paired: bool = hidden(False)  # its dataset has pairs of texts
    adaptive: bool = hidden(False)  # processes were added until the intervals were narrow
    drift: float = hidden(1.0)  # how much slower the machine was than in the dataset's mean job
    # In each heat of the head-to-head that it took part in, its passes by process and round.
    heats: dict[int, list[list[float]]] = hidden({})
    request_seconds: list[float] = hidden([])
    # The readings of an energy sensor, and how many rows it ran under that.
    metered: tuple[list[TelemetrySample], int] = hidden(([], 0))

    @property
    def is_unproven(self) -> bool:
        """It changes the outputs, for no gain that has been shown."""
        return self.shown_faster is not None and not self.shown_faster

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

    def against(self, other: "TimedRow") -> Estimate:
        """Its speed-up over another setting of the same job."""
        return paired_speedup(self.medians, other.medians, self.adaptive)


@dataclass(kw_only=True)
class LatencyRow(ServingRow):
    """A row of latency.csv. A percentile is `None` if too few samples lie beyond it."""

    requests: int = 0
    p50_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None


@dataclass(kw_only=True)
class ServedRow(ScoreColumns, ServingRow):
    """A row of served.csv: the scores of a fold under one inference setting."""

    task: str = hidden("classification")
    threads: int | None = hidden()
    method: str = ""
    trained: str | None = None  # the fold's configuration; `None` if it could not be trained
    held_out_rows: int | None = None
    fold_accuracy: float | None = None  # as the training loop scored it
    fold_f1: float | None = None
    fold_f1_micro: float | None = None
    fold_spearman: float | None = None
    fold_pearson: float | None = None
    fold_rmse: float | None = None
    fold_r2: float | None = None
    same_labels: float | None = None

    @property
    def as_trained(self) -> ScoreColumns:
        return ScoreColumns(**{name: getattr(self, f"fold_{name}") for name in self.scores})


@dataclass(kw_only=True)
class ScoredServing(ServedRow):
    held_out_rows: int
