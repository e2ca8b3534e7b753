"""Running a function in a fresh process, which is the unit of repetition."""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from transformerbench.errors import Message, OutOfMemoryError, UserError
from transformerbench.measure.benchmark import raise_if_environment_fault
from transformerbench.measure.gpu import MIB
from transformerbench.measure.shared_imports import ask_for_fork_server

VMSTAT = Path("/proc/vmstat")
WATCH_SECONDS = 0.005  # in which a process can touch some tens of MiB
SPARE_MIB = 256
ON_CLUSTER = "TRANSFORMERBENCH_ON_CLUSTER"  # set for a submitted job
PRELOADED = "TRANSFORMERBENCH_PRELOADED"  # the modules that the fork server imports
HOST_OUT_OF_MEMORY: Message = "the host ran out of memory"


class KilledForMemoryError(OutOfMemoryError):
    """The kernel ended the worker because the host had no memory left."""


class OverBudgetError(Exception):
    """The worker took more memory than it was allowed."""


class CudaStartedError(Exception):
    """An import has started CUDA in the fork server, so that its children cannot use it."""


@dataclass(frozen=True)
class KeptWorker:
    """A process that keeps its state from one call to the next."""

    module: str
    pool: ProcessPoolExecutor
    process: psutil.Process

    def submit(self, function: str, *arguments: object) -> Future[Any]:
        return self.pool.submit(work, self.module, function, arguments)


@dataclass(frozen=True)
class Workers:
    """Calls the functions of `module`, which is named so that this process needs no torch."""

    module: str
    device: str
    # A fork server that was itself forked does not hold the libraries' pages in its resident set.
    shares_imports: bool = True

    def call(self, function: str, *arguments: object, most_mib: float | None = None) -> Any:
        """In a fresh process. One whose resident set passes `most_mib` is killed."""
        with self.kept() as worker:
            future = worker.submit(function, *arguments)
            while most_mib is not None and not wait([future], WATCH_SECONDS).done:
                _hold_to(worker.process, most_mib)
            return future.result()

    @contextmanager
    def kept(self) -> Iterator[KeptWorker]:
        # A fork server pays for importing Transformers once. But no GPU runtime survives a
        # fork, and any library may start one while it is imported.
        with ExitStack() as stack:
            worker = None
            if sys.platform == "linux":
                with suppress(CudaStartedError):
                    worker = stack.enter_context(self._started("forkserver"))
            yield worker or stack.enter_context(self._started("spawn"))

    @contextmanager
    def _started(self, method: Literal["forkserver", "spawn"]) -> Iterator[KeptWorker]:
        context = multiprocessing.get_context(method)
        preload(self.module, shared=self.shares_imports)
        kills = kills_for_memory()
        process, ended_in_order = None, False
        try:
            with ProcessPoolExecutor(1, context) as pool:
                pid = pool.submit(set_up, self.device, dict(os.environ)).result()
                process = next((p for p in multiprocessing.active_children() if p.pid == pid), None)
                try:
                    yield KeptWorker(self.module, pool, psutil.Process(pid))
                except BrokenProcessPool:
                    pool.submit(int).result()  # raises again if it is this one that has died
                    ended_in_order = True
                    raise
        except BrokenProcessPool as error:
            if ended_in_order:  # another worker has died, and will explain it
                raise
            raise explain_death(kills, process.exitcode if process else None) from error


def preload(*modules: str, shared: bool = True) -> None:
    """For the fork server, if it has not started yet."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # asks for a GPU without starting CUDA
    if shared:
        ask_for_fork_server(modules)
    os.environ[PRELOADED] = " ".join(modules)
    multiprocessing.set_forkserver_preload(["transformerbench.measure.preloading"])


def explain_death(kills_before: list[str], exit_code: int | None, processes: int = 1) -> UserError:
    """It lacked memory only if SIGKILL ended it and the kernel's count of such kills has risen.

    The count alone would not do, since it covers every program on the host.
    """
    if exit_code != -signal.SIGKILL or kills_for_memory() == kills_before:
        names = {-number: f" ({number.name})" for number in signal.Signals}
        how = names.get(exit_code or 0, "")
        if processes > 1:
            return UserError(
                f"One of the {processes} training processes crashed or was killed{how}."
            )
        return UserError(f"The measuring process crashed or was killed{how}.")
    if ON_CLUSTER in os.environ:  # no result, since the next try asks for more
        return UserError("The job outgrew the memory that it asked the cluster for.")
    return KilledForMemoryError(HOST_OUT_OF_MEMORY)


def _hold_to(worker: psutil.Process, most_mib: float) -> None:
    with suppress(psutil.NoSuchProcess):
        if worker.memory_info().rss > most_mib * MIB:
            worker.kill()
            raise OverBudgetError
        if psutil.virtual_memory().available < SPARE_MIB * MIB:
            worker.kill()
            raise UserError("Other programs took the host's memory. Run again when they are done.")


def kills_for_memory() -> list[str]:
    counts = VMSTAT.read_text("ascii").splitlines() if VMSTAT.exists() else []
    return [line for line in counts if line.startswith("oom_kill ")]


def set_up(device: str, environment: dict[str, str]) -> int:
    """The first thing that a worker does. Returns its id."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.clear()  # the fork server has the environment of its first call
    os.environ.update(environment)
    if device == "cuda" and _cuda_may_have_started():
        raise CudaStartedError
    return os.getpid()


def work(module: str, function: str, arguments: Any) -> Any:
    try:
        return getattr(importlib.import_module(module), function)(*arguments)
    except Exception as error:
        raise_if_environment_fault(error)  # here, since an error's causes stay in its process
        raise


def _cuda_may_have_started() -> bool:
    """In the fork server. Only a private function of torch tells; without it, assume so."""
    torch = sys.modules.get("torch")
    if not torch or multiprocessing.get_start_method(allow_none=True) != "forkserver":
        return False
    return not hasattr(torch.cuda, "_is_in_bad_fork") or bool(torch.cuda._is_in_bad_fork())


def _end_with_parent() -> None:
    """A worker that outlived a killed job would disturb the next run's timings."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
