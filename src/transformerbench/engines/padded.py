"""The engines that pad: row by row, in file order, sorted by length, or sorted and compiled."""

import os
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from transformerbench.checkpoints.config import position_limit
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Engine, by_length
from transformerbench.engines.forward import padded_inputs
from transformerbench.engines.graphs import bucket
from transformerbench.errors import UnsupportedModelError

NARROWEST = 8  # of a compiled batch, in tokens
WIDTHS_PER_DOUBLING = 4  # so padding adds a quarter at most
CALLS_TO_RECORD = 3  # of a shape, until its CUDA graph is replayed
MOST_GRAPHS = 256  # all engines of a process compile the same function


class Padded(Engine):
    sorts = False

    def width(self, longest: int) -> int:
        return longest

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        order = by_length(lengths) if self.sorts else list(range(len(lengths)))
        size = self.batch_size
        return [order[start : start + size] for start in range(0, len(order), size)]

    def computed(self, lengths: Sequence[int]) -> int:
        return len(lengths) * self.width(max(lengths))


class Sorted(Padded):
    sorts = True


class Single(Padded):
    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        return [[index] for index in range(len(lengths))]


class Compiled(Sorted):
    """Sorted batches through torch.compile, which runs once for all shapes.

    On a GPU each shape has a CUDA graph of its own, so widths are rounded up to keep them few.
    """

    def set_up(self) -> None:
        self.warmed_up: set[object] = set()

    @cached_property
    def compiled(self) -> Callable[..., Tensor]:
        if self.model.config.model_type == "funnel":  # a tiny one had not finished in 15 minutes
            raise UnsupportedModelError(
                "torch.compile takes too long over rows that Funnel shortens"
            )
        if not shutil.which(os.environ.get("CXX", "c++")):
            raise UnsupportedModelError("torch.compile needs a C++ compiler")
        limits = torch.compiler.config
        limits.recompile_limit = max(limits.recompile_limit, MOST_GRAPHS)
        mode = "reduce-overhead" if self.device.type == "cuda" else None
        return torch.compile(self.pooled(self.runs), dynamic=True, mode=mode)

    def width(self, longest: int) -> int:
        rounded = bucket(longest, WIDTHS_PER_DOUBLING, NARROWEST)
        most = min(filter(None, (rounded, position_limit(self.model.config), self.longest_batched)))
        return max(longest, most)

    def prepare(self, rows: Sequence[Row]) -> None:
        """A GPU records every shape. A CPU compiles twice: for a batch, and for a single row."""
        lengths, cuda = list(map(len, rows)), self.device.type == "cuda"
        for batch in reversed(self.batches(lengths)):
            shape = (len(batch), self.width(lengths[batch[0]])) if cuda else len(batch) > 1
            if shape in self.warmed_up or self.runs_alone(lengths[batch[0]]):
                continue
            for _ in range(CALLS_TO_RECORD if cuda else 1):
                self([rows[index] for index in batch])
            self.warmed_up.add(shape)

    def run_batch(self, rows: list[Row]) -> Tensor:
        if self.device.type == "cuda":
            allow_graphs_in_this_thread()
        torch.compiler.cudagraph_mark_step_begin()
        width = self.width(max(map(len, rows)))
        inputs = padded_inputs(self.model, rows, self.device, width, fixed=True)
        return self.compiled(**inputs).clone()  # a graph reuses its output


def allow_graphs_in_this_thread() -> None:
    """Before 2.13, torch sets up its compiler's CUDA graphs only for the thread that imports it."""
    from torch._inductor import cudagraph_trees

    if local := getattr(cudagraph_trees, "local", None):
        vars(local).setdefault("tree_manager_containers", {})
        vars(local).setdefault("tree_manager_locks", defaultdict(threading.Lock))
