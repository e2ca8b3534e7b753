"""Running a function in a fresh process, which is the unit of repetition."""

import importlib
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformerbench.errors import OutOfMemoryError, UserError

VMSTAT = Path("/proc/vmstat")


class KilledForMemoryError(OutOfMemoryError):
    """The kernel ended the worker because the host had no memory left."""


@dataclass(frozen=True)
class Workers:
    """Calls the functions of `module`, which is named so that this process needs no torch."""

    module: str
    device: str

    def call(self, function: str, *arguments: object) -> Any:
        # A fork server pays for importing Transformers once. But no GPU runtime survives a
        # fork, and any library may start one while it is imported.
        forks = self.device == "cpu" and sys.platform == "linux"
        context = multiprocessing.get_context("forkserver" if forks else "spawn")
        context.set_forkserver_preload([self.module])
        kills = _kills_for_memory()
        try:
            with ProcessPoolExecutor(1, context) as pool:
                return pool.submit(_work, self.module, function, arguments).result()
        except BrokenProcessPool as error:
            # Only the kernel's own count tells this from a crash or from a person's `kill`.
            if _kills_for_memory() != kills:
                raise KilledForMemoryError("the host ran out of memory") from error
            raise UserError("The measuring process crashed or was killed.") from error


def _kills_for_memory() -> list[str]:
    counts = VMSTAT.read_text("ascii").splitlines() if VMSTAT.exists() else []
    return [line for line in counts if line.startswith("oom_kill ")]


def _work(module: str, function: str, arguments: tuple[object, ...]) -> Any:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    return getattr(importlib.import_module(module), function)(*arguments)


def _end_with_parent() -> None:
    """A worker that outlived a killed job would disturb the next run's timings."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
