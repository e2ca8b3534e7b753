"""The switches of torch under which a study measures, so that a deployed model runs alike.

They belong to the whole process. So they are set for each call, and put back after the last of any
calls that overlap.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

_lock = threading.Lock()
_dtypes: list[str] = []  # of the calls that are under way
_restoring = ExitStack()


@contextmanager
def cuda_settings(dtype: str) -> Iterator[None]:
    with _lock:
        if not _dtypes:
            _take_over()
        _dtypes.append(dtype)
        _set_precision()
    try:
        yield
    finally:
        with _lock:
            _dtypes.remove(dtype)
            if _dtypes:
                _set_precision()
            else:
                _restoring.close()


def _take_over() -> None:
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    _restoring.callback(setattr, cuda.matmul, "fp32_precision", cuda.matmul.fp32_precision)
    _restoring.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
    cuda.enable_cudnn_sdp(False)  # it builds a plan for each new length
    with suppress(RuntimeError):  # the program has chosen a precision for convolutions itself
        _restoring.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False


def _set_precision() -> None:
    """TF32 is used only while every call allows it."""
    torch.backends.cuda.matmul.fp32_precision = "tf32" if set(_dtypes) == {"tf32"} else "ieee"
