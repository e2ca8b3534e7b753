"""Compiling the encoder's C code once for each dtype and processor."""

import ctypes
import os
import tempfile
from functools import cache
from pathlib import Path

import torch

from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.kernels import building
from transformerbench.storage.files import digest, file_sha256, user_cache
from transformerbench.system import compiler_command

BITS = {"fp32": 32, "bf16": 16, "int8": 8}
# A job that reaches this module has these files in its key.
SOURCES = ("transformerbench/kernels/c/encoder/*.[ch]", "transformerbench/kernels/c/vector.h")


def sources() -> list[Path]:
    return sorted(path for pattern in SOURCES for path in building.FOLDER.parents[1].glob(pattern))


@cache
def encoder_library(dtype: str) -> ctypes.CDLL:
    """A machine without a compiler can use what one with the same processor has built."""
    flags = [*building.flags_here(), f"-DBITS={BITS[dtype]}"]
    # Machines of different kinds may share a home folder.
    processor = {k: v for k, v in torch.cpu.get_capabilities().items() if not k.startswith("num_")}
    key = digest([os.environ.get("CC", ""), flags, processor, *map(file_sha256, sources())])
    name = f"encoder-{dtype}-{key}.so"
    try:
        return _open_or_build(flags, user_cache() / name)
    except OSError:  # in a container, the home folder is often missing or read-only
        with tempfile.TemporaryDirectory() as folder:
            try:
                return _open_or_build(flags, Path(folder, name))
            except OSError as error:
                raise UnsupportedModelError(f"its C code cannot be loaded ({error})") from error


def _open_or_build(flags: list[str], library: Path) -> ctypes.CDLL:
    if not library.exists():
        command, found = building.compiler(), building.toolchain()
        if not (command and found and found["openmp"]):
            raise UnsupportedModelError(_lacking_compiler(bool(command)))
        library.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            try:
                building.build(command, flags, Path(folder, library.name), sources())
            except building.BuildError as error:
                raise UnsupportedModelError(
                    f"its C code does not compile ({_cause(str(error))})"
                ) from error
            Path(folder, library.name).replace(library)
    return ctypes.CDLL(str(library))


def _lacking_compiler(exists: bool) -> Message:
    named = f"$CC ({os.environ['CC']})" if os.environ.get("CC") else "`cc`"
    return (
        f"it needs a C compiler with OpenMP, and {named} "
        + ("lacks OpenMP" if exists else "is not there")
        + f". To install one: {compiler_command()}"
    )


def _cause(output: str) -> str:
    lines = output.strip().splitlines()
    return next((line for line in lines if "error" in line.lower()), "".join(lines[:1]))[:200]
