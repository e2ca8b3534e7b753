"""Check each case's output, then time the cases that passed; and which errors count as results.

A stored result is never measured again, so only an error that would happen again may become one.
Every job imports this module, so it must import neither torch nor an engine.
"""

import errno
import os
import re
import shutil
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar

from pydantic import BaseModel

from transformerbench.errors import (
    Message,
    OutOfMemoryError,
    UnsupportedModelError,
    UserError,
    is_out_of_memory,
    out_of_memory_reason,
)
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import BUSY_NEIGHBOUR_CORES, Outcome

Case = TypeVar("Case", bound=Outcome)
Model = TypeVar("Model")
Number = TypeVar("Number", bound=float)

LEAST_TEMPORARY_MIB = 32
LONGEST_QUOTE = 200  # characters of a library's message
ENVIRONMENT_ERRNOS = (
    *(errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO, errno.ESTALE),
    *(errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOLCK, errno.EPIPE),
    *(errno.ETIMEDOUT, errno.ECONNREFUSED, errno.ECONNRESET, errno.ENETUNREACH, errno.EHOSTUNREACH),
)
# Compilers and C++ libraries pass a fault on as text, so an error's class and message must tell.
ENVIRONMENT_SIGNS = re.compile(
    "|".join(
        [
            *(re.escape(os.strerror(number)) for number in ENVIRONMENT_ERRNOS),
            "can't start new thread",
            # Timeouts and lost connections
            r"[Tt]imed out|operation timeout|Timeout\w*:|Connect(ion)?Error:|Connection closed",
            "DistNetworkError:|DistStoreError:",
            # A process that a signal ended, in the words of Python, torch, GCC and Clang
            r"died with <Signals|BrokenProcessPool:|(got|terminated with) signal",
            "signal terminated program|unable to execute command: (Killed|Terminated)",
            # The GPU or its driver. An illegal access or a failed assertion is the code's fault.
            "uncorrectable (ECC|NVLink) error|unspecified launch failure|CUDA error: unknown error",
            "busy or unavailable|GPU is lost|fallen off the bus",
            "CUDA_ERROR_(ECC_UNCORRECTABLE|NVLINK_UNCORRECTABLE|LAUNCH_FAILED|LAUNCH_TIMEOUT|UNKNOWN)",
            "nccl(System|Remote|UnhandledCuda)Error",
        ]
    )
)


class EnvironmentFaultError(UserError):
    """The machine failed and not the model, so a second try may succeed."""


class WrongOutputError(Exception):
    """A case does not compute what its reference does. The message is the reason."""


class Measured(BaseModel):
    """A job's result, with what other programs did meanwhile."""

    other_cores: float | None = None  # that they kept busy, in the most disturbed process
    other_gpu_processes: int | None = None


@dataclass(frozen=True)
class Repeat(Generic[Case]):
    """What one timing process gives back."""

    cases: list[Case]  # those that it was given, with its samples added
    other_cores: float | None  # the CPU cores that other programs kept busy meanwhile
    calibration_seconds: float | None = None

    @property
    def is_disturbed(self) -> bool:
        return (self.other_cores or 0) > BUSY_NEIGHBOUR_CORES


@dataclass(frozen=True)
class BenchmarkResult(Generic[Case]):
    cases: list[Case]
    repeats: list[Repeat[Case]]

    @property
    def other_cores(self) -> float | None:
        """In the most disturbed process."""
        return highest(repeat.other_cores for repeat in self.repeats)


Check = Callable[[list[Case]], list[Case]]
Time = Callable[[list[Case], int], Repeat[Case]]


