"""Settling which devices and how many threads a study means here, without torch."""

import platform
import sys
from collections.abc import Sequence

from transformerbench.errors import UserError
from transformerbench.measure.builds import INSTEAD, check_build, installed_cuda
from transformerbench.measure.gpu import Gpu


def resolve_devices(asked: Sequence[str], gpu: Gpu | None) -> list[str]:
    """`auto` is the GPU whenever there is one. A GPU that cannot be used is an error."""
    apple = sys.platform == "darwin" and platform.machine() == "arm64"
    best = "cuda" if gpu else "mps" if apple else "cpu"
    devices = list(dict.fromkeys(best if device == "auto" else device for device in asked))
    if "cuda" in devices:
        if gpu is None:
            raise UserError(
                "'cuda' was asked for, but no NVIDIA GPU is visible. Check `nvidia-smi` and "
                f"CUDA_VISIBLE_DEVICES. {INSTEAD}"
            )
        check_build(gpu, installed_cuda())
    if "mps" in devices and not apple:
        raise UserError(f"'mps' needs a Mac with Apple silicon and an arm64 Python. {INSTEAD}")
    return devices


def resolve_threads(asked: int | str) -> int:
    if isinstance(asked, int):
        return asked
    import joblib  # slow to import; it knows of affinity masks and container quotas

    return int(joblib.cpu_count())
