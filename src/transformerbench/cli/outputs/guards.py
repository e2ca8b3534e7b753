"""Which files `predict` may write over."""

import os
import stat
from pathlib import Path

from transformerbench.errors import UserError

ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet", ".npy")


def check_ending(output: Path, vectors: bool = True) -> None:
    allowed = ENDINGS if vectors else ENDINGS[:-1]
    if output.suffix.lower() not in allowed:
        raise UserError(f"-o {output}: the name must end in one of {', '.join(allowed)}.")


def real_file(output: Path) -> Path:
    """Where the name leads, through `~`, links and `..`, also past a folder that is missing."""
    return Path(os.path.realpath(os.path.expanduser(output)))  # noqa: PTH111


def check_replaceable(output: Path) -> None:
    try:
        mode = real_file(output).stat().st_mode
    except FileNotFoundError:
        return
    except OSError as error:
        raise UserError(f"-o {output}: {error.strerror}. Name another file.") from None
    if not stat.S_ISREG(mode):
        what = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
        raise UserError(f"-o {output}: that is {what}. Name another file.")
    if not (mode & stat.S_IWUSR and os.access(real_file(output), os.W_OK)):  # root has access
        raise UserError(f"-o {output}: that file is read-only. Make it writable, or name another.")


def check_is_not_read(output: Path, table: Path, model_folder: Path) -> None:
    if not (real := real_file(output)).exists():
        return
    if real.samefile(table):
        raise UserError(f"-o {output}: that is the input itself. Name another file.")
    if any(path.is_file() and real.samefile(path) for path in model_folder.rglob("*")):
        raise UserError(f"-o {output}: that is a file in the model's folder. Name another file.")
