"""What a profiler trace comes to. Every time is in milliseconds."""

from typing import Literal

from pydantic import BaseModel

Clock = Literal["gpu", "host"]


class TraceJob(BaseModel):
    sha256: str  # of the file, when the job was planned


class Kernel(BaseModel):
    name: str
    calls: int
    ms: float
    busy_ms: float  # with each moment shared equally among all that ran in it


class Line(BaseModel):
    """The calls of one operator with one shape, in one part of the model."""

    group: str
    operator: str
    shape: str
    calls: int
    ms: float  # the GPU time that it launched itself, or its self time on the host
    busy_ms: float  # as for a kernel; these add up to the trace's busy time
    flops: int | None  # `None` without shapes, or for an operator that has no formula
    bytes: int | None
    matrix_dtype: str | None  # what it multiplies matrices in, if it does
    kernels: list[Kernel]


class Traced(BaseModel):
    clock: Clock  # "gpu" whenever the trace holds work done on one
    unavailable: str | None  # why it does not
    gpu: str | None
    launches: bool  # whether the host called a GPU's runtime
    steps: int | None  # of the profiler's schedule
    busy_ms: float
    idle_ms: dict[str, float]  # by cause
    waits_most_in: str | None  # the operator whose synchronising idled the GPU longest
    lines: list[Line]  # costliest first
    notes: list[str]
