"""Describing this machine's hardware."""

import platform
import re
import subprocess
import sys
from pathlib import Path

import psutil

from transformerbench.measure.gpu import Gpu
from transformerbench.results.record import Machine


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
