"""Sampling the host and its GPU while a job runs."""

import threading
import time
from typing import Self

import psutil

from transformerbench.measure.gpu import MIB, Gpu
from transformerbench.measure.load import cpu_seconds
from transformerbench.results.record import Reading

INTERVAL_SECONDS = 0.5
# The kernel counts CPU time in ticks of 10 ms, too coarse for a shorter window.
SHORTEST_CPU_WINDOW = 0.1


class Telemetry:
    """Reads once on entry, then at a steady pace, and once on exit."""

    def __init__(self, gpu: Gpu | None) -> None:
        self.readings: list[Reading] = []
        self._gpu = gpu
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._start = time.perf_counter()
        self._cpu = cpu_seconds()

    def __enter__(self) -> Self:
        self._read()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._read()

    def _sample(self) -> None:
        while not self._stop.wait(INTERVAL_SECONDS):
            self._read()

    def _read(self) -> None:
        seconds = time.perf_counter() - self._start
        window = seconds - self.readings[-1].seconds if self.readings else 0.0
        before, self._cpu = self._cpu, cpu_seconds()
        busy, total = self._cpu.busy - before.busy, self._cpu.total - before.total
        memory = psutil.virtual_memory()
        self.readings.append(
            Reading(
                seconds=seconds,
                host_cpu_share=busy / total if window >= SHORTEST_CPU_WINDOW and total else None,
                host_memory_mib=(memory.total - memory.available) / MIB,
                gpu_busy_share=self._gpu.busy_share() if self._gpu else None,
                gpu_memory_mib=self._gpu.memory_used_mib() if self._gpu else None,
            )
        )
