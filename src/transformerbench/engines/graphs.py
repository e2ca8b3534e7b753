"""CUDA graphs, which launch a whole pass in one call, and the buckets that keep them few.

A graph repeats the same kernels on the same addresses. Whatever Python computed while it was
captured, such as a shape or the longest row's length, stays as it was then.
"""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from transformerbench.engines.garbage import without_garbage_collection
from transformerbench.engines.layouts import pinned
from transformerbench.errors import UnsupportedModelError, first_line, is_out_of_memory

Output = TypeVar("Output")

_one_capture_at_a_time = threading.Lock()


class CaptureError(UnsupportedModelError):
    """The work cannot be replayed from a graph."""


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip


def bucket(size: int, per_doubling: int, smallest_step: int) -> int:
    """`size`, rounded up to one of `per_doubling` values between a power of two and the next."""
    step = max(smallest_step, 2 ** (size - 1).bit_length() // 2 // per_doubling)
    return -(-size // step) * step


class StaticInput:
    """A tensor at a fixed address, from which a graph reads each batch."""

    def __init__(self, values: NDArray[Any], device: torch.device) -> None:
        with torch.inference_mode(False):
            self.tensor = torch.from_numpy(values).to(device, copy=True)

    def fill(self, values: NDArray[Any]) -> None:
        """The host does not wait. The copy is queued behind any replay that still reads it."""
        self.tensor.copy_(pinned(values, self.tensor.device), non_blocking=True)


class GraphPool:
    """Graphs that share their memory, so that a replay may overwrite another graph's outputs.

    Set `may_wait` if the work runs a model's own code, which might read a value back from the GPU.
    """

    def __init__(self, device: torch.device, may_wait: bool = False) -> None:
        self._device, self._may_wait = device, may_wait
        self._stream, self._memory = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def capture(self, work: Callable[[], Output]) -> tuple[Callable[[], None], Output]:
        """A function that replays `work`, and the output that each replay overwrites.

        `work` must have run once in this thread, so that its libraries are set up. It runs with
        gradients and without autocast, unless it sets those itself.
        """
        try:
            graph = torch.cuda.CUDAGraph()
            with (
                _one_capture_at_a_time,
                without_garbage_collection(),  # freeing an old graph would spoil the capture
                torch.inference_mode(False),  # or the generator's state could never be changed
                without_autocast(self._device),
                torch.cuda.stream(self._stream),  # puts the stream back even if the capture fails
                # Other threads, such as a server's, may go on using the GPU.
                torch.cuda.graph(graph, self._memory, self._stream, "thread_local"),
                _refusing_to_wait() if self._may_wait else nullcontext(),
            ):
                output = work()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise CaptureError(f"a CUDA graph cannot be captured ({first_line(error)})") from error
        return graph.replay, output


def without_autocast(device: torch.device) -> torch.autocast:
    """Also for autocast within it: a weight from its cache would be stale in every replay."""
    return torch.autocast(device.type, enabled=False, cache_enabled=False)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """torch then raises before CUDA sees the wait, which would leave it unusable for dropout."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
