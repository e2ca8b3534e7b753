"""The measured peaks of a device, and the names by which our traces are annotated."""

from typing import Literal

from transformerbench.measure.benchmark import Measured
from transformerbench.storage.records import Outcome

Quantity = Literal["matrix", "memory", "read", "launch", "copy"]

# What the profiler calls a module's span under `with_stack`. Our own traces do likewise.
MODULE = "nn.Module: "
TRACE_NOTES = "transformerbench"  # the key of what we add to a trace's metadata


class PeakProbe(Outcome):
    """One workload of one size. A peak is the best call of all the probes of its kind."""

    quantity: Quantity
    dtype: str | None = None
    amount: int = 0  # the FLOPs, bytes or operators of a call
    seconds: list[float] = []


class MeasuredPeaks(Measured):
    probes: list[PeakProbe]
