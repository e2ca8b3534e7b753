"""Giving a timed job its devices to itself, even against runs in other folders."""

import json
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from transformerbench.errors import Message, StorageError, UserError
from transformerbench.measure.gpu import Gpu, alike_gpus
from transformerbench.measure.host import allowed_cores
from transformerbench.storage.files import write_text
from transformerbench.storage.progress import Progress

POLL_SECONDS = 0.5
# Snakemake sets these from `--cores`, which is not the study's `threads`.
THREAD_COUNTS = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
]

_reserved: ContextVar[tuple[Gpu, ...]] = ContextVar("reserved", default=())


@contextmanager
def claim(device: str, threads: int, progress: Progress, gpus: int = 1) -> Iterator[int | None]:
    """Hold the device and point new workers at it. Yields the count of others' GPU processes."""
    with ExitStack() as stack:
        held: tuple[Gpu, ...] = ()
        if device == "cuda":
            held = _reserved.get() or stack.enter_context(reserved_gpus(gpus, progress))
        else:
            cores = [f"core-{number}" for number in allowed_cores()]
            stack.enter_context(_any_free(cores, len(cores), progress))
            stack.enter_context(hidden_gpus())
        stack.enter_context(_environment(dict.fromkeys(THREAD_COUNTS, str(threads))))
        progress.report(0, "starting a worker")
        others = [count for gpu in held if (count := gpu.processes()) is not None]
        yield sum(others) if others else None


def hidden_gpus() -> AbstractContextManager[None]:
    """For work that has reserved no GPU. Enter it before torch is imported.

    torch opens a CUDA context for as little as `optimizer.step()` on the CPU, which would take
    memory and time from the job that is being measured on that GPU.
    """
    return _environment({"CUDA_VISIBLE_DEVICES": ""})


@contextmanager
def reserved_gpus(count: int, progress: Progress) -> Iterator[tuple[Gpu, ...]]:
    """Hold `count` of the visible GPUs and hide the rest. A `claim` inside gets these."""
    # A GPU that another program uses comes last.
    gpus = {gpu.uuid: gpu for gpu in sorted(alike_gpus(), key=lambda gpu: bool(gpu.processes()))}
    if len(gpus) < count:
        raise UserError(
            f"This job needs {count} NVIDIA GPU(s), but sees {len(gpus)}. Check `nvidia-smi` and "
            "CUDA_VISIBLE_DEVICES where it runs."
        )
    # By UUID, CUDA and NVML mean the same GPU, and Trainer sees no second one to use.
    with (
        _any_free(list(gpus), count, progress) as uuids,
        _environment({"CUDA_VISIBLE_DEVICES": ",".join(uuids)}),
    ):
        token = _reserved.set(tuple(gpus[uuid] for uuid in uuids))
        try:
            yield _reserved.get()
        finally:
            _reserved.reset(token)


@contextmanager
def _any_free(names: list[str], count: int, progress: Progress) -> Iterator[list[str]]:
    """All or none, so that two jobs never wait for each other."""
    while True:
        with ExitStack() as stack:
            held = []
            for name in names:
                with suppress(Timeout):
                    stack.enter_context(FileLock(_path(name, "lock"), mode=0o666, blocking=False))
                    held.append(name)
                if len(held) == count:
                    _note_holder(held, progress.title)
                    yield held
                    return
        taken = next(name for name in names if name not in held)
        progress.wait(0, f"waiting for the device, which is held by {_holder(taken)}")
        time.sleep(POLL_SECONDS)


def _path(name: str, ending: str) -> Path:
    return Path(tempfile.gettempdir(), f"transformerbench-{name}.{ending}")


def _note_holder(names: list[str], title: str) -> None:
    for name in names:
        with suppress(OSError, StorageError):  # the note may be another user's
            write_text(_path(name, "holder"), json.dumps([os.getpid(), title, str(Path.cwd())]))


def _holder(name: str) -> Message:
    with suppress(OSError, ValueError):
        pid, title, folder = json.loads(_path(name, "holder").read_bytes())
        if psutil.pid_exists(pid):
            return f"{title} (process {pid}, in {folder})"
    return "a job of another run"


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
