"""The host: its hardware, how busy its CPU is, and the energy that its processors use."""

import os
import platform
import re
import resource
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import psutil

from transformerbench.measure.gpu import Gpu
from transformerbench.storage.records import Machine

SHORTEST_WINDOW_SECONDS = 0.5
SIBLINGS = "TRANSFORMERBENCH_SIBLINGS"  # the ids of the processes that train with this one

POWERCAP = Path("/sys/class/powercap")


def peak_resident_mib() -> float:
    """Of this process, since it began."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def describe_machine(gpu: Gpu | None) -> Machine:
    cpu, model_number = _cpu()
    return Machine(
        cpu=cpu,
        cpu_model_number=model_number,
        architecture=platform.machine(),
        logical_cores=psutil.cpu_count() or 1,
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        gpus=[gpu.name] if gpu else [],
    )


def _cpu() -> tuple[str, str]:
    """The CPU's name and numbers. Virtual machines give several generations one name."""
    if sys.platform == "darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip(), ""
    info = dict(re.findall(r"^(.+?)\t*: (.*)$", Path("/proc/cpuinfo").read_text("utf-8"), re.M))
    numbers = [info[f] for f in ("cpu family", "model", "CPU implementer", "CPU part") if f in info]
    return info.get("model name", platform.machine()), "/".join(numbers)


class CpuSeconds(NamedTuple):
    busy: float  # includes the time that a hypervisor gave to other guests
    total: float


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(psutil.cpu_count() or 1))


def cpu_seconds(cores: Collection[int] | None = None) -> CpuSeconds:
    busy = idle = 0.0
    for core, times in enumerate(psutil.cpu_times(percpu=True)):
        if cores is None or core in cores:
            spent = times._asdict()
            idle += spent.pop("idle") + spent.pop("iowait", 0.0)
            # Linux counts guest time a second time, inside user time.
            busy += sum(value for name, value in spent.items() if not name.startswith("guest"))
    return CpuSeconds(busy, busy + idle)


class OtherLoad:
    """Watches the cores that this process may use, from the moment it is made.

    `workers` are the ids of processes whose work counts as its own.
    """

    def __init__(self, workers: Collection[int] = ()) -> None:
        self._workers = workers
        self._start = time.perf_counter()
        self._others = self._others_seconds()

    def cores(self) -> float | None:
        """The mean number of cores that others kept busy, or `None` if it is too soon to tell."""
        window = time.perf_counter() - self._start
        if window < SHORTEST_WINDOW_SECONDS:
            return None
        return max(0.0, self.seconds() / window)

    def seconds(self) -> float:
        """The CPU time that others have used, give or take the system's ticks."""
        return self._others_seconds() - self._others

    def _others_seconds(self) -> float:
        pids = [*self._workers, *map(int, os.environ.get(SIBLINGS, "").split())]
        siblings = map(psutil.Process, pids)
        own = time.process_time() + sum(sum(each.cpu_times()[:2]) for each in siblings)
        return float(cpu_seconds(allowed_cores()).busy - own)


class Rapl:
    """A counter wraps around after some minutes at full load, so read it more often than that."""

    def __init__(self) -> None:
        self._joules = 0.0
        try:
            # The other zones are parts of a package, or hold all of them.
            zones = sorted(POWERCAP.glob("intel-rapl:*"))
            self._zones = [z for z in zones if (z / "name").read_bytes().startswith(b"package")]
            self._ranges = self._read("max_energy_range_uj")
            self._counts = self._read("energy_uj")
        except (OSError, ValueError):
            self._zones = []

    def joules(self) -> float | None:
        """Since this was made."""
        if not self._zones:
            return None
        try:
            counts = self._read("energy_uj")
        except (OSError, ValueError):
            return None
        for now, before, wrap in zip(counts, self._counts, self._ranges, strict=True):
            microjoules = now - before if now >= before else now - before + wrap
            self._joules += microjoules / 1e6
        self._counts = counts
        return self._joules

    def _read(self, name: str) -> list[int]:
        return [int((zone / name).read_bytes()) for zone in self._zones]
