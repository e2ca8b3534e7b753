"""What the C kernels offer, and how they are compiled for this processor. Needs no torch."""

import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformerbench.pipeline.files import digest, file_sha256

FOLDER = Path(__file__).parent
CUDA_SOURCE = FOLDER / "feedforward.cu"
# For every version. The compiler makes no vectors of its own, so that `scalar` is what it says.
FLAGS = ["-std=gnu11", "-O3", "-fno-tree-vectorize", "-fno-tree-slp-vectorize"]
FLAGS += ["-ffp-contract=fast", "-fno-math-errno", "-fopenmp"]

VERSIONS = ("scalar", "simd", "threads", "tiled", "int8")  # each adds one idea to the last
FUNCTIONS = ("embed", "norm", "linear", "attention", "gelu", "add", "head")  # as in gpt2.c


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


def build(command: Sequence[str], flags: Sequence[str], library: Path) -> None:
    files = [str(path) for path in sources() if path.suffix == ".c"]
    whole = [*command, *flags, "-shared", "-fPIC", *files, "-lm", "-o", str(library)]
    done = subprocess.run(whole, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(done.stderr)


@dataclass(frozen=True)
class Shape:
    """The sizes of a GPT-2 model, in the order that gpt2_open takes them."""

    layers: int
    width: int
    heads: int
    wide: int  # the width of the feed-forward layer
    vocabulary: int
    positions: int
