"""A worker's device: opening it, waiting for it, and reading its peak memory."""

from collections.abc import Callable
from functools import partial

import torch

from transformerbench.errors import Message, UnsupportedModelError, UserError, is_out_of_memory
from transformerbench.measure.gpu import INSTEAD, MIB, Gpu, build_advice, visible_gpu
from transformerbench.measure.host import peak_resident_mib
from transformerbench.measure.timer import Timer

CALIBRATION_SIZE = {"cpu": 1024, "mps": 2048, "cuda": 4096}
OLDEST_GPU = {"tf32": (8, 0), "bf16": (8, 0), "fp16": (6, 0), "int8": (7, 5)}
# Any one of these instruction sets will do, under torch's names for x86's and Arm's.
CPU_INSTRUCTIONS = {
    "bf16": ("avx512_bf16", "amx_bf16", "bf16"),
    "fp16": ("amx_fp16", "avx512_fp16", "fp16_arith"),
}


class CudaMemory:
    """Create it before anything else in the process uses CUDA, so that it sees the context."""

    def __init__(self, gpu: Gpu | None) -> None:
        before = gpu.memory_used_mib() if gpu else None
        self.total_mib = torch.cuda.mem_get_info()[1] / MIB  # this call creates the context
        after = gpu.memory_used_mib() if gpu else None
        self._available_at_start = _available_mib()
        if before is None or after is None:
            # Without NVML, other programs' memory counts too. Too high a peak is the safer error.
            self.context_mib = self.total_mib - self._available_at_start
        else:
            self.context_mib = max(0.0, after - before)

    @property
    def room_mib(self) -> float:
        """The most that this process could hold, beside the other programs on the GPU."""
        return self.context_mib + self._available_at_start

    def peak_mib(self) -> float:
        # Kernels are loaded at their first use, and other libraries keep what they allocate.
        outside_torch = max(0.0, self._available_at_start - _available_mib())
        return torch.cuda.max_memory_reserved() / MIB + self.context_mib + outside_torch


def _available_mib() -> float:
    """The memory that is free, or that torch's allocator already holds."""
    return (torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()) / MIB


class Device:
    def __init__(self, kind: str, threads: int) -> None:
        torch.set_num_threads(threads)
        # fp32 means fp32, not the TF32 that recent GPUs can put in its place.
        self.allow_tf32(False)
        torch.backends.cudnn.allow_tf32 = False
        # cuDNN's attention builds a plan for each new shape, and batches of text keep bringing one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.kind = kind
        self.gpu = visible_gpu() if kind == "cuda" else None
        self.timer = Timer(getattr(torch, kind).synchronize)
        try:
            self.cuda_memory = CudaMemory(self.gpu) if kind == "cuda" else None
            torch.ones(8, device=kind).sum().item()
        except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
            if is_out_of_memory(error):
                message = f"Other programs have filled the {kind} device's memory."
                raise UserError(message) from error
            raise UserError(
                f"torch {torch.__version__} cannot use {self.gpu.name if self.gpu else kind}: "
                f"{str(error).splitlines()[0]}. {self._advice()}"
            ) from error

    def _advice(self) -> Message:
        if self.gpu:
            return build_advice(self.gpu)
        if self.kind == "mps":
            return f"Apple's MPS needs torch's macOS arm64 build and macOS 14 or newer. {INSTEAD}"
        return INSTEAD

    def lacks(self, dtype: str) -> Message | None:
        return lacking(self.kind, dtype, self.gpu.name if self.gpu else None)

    def require(self, dtype: str, force: bool) -> None:
        """Skip a dtype that the hardware lacks, unless the study sets `force_dtypes`."""
        if (lack := self.lacks(dtype)) and not force:
            raise UnsupportedModelError(f"{lack}; `force_dtypes: true` runs it all the same")

    def allow_tf32(self, allowed: bool) -> None:
        torch.backends.cuda.matmul.fp32_precision = "tf32" if allowed else "ieee"

    def forget_peak(self) -> None:
        """A resident set's peak cannot be forgotten."""
        if self.kind == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_mib(self) -> float | None:
        """Since this process began: all that it holds on a GPU, or its resident set."""
        if self.cuda_memory:
            return self.cuda_memory.peak_mib()
        if self.kind == "mps":
            return None  # torch keeps no peak for it
        return peak_resident_mib()

    def calibration(self) -> Callable[[], object]:
        """A fixed matrix multiplication, warmed up. Its time differs between jobs only by drift."""
        size = CALIBRATION_SIZE[self.kind]
        matrix = torch.rand(size, size, device=self.kind)
        matmul = partial(torch.mm, matrix, matrix, out=torch.empty_like(matrix))
        self.timer.once(matmul)
        return matmul


def lacking(kind: str, dtype: str, name: str | None = None) -> Message | None:
    """Why the hardware cannot multiply in `dtype` itself, if it cannot."""
    if kind == "cuda":
        native = torch.cuda.get_device_capability() >= OLDEST_GPU.get(dtype, (0, 0))
    elif dtype == "tf32":
        return "only NVIDIA GPUs have tf32"
    else:
        native = kind == "mps" or _cpu_has(dtype)
    return None if native else f"{name or 'this device'} lacks {dtype}, or only emulates it"


def _cpu_has(dtype: str) -> bool:
    found = torch.cpu.get_capabilities()
    return dtype not in CPU_INSTRUCTIONS or any(map(found.get, CPU_INSTRUCTIONS[dtype]))
