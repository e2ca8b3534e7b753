"""Running a function in a fresh process, which is the unit of repetition."""

import importlib
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

from transformerbench.errors import UserError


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
        try:
            with ProcessPoolExecutor(1, context) as pool:
                return pool.submit(_work, self.module, function, arguments).result()
        except BrokenProcessPool as error:
            raise UserError(
                "The measuring process was killed, most likely because the host ran out of "
                "memory. Lower the batch size."
            ) from error


def _work(module: str, function: str, arguments: tuple[object, ...]) -> Any:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    return getattr(importlib.import_module(module), function)(*arguments)


def _end_with_parent() -> None:
    """A worker that outlived a killed job would disturb the next run's timings."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
