"""What serving's jobs store: trials under load, as measured or as replayed."""

from typing import Any

from pydantic import BaseModel

from transformerbench.measure.benchmark import Measured
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.storage.records import Outcome


class Setting(BaseModel, frozen=True):
    """How one machine is split into processes, and how each of them batches."""

    processes: int = 1
    threads: int | None = None  # of each process
    batch_size: int
    wait_ms: float = 0


class Trial(BaseModel):
    """Requests that arrive at one rate. A percentile is `None` if too many got no answer."""

    setting: Setting
    rate: float  # requests a second, to the whole machine
    requests: int
    p50_ms: float | None
    p99_ms: float | None
    holds: bool


class Capacity(Outcome):
    highest: Trial | None = None  # `None` if no rate holds the limit
    curve: list[Trial] = []  # the same setting at lower and higher rates
    unloaded_p99_ms: float | None = None  # of a text at the 99th percentile of length, alone


class MeasuredCapacity(Measured, Capacity):
    saved: str | None = None  # the winner's name, if the saved classifier was served
    options: dict[str, Any] = {}  # of `Runner`, with the engine that it chose
    search: list[Trial] = []
    peak_mib: float | None = None  # of one process in the host's memory
    skipped_processes: list[int] = []  # for lack of memory
    lengths: list[int] = []  # of the texts in tokens, unless the model is TF-IDF
    rows_per_request: int = 1  # each of that length
    host_seconds: float = 0  # for one text's tokenizing and its way through `Batcher`


class CapacityForecast(Capacity):
    gpu: GpuSpec
    rate_low: float | None = None
    rate_high: float | None = None
    basis: str | None = None  # of the GPU's efficiency


class Replayed(Outcome):
    engine: str | None = None
    dtype: str | None = None
    forecasts: list[CapacityForecast] = []
