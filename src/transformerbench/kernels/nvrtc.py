"""Compiling the CUDA source with NVRTC, and launching its kernels on torch's tensors."""

from collections.abc import Callable, Sequence
from ctypes import addressof, c_float, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor

from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.building import CUDA_SOURCE

THREADS = 256  # of every block

Argument = Tensor | int | float


class Parameters:
    """A kernel's arguments as the driver takes them: at `address`, a pointer to each value."""

    def __init__(self, arguments: Sequence[Argument]) -> None:
        self._kept, self._values = arguments, list(map(_value, arguments))
        self._places = (c_void_p * len(arguments))(*map(addressof, self._values))
        self.address = addressof(self._places)


def _value(argument: Argument) -> c_int64 | c_float:
    if isinstance(argument, Tensor):
        assert argument.is_contiguous() and argument.dtype == torch.float32
        if argument.numel() >= 2**31 - 4 * THREADS:
            raise UnsupportedModelError("the CUDA kernels count elements in 32 bits")
        return c_int64(argument.data_ptr())
    return c_float(argument) if isinstance(argument, float) else c_int64(argument)


def _checked(status: Any, *values: Any) -> Any:
    if status:
        raise RuntimeError(f"CUDA reports {status.name}: {status.name.replace('_', ' ').lower()}")
    return values[0] if values else None


def compile_cubin(capability: tuple[int, int]) -> bytes:
    """Needs no GPU."""
    try:
        from cuda.bindings import nvrtc

        created = nvrtc.nvrtcCreateProgram(
            CUDA_SOURCE.read_bytes(), CUDA_SOURCE.name.encode(), 0, [], []
        )
    except (ImportError, RuntimeError) as error:
        raise UnsupportedModelError(
            "NVRTC is missing. Install it with: pip install cuda-bindings nvidia-cuda-nvrtc"
        ) from error
    program = _checked(*created)
    try:
        option = f"--gpu-architecture=sm_{capability[0]}{capability[1]}".encode()
        if status := nvrtc.nvrtcCompileProgram(program, 1, [option])[0]:
            log = bytearray(_checked(*nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            reason = f"NVRTC cannot compile for this GPU: {log[:-1].decode().strip()}"
            if status == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION:  # the GPU is too old
                raise UnsupportedModelError(reason)
            raise RuntimeError(reason)
        cubin = bytearray(_checked(*nvrtc.nvrtcGetCUBINSize(program)))
        _checked(*nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class CudaKernels:
    def __init__(self) -> None:
        cubin = compile_cubin(torch.cuda.get_device_capability())
        from cuda.bindings import driver

        torch.zeros(1, device="cuda")  # makes torch's context the current one
        self._driver, self._module = driver, _checked(*driver.cuModuleLoadData(cubin))

    def __call__(self, name: str, blocks: int, *arguments: Argument) -> Callable[[], None]:
        """A launch that is ready to go, on torch's stream."""
        kernel = _checked(*self._driver.cuModuleGetFunction(self._module, name.encode()))
        stream = self._driver.CUstream(torch.cuda.current_stream().cuda_stream)
        launch, given = self._driver.cuLaunchKernel, Parameters(arguments)

        def go() -> None:
            _checked(*launch(kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, given.address, 0))

        return go