def run_benchmark(
    cases: Sequence[Case],
    check: Check[Case],
    time: Time[Case],
    repeats: int,
    progress: Progress,
    *,
    check_alone: bool = False,
    first_repeat: int = 0,
    done: float = 0.01,
    is_settled: Callable[[Case], bool] = lambda _: True,
    most_seconds: float = 0,
) -> BenchmarkResult[Case]:
    """Check every case whose status is still `ok`, and time those that pass.

    Each call of `check` or `time` runs in a fresh process, and gives back the cases that it got.
    `time` also gets the repeat's number. With `check_alone`, no two cases share a checking
    process. `first_repeat` is 1 where checking takes the first samples too. `done` is the share
    of the job that came before. After `repeats` processes, more are added until every case
    `is_settled`, or the timing has taken `most_seconds`.

    A process that other programs disturbed is replaced, until a replacement is disturbed too.
    A case's fault or lack of memory costs only that case. If no case passes, the job fails,
    unless all were skipped.
    """
    found = _copies(cases)
    stage = (1 - done) / (1 + repeats - first_repeat)

    places = _passing(found)
    if check_alone:
        for count, place in enumerate(places):
            share = done + stage * count / len(places)
            progress.report(share, f"checking case {count + 1} of {len(places)}")
            found[place] = _check_alone(found[place], check)
    elif places:
        progress.report(done, "checking the outputs")
        checked = _check_together([found[place] for place in places], check)
        for place, case in zip(places, checked, strict=True):
            found[place] = case

    finished: list[Repeat[Case]] = []
    retrying_helps, deadline = True, monotonic() + most_seconds
    while places := _passing(found):
        number, timed = first_repeat + len(finished), [found[place] for place in places]
        if number >= repeats and (monotonic() >= deadline or all(map(is_settled, timed))):
            break
        share = min(done + stage * (1 + len(finished)), 1 - stage)
        progress.report(share, f"timing, process {number + 1}")
        repeat = _time_together(timed, time, number)
        if repeat and repeat.is_disturbed and retrying_helps:
            progress.report(share, f"timing process {number + 1} again, since it was disturbed")
            repeat = _time_together(timed, time, number)
            retrying_helps = not (repeat and repeat.is_disturbed)
        if repeat and repeat.is_disturbed and number >= repeats:
            break  # it would only spoil those that there are
        if repeat:
            finished.append(repeat)
            for place, case in zip(places, repeat.cases, strict=True):
                found[place] = case

    if not _passing(found):
        for case in found:
            fail_on(case)
    return BenchmarkResult(found, finished)


def _passing(cases: Sequence[Outcome]) -> list[int]:
    return [place for place, case in enumerate(cases) if case.status == "ok"]


def _copies(cases: Sequence[Case]) -> list[Case]:
    """So that an attempt that breaks off leaves nothing behind in a case."""
    return [case.model_copy(deep=True) for case in cases]


def _check_alone(case: Case, check: Check[Case]) -> Case:
    with recording_failure(case):
        (case,) = check(_copies([case]))
    return case


def _check_together(cases: list[Case], check: Check[Case]) -> list[Case]:
    with recording_status(process := Outcome()):
        checked = check(_copies(cases))
    if process.status != "ok":  # it was killed for memory, and nothing says during which case
        return [_check_alone(case, check) for case in cases]
    # A crash can leave CUDA unusable in its process, so later failures may not be a case's own.
    failed = [place for place, case in enumerate(checked) if case.status == "failed"]
    for place in failed[1:]:
        checked[place] = _check_alone(cases[place], check)
    return checked


def _time_together(cases: list[Case], time: Time[Case], number: int) -> Repeat[Case] | None:
    """If the process breaks off, mark the cases that also break off alone, and give `None`."""
    with recording_failure(process := Outcome()):
        return time(_copies(cases), number)
    for case in cases:
        with recording_failure(case):
            time(_copies([case]), number)  # these samples took no turns, so they are not kept
    if len(_passing(cases)) < len(cases):
        return None
    if process.status == "out_of_memory":
        raise OutOfMemoryError(
            f"Each case fits alone, but not all {len(cases)} in one process ({process.reason}). "
            "List fewer in the study."
        )
    raise UserError(f"Timing failed, though no case fails alone ({process.reason}). Run again.")


def check_each(
    cases: list[Case], load: Callable[[], Model], check: Callable[[Model, Case], None]
) -> list[Case]:
    """For a worker that checks many cases. If the model will not load, they share the reason."""
    with recording_status(loading := Outcome()):
        model = load()
    if loading.status != "ok":
        return with_outcome(cases, loading)
    for case in cases:
        with recording_failure(case):
            check(model, case)
    return cases


