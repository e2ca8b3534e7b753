"""Sampling the host and its GPU while something runs."""

import threading
import time
from collections.abc import Callable
from typing import Self

import psutil

from transformerbench.measure.gpu import MIB, SENSORS, Gpu
from transformerbench.measure.host import Rapl, cpu_seconds
from transformerbench.measure.timer import Timer
from transformerbench.storage.records import (
    SHORTEST_CPU_WINDOW,
    SHORTEST_GPU_WINDOW,
    TelemetrySample,
)

INTERVAL_SECONDS = 0.5
LONGEST_INTERVAL_SECONDS = 20.0
# The interval grows with the job's age, so that a day's readings fit in a record.
AGE_OVER_INTERVAL = 1000
# It also grows where the driver is slow to answer, to keep the sampler's share of a core to this.
MOST_CPU_SHARE = 0.003


class Telemetry:
    """Reads once on entry, then at intervals, and once on exit."""

    def __init__(self, gpu: Gpu | None) -> None:
        self.readings: list[TelemetrySample] = []
        self._gpu, self._rapl = gpu, Rapl()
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
        cost = 0.0
        while not self._stop.wait(interval(self.readings[-1].seconds, cost)):
            before = time.thread_time()
            self._read()
            cost = time.thread_time() - before

    def _read(self) -> None:
        seconds = time.perf_counter() - self._start
        sensed = {field: self._gpu.read(field) for field in SENSORS} if self._gpu else {}
        window = seconds - self.readings[-1].seconds if self.readings else 0.0
        before, self._cpu = self._cpu, cpu_seconds()
        busy, total = self._cpu.busy - before.busy, self._cpu.total - before.total
        memory = psutil.virtual_memory()
        self.readings.append(
            TelemetrySample(
                seconds=seconds,
                # The kernel counts CPU time in ticks of 10 ms, too coarse for a short window.
                host_cpu_share=busy / total if window >= SHORTEST_CPU_WINDOW and total else None,
                host_memory_mib=(memory.total - memory.available) / MIB,
                cpu_energy_j=self._rapl.joules(),
                **sensed,
            )
        )


def interval(age: float, cost: float) -> float:
    """The wait after a reading that took `cost` seconds of CPU time."""
    longer = max(age / AGE_OVER_INTERVAL, cost / MOST_CPU_SHARE)
    return max(INTERVAL_SECONDS, min(longer, LONGEST_INTERVAL_SECONDS))


def senses_energy(gpu: Gpu | None) -> bool:
    sensors = [Rapl().joules(), gpu and gpu.read("gpu_energy_j"), gpu and gpu.read("gpu_power_w")]
    return any(value is not None for value in sensors)


def run_metered(
    work: Callable[[], object], timer: Timer, gpu: Gpu | None
) -> tuple[int, list[TelemetrySample]]:
    """Repeat `work` for as long as a sensor needs. Gives the count, and the readings."""
    count, spent = 0, 0.0
    with Telemetry(gpu) as telemetry:
        while spent < SHORTEST_GPU_WINDOW:
            spent += timer.once(work)[1]
            count += 1
    return count, telemetry.readings
