"""Letting a process fork while it has a model, as servers and pools do."""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from functools import cache, partial
from typing import Any
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

PAUSE_SOFT = 1  # OpenMP's omp_pause_soft

_locks: WeakSet[Any] = WeakSet()
_forking, _held = threading.RLock(), ExitStack()


def fork_lock() -> AbstractContextManager[Any]:
    """A fork waits for it. Hold it around calls whose own locks a child would inherit."""
    _prepare()
    with _forking:
        _locks.add(lock := threading.RLock())
    return lock


@cache
def _prepare() -> None:
    """GNU OpenMP would wait for its parent's threads in a child, so they end before each fork.

    Both processes start new ones when they need them.
    """
    for found in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause := getattr(found.dynlib, "omp_pause_resource_all", None):
            os.register_at_fork(before=partial(pause, PAUSE_SOFT))
    os.register_at_fork(before=_hold_all, after_in_parent=_release, after_in_child=_release)


def _hold_all() -> None:
    _forking.acquire()
    for lock in list(_locks):
        _held.enter_context(lock)


def _release() -> None:
    _held.close()
    _forking.release()
