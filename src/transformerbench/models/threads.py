"""The CPU threads of a deployed model: how many it may have, and what a fork does to them."""

import os
from functools import cache, partial

import joblib
import torch
from threadpoolctl import ThreadpoolController

PAUSE_SOFT = 1  # OpenMP's omp_pause_soft


def usable_threads(asked: int | None) -> int | None:
    """No more than the cores that a container's quota and the affinity leave. `None` is torch's."""
    cores = int(joblib.cpu_count())
    return asked if (asked or torch.get_num_threads()) <= cores else cores


@cache
def survive_forks() -> None:
    """GNU OpenMP would wait for its parent's threads in a child, so they end before each fork.

    Both processes start new ones when they need them.
    """
    for found in ThreadpoolController().select(prefix="libgomp").lib_controllers:
        if pause := getattr(found.dynlib, "omp_pause_resource_all", None):
            os.register_at_fork(before=partial(pause, PAUSE_SOFT))
