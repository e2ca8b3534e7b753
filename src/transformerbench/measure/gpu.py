"""NVIDIA GPUs as NVML sees them, and whether the installed torch can use them. Needs no torch."""

import importlib.util
import os
import runpy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from transformerbench.errors import Message, UserError

MIB = 2**20
WHOLE_UUID = 40  # characters; CUDA also takes the start of one
NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
DRIVER_NODE = Path("/dev/nvidiactl")  # shows a GPU even where NVML is missing

# Being idle, or holding a clock that the owner set, is no throttling.
THROTTLING = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}

Value = TypeVar("Value")

OLDEST_FOR_ANY_BUILD = (5, 0)
OLDEST_FOR_CUDA_13 = (7, 5)
TOO_NEW_FOR_CUDA_12_6 = (10, 0)
INSTEAD: Message = "To measure the CPU instead, set `device: cpu`."


def _optional(read: Callable[[], Value]) -> Value | None:
    """MIG, WSL and laptops each lack some fields. One that is missing costs no other."""
    try:
        return read()
    except pynvml.NVMLError:
        return None


def _renamed(new: str, old: str, *arguments: object) -> Any:
    """Old drivers lack the new name of a call, and CUDA 14 drops the old one."""
    for name in (new, old):
        call = getattr(pynvml, name, None)
        if call and (value := _optional(partial(call, *arguments))) is not None:
            return value
    return None


@dataclass(frozen=True)
class Gpu:
    handle: Any
    uuid: str
    name: str

    def capability(self) -> tuple[int, int] | None:
        return _optional(lambda: pynvml.nvmlDeviceGetCudaComputeCapability(self.handle))

    def memory_used_mib(self) -> float | None:
        """By all programs. Only version 2 of the call tells the driver's reserve apart."""
        memory = _optional(
            lambda: pynvml.nvmlDeviceGetMemoryInfo(self.handle, pynvml.nvmlMemory_v2)
        )
        # NVML's header leaves it open whether `used` includes the reserve.
        return None if memory is None else (memory.total - memory.free - memory.reserved) / MIB

    def read(self, sensor: str) -> Any:
        """One of `SENSORS`."""
        return _optional(partial(SENSORS[sensor], self))

    def throttling(self) -> list[str] | None:
        names = (
            "nvmlDeviceGetCurrentClocksEventReasons",
            "nvmlDeviceGetCurrentClocksThrottleReasons",
        )
        bits = _renamed(*names, self.handle)
        return None if bits is None else [why for mask, why in THROTTLING.items() if bits & mask]

    def processes(self) -> int | None:
        return _optional(lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)))

    def driver(self) -> str | None:
        return _optional(pynvml.nvmlSystemGetDriverVersion)

    def driver_cuda_major(self) -> int | None:
        return _optional(lambda: pynvml.nvmlSystemGetCudaDriverVersion() // 1000)


# By the fields of a telemetry sample.
SENSORS: dict[str, Callable[[Gpu], object]] = {
    # Since the driver was loaded, on Volta and later. It is first, so that it is read at the
    # sample's own time.
    "gpu_energy_j": lambda gpu: pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu.handle) / 1000,
    "gpu_power_w": lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu.handle) / 1000,
    # The share of time in which any kernel ran, not how full the chip was.
    "gpu_busy_share": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu.handle).gpu / 100,
    "gpu_memory_mib": Gpu.memory_used_mib,
    "gpu_temperature_c": lambda gpu: _renamed(
        "nvmlDeviceGetTemperatureV",
        "nvmlDeviceGetTemperature",
        gpu.handle,
        pynvml.NVML_TEMPERATURE_GPU,
    ),
    "gpu_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu.handle, pynvml.NVML_CLOCK_SM),
    "gpu_memory_clock_mhz": lambda gpu: pynvml.nvmlDeviceGetClockInfo(
        gpu.handle, pynvml.NVML_CLOCK_MEM
    ),
    "gpu_throttling": Gpu.throttling,
    "gpu_processes": Gpu.processes,
}


def _describe(handle: Any) -> Gpu:
    return Gpu(handle, pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))


def visible_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES allows. A number there is NVML's index."""
    return _named(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip())


def alike_gpus() -> list[Gpu]:
    """All visible GPUs of the first one's model. Another model would be another machine."""
    if not (first := visible_gpu()):
        return []
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else map(str, range(pynvml.nvmlDeviceGetCount()))
    found = {}
    for name in names:
        with suppress(UserError):  # a GPU that this user may not open
            if not (gpu := _named(name.strip())):
                break  # as CUDA does
            found[gpu.uuid] = gpu
    return [gpu for gpu in found.values() if gpu.name == first.name]


def _named(name: str) -> Gpu | None:
    if not (name.isdecimal() or name.startswith(("GPU-", "MIG-"))):
        return None
    try:
        pynvml.nvmlInit()
        # Going through the list would trip over a GPU that this user may not open.
        if name.startswith("MIG-") or len(name) == WHOLE_UUID:
            return _describe(pynvml.nvmlDeviceGetHandleByUUID(name))
        for index in range(pynvml.nvmlDeviceGetCount()):
            if name == str(index) or not name.isdecimal():
                gpu = _describe(pynvml.nvmlDeviceGetHandleByIndex(index))
                if name.isdecimal() or gpu.uuid.startswith(name):
                    return gpu
    except pynvml.NVMLError as error:
        if error.value not in NO_DRIVER or DRIVER_NODE.exists():
            raise UserError(
                f"The NVIDIA driver does not answer ({error}). Restart the machine or repair the "
                'driver. To measure without the GPU, set CUDA_VISIBLE_DEVICES="".'
            ) from error
    return None


def installed_cuda() -> str | None:
    """The CUDA version that torch was built for, read without importing torch."""
    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        raise UserError("torch is not installed. Install transformerbench with its dependencies.")
    cuda: str | None = runpy.run_path(str(Path(package.origin).with_name("version.py")))["cuda"]
    return cuda


def build_advice(gpu: Gpu) -> Message:
    capability = gpu.capability() or OLDEST_FOR_CUDA_13
    old_driver = (gpu.driver_cuda_major() or 13) < 13
    if capability < OLDEST_FOR_ANY_BUILD:
        return f"No current build of torch supports it. {INSTEAD}"
    if capability >= TOO_NEW_FOR_CUDA_12_6 and old_driver:
        advice = "CUDA 13 build (cu130) and NVIDIA driver 580 or newer"
    elif capability < OLDEST_FOR_CUDA_13 or old_driver:
        advice = "CUDA 12.6 build (cu126)"
    else:
        advice = "CUDA 13 build (cu130)"
    return f"Install torch's {advice}; https://pytorch.org/get-started has the command. {INSTEAD}"


def check_build(gpu: Gpu, cuda: str | None) -> None:
    """Refuse what is known not to work. The worker also tries the GPU before it measures."""
    if cuda is None:
        reason = "it was built without CUDA"
    else:
        major = int(cuda.split(".")[0])
        oldest = OLDEST_FOR_CUDA_13 if major >= 13 else OLDEST_FOR_ANY_BUILD
        if (gpu.capability() or oldest) < oldest:
            reason = f"its CUDA {cuda} build does not support a GPU of this age"
        elif (gpu.driver_cuda_major() or major) < major:
            reason = f"its CUDA {cuda} build needs a newer driver than {gpu.driver()}"
        else:
            return
    raise UserError(f"The installed torch cannot use the {gpu.name}: {reason}. {build_advice(gpu)}")
