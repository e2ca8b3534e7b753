"""The raw samples of a scaling job."""

from itertools import product

from pydantic import BaseModel

from transformerbench.experiments.scaling.config import ScalingSettings
from transformerbench.measure.benchmark import Measured
from transformerbench.storage.records import Outcome

SINGLE = "single"


class ParallelConfig(Outcome):
    """One strategy on a number of processes."""

    strategy: str
    processes: int
    step_seconds: list[list[float]] = []  # by launch, then by step: the slowest process's
    losses: list[float] = []  # of every step of the first launch
    gradient_norms: list[float] = []  # likewise, before clipping
    loss_error: float | None = None  # the widest gap to the single process's losses
    peak_mib: float | None = None  # of the fullest process
    communication_share: float | None = None  # of a profiled step, as the processes' mean


def parallel_configs(settings: ScalingSettings) -> list[ParallelConfig]:
    """The single process comes first, since the others are checked against it."""
    cells = product(settings.strategies, settings.processes)
    several = [ParallelConfig(strategy=name, processes=count) for name, count in cells if count > 1]
    return [ParallelConfig(strategy=SINGLE, processes=1), *several]


class Scaling(Measured):
    teams: list[ParallelConfig]  # the configurations, under the name that stored records have
    length: int  # which the model's limit may have shortened
    threads: int  # of each process
    cores: int  # that all of them share


class RankResult(BaseModel):
    """What one process of a parallel configuration saw."""

    length: int
    losses: list[float]  # this process's part of each step's loss
    gradient_norms: list[float]
    seconds: list[float]
    peak_mib: float | None
    other_cores: float | None
    communication_share: float | None = None
    unused: list[str] = []  # weights that no loss reaches
