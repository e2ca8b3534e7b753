"""The rows of capacity.csv: how much traffic one machine takes, and how many are needed."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from transformerbench.jobs.rows import JobRow, hidden
from transformerbench.wording import counted


@dataclass(kw_only=True)
class CapacityRow(JobRow):
    """One model on one kind of hardware. A replica is one such machine, or one such GPU."""

    source: str = ""  # measured or predicted
    target: str = ""  # the GPU's name, or the device
    requests_per_second: float | None = None  # one replica's highest; 0 if none holds the limit
    requests_per_second_low: float | None = None
    requests_per_second_high: float | None = None
    p50_ms: float | None = None
    p99_ms: float | None = None
    unloaded_p99_ms: float | None = None
    replicas: int | None = None
    replicas_low: int | None = None
    replicas_high: int | None = None
    cost_per_million: float | None = None
    price_per_hour: float | None = None
    asked_requests_per_second: float = math.nan
    asked_p99_ms: float = math.nan
    headroom: float = math.nan
    engine: str | None = None
    dtype: str | None = None
    processes: int | None = None
    threads: int | None = None
    batch_size: int | None = None
    wait_ms: float | None = None
    requests: int | None = None  # in the trial at the highest rate
    memory_gb: float | None = None  # of a GPU
    basis: str | None = None  # of its efficiency
    code: str | None = None
    cores: tuple[int, int] = hidden((0, 0))  # the study's threads, and the machine's logical cores
    lowest_rate: float | None = hidden()  # that was tried

    @property
    def on_gpu(self) -> bool:
        return self.source == "predicted" or self.device == "cuda"

    @property
    def is_part_of_machine(self) -> bool:
        """Half of the logical cores are all the real ones, where each has two threads."""
        return not self.on_gpu and 2 * self.cores[0] < self.cores[1]

    def is_replaced_by(self, measured: Iterable["CapacityRow"]) -> bool:
        """A prediction gives way to a measurement on the same GPU."""
        own = self.model, self.dataset, self.target
        alike = (row for row in measured if (row.model, row.dataset, row.target) == own)
        return self.source == "predicted" and any(row.status == "ok" for row in alike)

    def replicas_for(self, rate: float | None) -> int | None:
        """If one takes at most `rate`, of which the headroom is kept free."""
        if not rate:
            return None
        return math.ceil(round(self.asked_requests_per_second / rate / (1 - self.headroom), 9))

    @property
    def hours_per_million(self) -> float | None:
        """That the replicas are paid for, idle time included, at the asked traffic."""
        return self.replicas and self.replicas * 1e6 / self.asked_requests_per_second / 3600

    @property
    def place(self) -> str:
        if self.source == "predicted":
            return f"the {self.target}"
        return "this CPU" if self.target == "cpu" else f"this {self.target}"

    def hardware(self, named: bool) -> str:
        """All of its replicas. `named` says that the study names its machines."""
        assert self.replicas
        if self.is_part_of_machine:
            return f"{counted(self.replicas, 'replica')} of {counted(self.cores[0], 'CPU thread')}"
        if self.on_gpu:
            return (
                f"{self.replicas:,} {self.target} GPUs"
                if self.replicas > 1
                else f"one {self.target}"
            )
        machines = f"{self.replicas:,} machines" if self.replicas > 1 else "one machine"
        return f"{machines} like {self.machine if named else 'this one'}"

    def setting(self) -> str:
        words = [self.engine or "", self.dtype or ""]
        if self.processes and self.threads and self.target == "cpu":
            split = counted(self.processes, "process", "processes")
            words.append(f"{split} of {counted(self.threads, 'thread')}")
        elif (self.processes or 1) > 1:
            words.append(f"{self.processes} processes")
        if self.batch_size:
            words.append(
                "no batching" if self.batch_size == 1 else f"batches up to {self.batch_size}"
            )
        if self.wait_ms:
            words.append(f"waiting {self.wait_ms:g} ms")
        return ", ".join(filter(None, words))
