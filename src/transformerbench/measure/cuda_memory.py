"""The GPU memory that this process holds, as `nvidia-smi` would show it.

torch's count of live tensors misses the pools of CUDA graphs, which only its reserved memory
includes. Neither count sees the CUDA context, or what ONNX Runtime and NCCL allocate themselves.
"""

import torch

from transformerbench.measure.gpu import MIB, Gpu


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
