"""What a profiling job recorded. The trace itself lies beside the record."""

from transformerbench.measure.benchmark import Measured
from transformerbench.storage.records import Outcome


class Profile(Measured, Outcome):
    rows: int
    tokens: int
    positions: int | None = None  # tokens plus padding
    load_seconds: float | None = None  # of the model and its tokenizer, into host memory
    tokenize_seconds: float | None = None
    copy_seconds: float | None = None  # of the weights, to the device
    traced_seconds: float | None = None  # the pass or step that the trace holds
    plain_seconds: list[float] = []  # the same work without the profiler
