"""NVIDIA GPUs as NVML sees them, without torch."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from transformerbench.errors import UserError

MIB = 2**20
NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
DRIVER_NODE = Path("/dev/nvidiactl")  # shows a GPU even where NVML is missing

Value = TypeVar("Value")


def _optional(read: Callable[[], Value]) -> Value | None:
    """MIG, WSL and laptops each lack some fields. One that is missing costs no other."""
    try:
        return read()
    except pynvml.NVMLError:
        return None


@dataclass(frozen=True)
class Gpu:
    handle: Any
    uuid: str
    name: str

    def capability(self) -> tuple[int, int] | None:
        return _optional(lambda: pynvml.nvmlDeviceGetCudaComputeCapability(self.handle))

    def memory_used_mib(self) -> float | None:
        return _optional(lambda: pynvml.nvmlDeviceGetMemoryInfo(self.handle).used / MIB)

    def busy_share(self) -> float | None:
        """The share of time in which any kernel ran, not how full the chip was."""
        return _optional(lambda: pynvml.nvmlDeviceGetUtilizationRates(self.handle).gpu / 100)

    def processes(self) -> int | None:
        return _optional(lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)))

    def driver(self) -> str | None:
        return _optional(pynvml.nvmlSystemGetDriverVersion)

    def driver_cuda_major(self) -> int | None:
        return _optional(lambda: pynvml.nvmlSystemGetCudaDriverVersion() // 1000)


def _describe(handle: Any) -> Gpu:
    return Gpu(handle, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))


def visible_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES allows. A number there is NVML's index."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not (first.isdecimal() or first.startswith(("GPU-", "MIG-"))):
        return None
    try:
        pynvml.nvmlInit()
        if first.startswith("MIG-"):
            return _describe(pynvml.nvmlDeviceGetHandleByUUID(first))
        for index in range(pynvml.nvmlDeviceGetCount()):
            if first == str(index) or not first.isdecimal():
                gpu = _describe(pynvml.nvmlDeviceGetHandleByIndex(index))
                if first.isdecimal() or gpu.uuid.startswith(first):
                    return gpu
    except pynvml.NVMLError as error:
        if error.value not in NO_DRIVER or DRIVER_NODE.exists():
            raise UserError(
                f"The NVIDIA driver does not answer ({error}). Restart the machine or mend the "
                'driver. To measure without the GPU, set CUDA_VISIBLE_DEVICES="".'
            ) from error
    return None
