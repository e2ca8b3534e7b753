"""Compiling the C kernels for the processor at hand, and opening them with their types."""

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from ctypes import c_char_p, c_float, c_int, c_long, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from transformerbench.storage.files import digest, file_sha256

FOLDER = Path(__file__).parent
CUDA_SOURCE = FOLDER / "feedforward.cu"
# For every version. The compiler makes no vectors of its own, so that `scalar` is what it says.
FLAGS = ["-std=gnu11", "-O3", "-fno-tree-vectorize", "-fno-tree-slp-vectorize"]
FLAGS += ["-ffp-contract=fast", "-fno-math-errno", "-fopenmp"]

VERSIONS = ("scalar", "simd", "threads", "tiled", "int8")  # each adds one idea to the last
FUNCTIONS = ("embed", "norm", "linear", "attention", "gelu", "add", "head")  # as in gpt2.c

POINTER = c_void_p
SAXPY = [POINTER, c_float, POINTER, POINTER, c_long, c_int]
ARGUMENTS: dict[str, list[Any]] = {
    "gpt2_open": [c_char_p, POINTER, c_float, POINTER, c_int],
    "gpt2_forward": [POINTER, POINTER, c_long, c_long, POINTER, POINTER],
    "gpt2_decode": [POINTER, c_long, c_long, POINTER, POINTER],
    "gpt2_close": [POINTER],
    "saxpy_plain": SAXPY,
    "saxpy_tiled": SAXPY,
    "network_open": [c_char_p, c_long, POINTER, POINTER, c_int],
    "network_run": [POINTER, POINTER, c_long],
    "network_close": [POINTER],
}


class BuildError(Exception):
    """The message is the compiler's output."""


def sources() -> list[Path]:
    return sorted(FOLDER.glob("c/*.[ch]"))


def sources_digest() -> str:
    return digest(list(map(file_sha256, sources())))


def compiler() -> list[str] | None:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    return command if shutil.which(command[0]) else None


def toolchain() -> dict[str, Any] | None:
    """All about the compiler that decides whether and how the kernels are built."""
    if not (command := compiler()):
        return None
    version, openmp = (
        subprocess.run(
            [*command, *options],
            input="#include <omp.h>",
            capture_output=True,
            text=True,
            check=False,
        )
        for options in (["--version"], ["-fopenmp", "-E", "-xc", "-"])
    )
    name = version.stdout.partition("\n")[0] or command[0]
    return {"version": name, "arguments": command[1:], "openmp": openmp.returncode == 0}


def flags_here() -> list[str]:
    return [*FLAGS, "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"]


def build(
    command: Sequence[str], flags: Sequence[str], library: Path, files: Sequence[Path] = ()
) -> None:
    compiled = [str(path) for path in files or sources() if path.suffix == ".c"]
    whole = [*command, *flags, "-shared", "-fPIC", *compiled, "-lm", "-o", str(library)]
    done = subprocess.run(whole, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(done.stderr)


@dataclass(frozen=True)
class Gpt2Shape:
    """The sizes of a GPT-2 model, in the order that gpt2_open takes them."""

    layers: int
    width: int
    heads: int
    wide: int  # the width of the feed-forward layer
    vocabulary: int
    positions: int


def open_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path.resolve()))
    for name, arguments in ARGUMENTS.items():
        function = getattr(library, name)
        function.argtypes = arguments
        function.restype = POINTER if name.endswith("_open") else None
    return library


def pointers(arrays: Sequence[NDArray[Any]]) -> "ctypes.Array[c_void_p]":
    assert all(array.flags.c_contiguous and array.dtype == "float32" for array in arrays)
    return (POINTER * len(arrays))(*(array.ctypes.data for array in arrays))


def longs(values: Sequence[int]) -> "ctypes.Array[c_long]":
    return (c_long * len(values))(*values)