def with_outcome(cases: Sequence[Case], outcome: Outcome) -> list[Case]:
    """The cases, with the status and reason of something that they all depend on."""
    shared = outcome.model_dump(include={"status", "reason"})
    return [case.model_copy(update=shared) for case in cases]


def highest(values: Iterable[Number | None]) -> Number | None:
    return max((value for value in values if value is not None), default=None)


@contextmanager
def recording_status(result: Outcome) -> Iterator[None]:
    """Store a skip, a wrong output or a lack of memory in `result`. Other errors pass on."""
    try:
        yield
    except OutOfMemoryError as error:  # the kernel killed a worker
        result.status, result.reason = "out_of_memory", str(error)
    except Exception as error:  # ONNX Runtime's errors are no RuntimeErrors
        raise_if_environment_fault(error)
        if isinstance(error, UnsupportedModelError):
            result.status, result.reason = "skipped", str(error)
        elif isinstance(error, WrongOutputError):
            result.status, result.reason = "failed", str(error)
        elif reason := out_of_memory_reason(error):
            result.status, result.reason = "out_of_memory", reason
        else:
            raise


@contextmanager
def recording_failure(result: Outcome) -> Iterator[None]:
    """Also store a crash: for one case of a sweep, which must not cost the others their numbers."""
    try:
        with recording_status(result):
            yield
    except UserError:
        raise
    except Exception as error:
        traceback.print_exc()
        result.status = "failed"
        result.reason = traceback.format_exception_only(error)[0].splitlines()[0]


def fail_on(outcome: Outcome) -> None:
    """Turn a lack of numbers into the job's failure, so that it shows and is tried again."""
    if outcome.status == "out_of_memory":
        raise OutOfMemoryError(outcome.reason)
    if outcome.status == "failed":
        raise UserError(outcome.reason)


def raise_if_environment_fault(error: BaseException) -> None:
    """Fail the whole job if the machine, and not the model or the code, caused `error`."""
    if isinstance(error, UserError):  # it fails the job as it is, and may quote a user's text
        return
    faults = filter(None, map(_environment_fault, _with_causes(error)))
    if fault := next(faults, None) or _full_temporary_folder():
        traceback.print_exception(error)  # for the log
        raise EnvironmentFaultError(
            f"A fault of the machine stopped the job ({fault}). Nothing was stored, so run again "
            "once it is fixed."
        ) from error


def _with_causes(error: BaseException) -> list[BaseException]:
    """The error and all that it wraps. torch's compiler keeps its cause in `inner_exception`."""
    found = [error]
    for each in found:  # the list grows as it is read
        inner = [each.__cause__, each.__context__, getattr(each, "inner_exception", None)]
        if isinstance(each, BaseExceptionGroup):
            inner += each.exceptions
        for cause in inner:
            if isinstance(cause, BaseException) and cause not in found:
                found.append(cause)
    return found


def _environment_fault(error: BaseException) -> str | None:
    """The line of the error that shows such a fault, if one does."""
    if is_out_of_memory(error):  # that is a result, though torch's message quotes ENOMEM
        return None
    lines = f"{type(error).__name__}: {error}".splitlines()
    for line in lines:
        if sign := ENVIRONMENT_SIGNS.search(line):
            return line.strip() if len(line) <= LONGEST_QUOTE else sign[0].rstrip(":")
    has_errno = isinstance(error, OSError) and error.errno in ENVIRONMENT_ERRNOS
    if has_errno or isinstance(error, TimeoutError | ConnectionError):
        return lines[0][:LONGEST_QUOTE]
    return None


def _full_temporary_folder() -> Message | None:
    """Some libraries say only that a write failed, or later stumble over the truncated file."""
    try:
        folder = tempfile.gettempdir()
        free_mib = shutil.disk_usage(folder).free / 2**20
    except OSError:
        return "there is no usable temporary folder; set TMPDIR"
    if free_mib < LEAST_TEMPORARY_MIB:
        return f"the temporary folder {folder} has only {free_mib:.0f} MiB free"
    return None
