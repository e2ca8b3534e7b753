"""The `serving` section, and the settings of its two jobs."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat

from transformerbench.models.batcher import QUEUE_SIZE
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.study.gpus import GpuList, prices_of
from transformerbench.study.settings import Axis, FinalistSection, Processes, Share

FEWEST_REQUESTS = 100  # in a trial, so that it has a 99th percentile


class Load(BaseModel):
    """What the measurement and the prediction share."""

    p99_ms: float
    batch_sizes: list[int]
    seconds: float
    task: str | None = None  # of a model of the study
    remote_code: bool = False  # whether a saved classifier may run its own code


class ServingJob(Load):
    waits_ms: list[float]
    processes: list[int] | None
    c_compiler: dict[str, Any] | None  # which decides the engines that `Runner` can choose


class ReplayJob(Load):
    seed: int
    gpus: list[GpuSpec]
    catalogue: str  # a digest of the files of GPUs and of their efficiencies


class Traffic(BaseModel):
    """Of these, only the limit reaches a job. The rest is applied in aggregation."""

    requests_per_second: PositiveFloat
    p99_ms: PositiveFloat
    headroom: Annotated[Share, Field(lt=1)] = 0.2


class ServingSection(Traffic, FinalistSection):
    batch_sizes: Axis[Annotated[int, Field(gt=0, le=QUEUE_SIZE)]] = [1, 8, 32, 128]
    waits_ms: Axis[NonNegativeFloat] = [0, 2]
    processes: Axis[Processes] | None = None
    seconds: PositiveFloat = 4
    gpus: GpuList | None = None

    def needs_models(self) -> bool:
        """It can serve a saved classifier instead, which the plan knows of."""
        return False

    def has_prices(self) -> bool:
        return bool(prices_of(self.gpus or []))
