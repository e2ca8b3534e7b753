"""The raw samples of an inference job."""

from collections.abc import Sequence
from itertools import product

from pydantic import BaseModel

from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.measure.benchmark import Measured
from transformerbench.measure.settling import is_ratio_settled, relative_time
from transformerbench.storage.records import Outcome, TelemetrySample
from transformerbench.study.grid import InferenceSettings


class Cell(Outcome):
    """One cell of the grid. Only a candidate whose status is `ok` is timed."""

    engine: str
    dtype: str
    attention: str = "sdpa"
    threads: int | None = None  # the study's, unless the section sweeps them
    max_length: int | None = None
    batch_size: int
    tokens: int | None = None  # after `max_length`
    batches: int | None = None
    relative_error: float | None = None
    # Only where the dtype or truncation may change outputs: the mean over rows, and the least.
    agreement: float | None = None
    worst_agreement: float | None = None
    # Likewise, for vectors: the share of each row's `neighbours` nearest rows that stay so.
    neighbour_overlap: float | None = None
    neighbours: int | None = None
    peak_mib: float | None = None
    load_seconds: float | None = None
    setup_seconds: float | None = None  # converting, exporting or compiling, with nothing cached
    first_call_seconds: float | None = None
    positions: int | None = None  # tokens plus padding, in the sample
    file_positions: int | None = None  # the same for the whole file
    pass_seconds: list[list[float]] = []  # by process, then by round
    # Of the calibration workload, around each of those passes. The first release has none.
    calibration_seconds: list[list[float]] = []
    request_seconds: list[float] = []  # of single rows; kept by the first of its batch sizes
    metered_passes: int = 0  # run alone under an energy sensor, if the machine has one
    metered: list[TelemetrySample] = []

    @property
    def relative_times(self) -> list[float]:
        """By process."""
        return list(map(relative_time, self.pass_seconds, self.calibration_seconds))

    @property
    def setting(self) -> tuple[object, ...]:
        """All that it is, but for the batch size."""
        return self.engine, self.dtype, self.attention, self.threads, self.max_length


def grid(settings: InferenceSettings) -> list[Cell]:
    counts: Sequence[int | None] = settings.threads or [None]
    return [
        Cell(
            engine=engine,
            dtype=dtype,
            attention=attention,
            threads=threads,
            max_length=length,
            batch_size=size,
        )
        for engine, dtype in settings.engines_and_dtypes()
        for attention, threads, length in product(settings.attentions, counts, settings.max_lengths)
        for size in (settings.batch_sizes if ENGINE_TRAITS[engine].batches else [1])
    ]


class Inference(BaseModel):
    rows: int
    tokens: int
    file_rows: int
    candidates: list[Cell]
    yardstick_seconds: list[float]  # of the calibration workload, by process; it shows drift
    other_cores: list[float | None]  # CPU cores that other programs kept busy, by process
    other_gpu_processes: int | None
    adaptive: bool = False  # processes were added until the intervals were narrow


class Entrant(BaseModel):
    """One model in one setting, in a head-to-head."""

    job: str  # the key of the model's inference job
    candidate: Cell  # with only the samples of the head-to-head


class Heat(Outcome):
    """Models that take turns."""

    entrants: list[Entrant]

    @property
    def relative_times(self) -> list[list[float]]:
        """Of each further entrant against the first, by process."""
        first, *others = (entrant.candidate.pass_seconds for entrant in self.entrants)
        return [list(map(relative_time, seconds, first)) for seconds in others]

    @property
    def is_settled(self) -> bool:
        return all(map(is_ratio_settled, self.relative_times))


class HeadToHead(Measured, Outcome):
    heats: list[Heat] = []
    adaptive: bool = False  # as in `Inference`
