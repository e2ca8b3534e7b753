"""What the frontier's jobs are asked and store: which lengths fit, as measured or as predicted."""

from typing import Literal

from pydantic import BaseModel

from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.records import Bracket, Change, Curve, Efficiency, Memory, Workload
from transformerbench.storage.records import Outcome

CPU_BUDGET_MIB = 4096  # by default, unless the host is small

Failure = Literal[
    "out of memory", "over the budget", "too near the budget", "spilled into host memory"
]


class Search(BaseModel):
    """What the measured and the predicted frontier share."""

    workload: Workload
    batch_sizes: list[int]
    max_length: int | None


class PredictJob(Search):
    cards: list[GpuSpec]  # stored results use this name for the GPUs
    catalogue: str  # a digest of the files of GPUs and of their efficiencies


class FrontierJob(Search):
    budget_mib: float | None
    resolution: float


class Edge(Bracket):
    """One batch size's point on a predicted frontier."""

    memory: Memory  # at the longest fit or, without one, at one token
    change: Change | None  # the smallest that would fit the longest length searched


class FrontierForecast(Outcome):
    """The prediction for one GPU."""

    card: GpuSpec  # stored results use this name for the GPU
    efficiency: Efficiency | None = None
    edges: list[Edge] = []
    curves: list[Curve] = []


class Frontier(Outcome):
    """What the model decides about the search, whether that is measured or predicted."""

    attention: str | None = None
    longest_searched: int | None = None
    lora_modules: list[str] = []


class PredictedFrontier(Frontier):
    lengths: list[int] = []
    packs: bool = False  # the packed engines would take the model
    forecasts: list[FrontierForecast] = []
    notes: list[str] = []


class MemoryProbe(BaseModel):
    """Several real steps in a fresh process."""

    batch_size: int
    length: int
    failure: Failure | None = None
    allocated_mib: float | None = None  # on CUDA, as is the next
    reserved_mib: float | None = None
    used_mib: float | None = None  # with the context on CUDA; the resident set on the CPU
    context_mib: float = 0  # as it was at the start
    room_mib: float | None = None  # what the GPU had for this process, its context included
    step_seconds: float | None = None  # the quickest, which only serves to notice a spill


class MeasuredFrontier(Frontier):
    capacity_mib: float | None = None
    budgeted: bool = False  # the capacity is a budget, and not all of the GPU
    allocator_settings: str | None = None
    brackets: list[Bracket] = []
    predicted: list[Bracket] = []  # for this GPU and capacity; on CUDA only
    probes: list[MemoryProbe] = []
    other_gpu_processes: int | None = None
