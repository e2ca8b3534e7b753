"""Whether the installed torch can use this GPU and, if not, which build can."""

import importlib.util
import runpy
from pathlib import Path

from transformerbench.errors import UserError
from transformerbench.measure.gpu import Gpu

OLDEST_FOR_ANY_BUILD = (5, 0)
OLDEST_FOR_CUDA_13 = (7, 5)
TOO_NEW_FOR_CUDA_12_6 = (10, 0)
INSTEAD = "To measure the CPU instead, set `device: cpu`."


def installed_cuda() -> str | None:
    """The CUDA version that torch was built for, read without importing torch."""
    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        raise UserError("torch is not installed. Install transformerbench with its dependencies.")
    cuda: str | None = runpy.run_path(str(Path(package.origin).with_name("version.py")))["cuda"]
    return cuda


def build_advice(gpu: Gpu) -> str:
    capability = gpu.capability() or OLDEST_FOR_CUDA_13
    old_driver = (gpu.driver_cuda_major() or 13) < 13
    if capability < OLDEST_FOR_ANY_BUILD:
        return f"No current build of torch supports it. {INSTEAD}"
    if capability >= TOO_NEW_FOR_CUDA_12_6 and old_driver:
        build = "CUDA 13 build (cu130) and NVIDIA driver 580 or newer"
    elif capability < OLDEST_FOR_CUDA_13 or old_driver:
        build = "CUDA 12.6 build (cu126)"
    else:
        build = "CUDA 13 build (cu130)"
    return f"Install torch's {build}; https://pytorch.org/get-started has the command. {INSTEAD}"


def check_build(gpu: Gpu, cuda: str | None) -> None:
    """Refuse what is known not to work. The worker also tries the GPU before it measures."""
    if cuda is None:
        problem = "it was built without CUDA"
    else:
        major = int(cuda.split(".")[0])
        oldest = OLDEST_FOR_CUDA_13 if major >= 13 else OLDEST_FOR_ANY_BUILD
        if (gpu.capability() or oldest) < oldest:
            problem = f"its CUDA {cuda} build does not support a GPU of this age"
        elif (gpu.driver_cuda_major() or major) < major:
            problem = f"its CUDA {cuda} build needs a newer driver than {gpu.driver()}"
        else:
            return
    raise UserError(
        f"The installed torch cannot use the {gpu.name}: {problem}. {build_advice(gpu)}"
    )
