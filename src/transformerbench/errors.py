"""Errors that are shown as one message without a traceback, and helpers that word them."""

import difflib
import os
import re
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path

# Marks text that is only shown to people. Rewording it changes no job's key; see jobs/keys.py.
Message = str

LISTED_CHOICES = 12
# Most libraries have no exception class for running out of memory, so their messages must tell.
OUT_OF_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "Invalid buffer size",  # MPS
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN, which take some memory past torch's allocator
    "_STATUS_NOT_INITIALIZED when calling `cublasCreate",
    "Failed to allocate memory for requested buffer",  # ONNX Runtime's arena
    "is smaller than requested bytes",  # the same, under a limit
    "std::bad_alloc",
)
# To word its out-of-memory error, torch's allocator asks NVML who uses the GPU. A MIG instance
# refuses, and an assertion fails instead (pytorch/pytorch#112377).
OUT_OF_MEMORY_ON_MIG = re.compile(r"NVML_SUCCESS ==.*CUDACachingAllocator")


class UserError(Exception):
    """Names the file, key or row, what is wrong with it, and what to do."""


class OutOfMemoryError(UserError):
    """Not even the lightest setting of a job fits."""


class DamagedFileError(UserError):
    """A stored file is not as it was written."""


class StorageError(UserError):
    """A file cannot be written, because its disk is full or its folder is read-only."""


class DownloadError(UserError):
    """Neither the hub nor its cache has supplied a file. Another try may succeed."""


class NotFiniteError(UserError):
    """A model has given NaN or infinity for the text at `index`."""

    def __init__(self, index: int, dtype: str) -> None:
        super().__init__(index, dtype)
        self.index, self.dtype = index, dtype

    def __str__(self) -> Message:
        return self.about(f"texts[{self.index}]")

    def about(self, text: str) -> Message:
        advice = "Its weights may be damaged, or its training may have diverged."
        if self.dtype == "fp16":
            advice = "That dtype overflows above 65,504, so use bf16 or fp32."
        return f"The model gives NaN or infinity for {text} in {self.dtype}. {advice}"


class UnsupportedModelError(Exception):
    """This engine or setting cannot run this model. The message is the reason."""


def first_line(error: BaseException) -> str:
    """Of a library's error, to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    return out_of_memory_reason(error) is not None


def out_of_memory_reason(error: BaseException) -> Message | None:
    """What to show for a library's error, if it means that memory ran out."""
    if isinstance(error, UserError):  # it may quote a user's text
        return None
    text = str(error).strip()
    if OUT_OF_MEMORY_ON_MIG.search(text):
        return "CUDA out of memory (torch reports it as a failed NVML call, as it does on MIG)"
    if isinstance(error, MemoryError) or any(sign in text for sign in OUT_OF_MEMORY):
        if "ONNXRuntimeError" in text:  # the cause follows a node's name and a C++ signature
            return f"ONNX Runtime ran out of memory: {text.rpartition(') ')[2]}"
        # Torch goes on for many sentences; the first two say what was asked for.
        return ". ".join(text.split(". ")[:2]) or "out of memory"
    return None


def nearest(wrong: str, choices: Iterable[str]) -> str | None:
    """The choice that `wrong` is most likely a misspelling of."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(wrong.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def suggest(wrong: str, choices: Iterable[str]) -> Message:
    """A sentence with the nearest right spelling or, when none is near, the choices."""
    choices = list(choices)
    if match := nearest(wrong, choices):
        return f"Did you mean {match!r}?"
    return f"Choose from {first_few(list(map(repr, choices)), LISTED_CHOICES)}."


def first_few(items: Sequence[object], most: int) -> Message:
    listed = ", ".join(map(str, items[:most]))
    return f"{listed} and {len(items) - most:,} more" if items[most:] else listed


def ended(reason: str | None) -> str:
    """As the end of a sentence. A reason may bring its own full stop, or end in a suggestion."""
    text = (reason or "").strip().rstrip(".")
    return text if text.endswith("?") else f"{text}."


def suggest_path(wrong: Path) -> Message:
    """A sentence with the nearest path that exists, correcting each part in turn."""
    corrected = Path()
    for part in wrong.parts:
        if not (corrected / part).exists():
            match = nearest(part, (child.name for child in corrected.glob("*")))
            if match is None:
                return f"Relative paths start from {Path.cwd()}."
            part = match
        corrected /= part
    return f"Did you mean {str(corrected)!r}?"


def check_is_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file in it.")
    if not path.is_file():
        raise UserError(f"The file {path} does not exist. {suggest_path(path)}")


def local_file(typed: str, folder: str = ".") -> Path:
    # Unlike pathlib, this leaves a name such as ~draft.csv alone.
    path = Path(os.path.expanduser(folder), os.path.expanduser(typed))  # noqa: PTH111
    check_is_file(path)
    return path


def printable(text: str) -> str:
    """For a terminal, which would obey the control characters in a user's text."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def check_count(name: str, count: object) -> None:
    if not (isinstance(count, Integral) and int(count) > 0):
        raise UserError(f"{name}: {count!r} is not a whole number above 0.")
