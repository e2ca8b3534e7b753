"""Compiling the encoder's C code once for each dtype, compiler and processor."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.kernels import building
from transformerbench.pipeline.files import digest, file_sha256
from transformerbench.pipeline.system import compiler_command

BITS = {"fp32": 32, "bf16": 16, "int8": 8}
# A job that reaches this module has these files in its key.
SOURCES = ("transformerbench/kernels/c/encoder/*.[ch]", "transformerbench/kernels/c/vector.h")


def sources() -> list[Path]:
    return sorted(path for pattern in SOURCES for path in building.FOLDER.parents[1].glob(pattern))


@cache
def encoder_library(dtype: str) -> ctypes.CDLL:
    if not (command := building.compiler()):
        raise UnsupportedModelError(f"there is no C compiler. {_advice()}")
    flags = [*building.flags_here(), f"-DBITS={BITS[dtype]}"]
    # The macros name the compiler's version and this processor's instructions, so that machines of
    # different kinds can share a home folder.
    macros = subprocess.run(
        [*command, *flags, "-dM", "-E", "-xc", "-"],
        input="#include <omp.h>",
        capture_output=True,
        text=True,
        check=False,
    )
    if macros.returncode:
        raise UnsupportedModelError(
            f"the C compiler must be GCC or Clang with OpenMP ({_cause(macros.stderr)}). "
            f"{_advice()}"
        )
    key = digest([command, flags, macros.stdout, *map(file_sha256, sources())])
    name = f"encoder-{dtype}-{key}.so"
    try:
        return _open_or_build(command, flags, user_cache_path("transformerbench") / name)
    except OSError:  # in a container, the home folder is often read-only
        with tempfile.TemporaryDirectory() as folder:
            try:
                return _open_or_build(command, flags, Path(folder, name))
            except OSError as error:
                raise UnsupportedModelError(f"its C code cannot be loaded ({error})") from error


def _open_or_build(command: list[str], flags: list[str], library: Path) -> ctypes.CDLL:
    if not library.exists():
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


def _advice() -> Message:
    return f"Install one, and run again: {compiler_command()}"


def _cause(output: str) -> str:
    lines = output.strip().splitlines()
    return next((line for line in lines if "error" in line.lower()), "".join(lines[:1]))[:200]
