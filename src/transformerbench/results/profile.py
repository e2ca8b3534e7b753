"""What a profiling job recorded. The trace itself lies beside the record."""

from transformerbench.results.record import Outcome


class Profile(Outcome):
    rows: int
    tokens: int
    other_cores: float | None = None
    other_gpu_processes: int | None = None
