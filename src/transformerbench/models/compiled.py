"""Sorted batches through torch.compile, and on a GPU through CUDA graphs."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import torch

from transformerbench.data.tokens import Row
from transformerbench.errors import UnsupportedModelError
from transformerbench.models.config import position_limit
from transformerbench.models.padded import Pooled, Sorted

NARROWEST = 8
WIDTHS_PER_DOUBLING = 4  # so padding adds a quarter at most
CALLS_TO_RECORD = 3  # of a shape, until its CUDA graph is replayed
MOST_GRAPHS = 256  # all engines of a process compile the same function


class Compiled(Sorted):
    """Compiled once for any shape. Widths are few, since each has a CUDA graph of its own."""

    @cached_property
    def compiled(self) -> Callable[..., torch.Tensor]:
        device = self.model.device.type
        if self.options.dtype == "int8" or device == "mps":
            raise UnsupportedModelError("the compiled engine takes neither int8 nor MPS")
        if not shutil.which(os.environ.get("CXX", "c++")):
            raise UnsupportedModelError("torch.compile needs a C++ compiler")
        limits = torch.compiler.config
        limits.recompile_limit = max(limits.recompile_limit, MOST_GRAPHS)
        mode = "reduce-overhead" if device == "cuda" else None
        return torch.compile(Pooled(self.runs), dynamic=True, mode=mode)

    @cached_property
    def met(self) -> set[object]:
        return set()

    def width(self, longest: int) -> int:
        step = max(NARROWEST, 2 ** (longest - 1).bit_length() // 2 // WIDTHS_PER_DOUBLING)
        rounded = -(-longest // step) * step
        return min(rounded, position_limit(self.model.config) or rounded)

    def prepare(self, rows: Sequence[Row]) -> None:
        """A GPU records every shape. A CPU needs one batch, and one single row, which is apart."""
        lengths, cuda = [len(row) for row in rows], self.model.device.type == "cuda"
        for batch in reversed(self.batches(lengths)):
            shape = (len(batch), self.width(lengths[batch[0]])) if cuda else len(batch) > 1
            for _ in range((CALLS_TO_RECORD if cuda else 1) * (shape not in self.met)):
                self([rows[index] for index in batch])
            self.met.add(shape)

    def run(self, batches: list[list[Row]]) -> Iterator[torch.Tensor]:
        for batch in batches:
            torch.compiler.cudagraph_mark_step_begin()
            yield self.compiled(**self.inputs(batch)).clone()  # a graph reuses its output
