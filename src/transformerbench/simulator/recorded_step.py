"""A recorded step's memory blocks and operators, interpolated to any batch size and length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from itertools import product, starmap
from math import prod

import numpy as np
from numpy.typing import NDArray

AMOUNTS = ("sizes", "flops", "traffic", "summed")
TILE = 32  # fused attention rounds some lengths up to this
FEW_TRACES = 4
SLACK = (1e-3, 2048)  # as a share, and in bytes


class Role(IntEnum):
    ACTIVATIONS = 0  # with every other temporary, such as autocast's copies of the weights
    WEIGHTS = 1
    GRADIENTS = 2
    OPTIMIZER = 3
    # The sizes of these depend on the GPU, and are 0 in a recording.
    WORKSPACE = 4  # cuBLAS's
    PARTIAL_SUMS = 5
    CACHE = 6  # generation's keys and values


class OperatorKind(IntEnum):
    TRAFFIC = 0  # it does little but move bytes
    MATMUL = 1
    UNALIGNED = 2  # a matmul with rows that tensor cores cannot load whole, as a vocabulary's
    ATTENTION = 3  # fused, by the memory-efficient kernel
    FLASH = 4  # fused, by flash attention


class Stage(IntEnum):
    STEP = 0  # or, in generation, the prompt
    FIRST_TOKEN = 1  # the first that is fed back
    LAST_TOKEN = 2


@dataclass(frozen=True)
class Recording:
    # Loading the model and several steps. `n` makes the block `n % len(sizes)`; `~n` frees it.
    events: list[int]
    roles: NDArray[np.int64]  # by block, as is `sizes`
    sizes: NDArray[np.float64]  # bytes
    kinds: NDArray[np.int64]  # by operator of one step, as are the rest
    halved: NDArray[np.bool_]  # whether it multiplies in half precision
    flops: NDArray[np.float64]
    traffic: NDArray[np.float64]  # bytes read and written
    summed: NDArray[np.float64]  # the rows and columns behind each block of partial sums
    stages: NDArray[np.int64]  # by operator

    def same_structure(self, other: "Recording") -> bool:
        """Whether the two differ in nothing but amounts."""
        return self.events == other.events and np.array_equal(self.kinds, other.kinds)

    def of_stage(self, stage: Stage) -> "Recording":
        """With only that stage's operators."""
        names = ("kinds", "halved", "flops", "traffic", "stages")
        return replace(self, **{name: getattr(self, name)[self.stages == stage] for name in names})

    def requests(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each event's block, and the bytes that it adds to live tensors."""
        events = np.array(self.events)
        blocks = np.maximum(events, ~events) % len(self.sizes)
        return blocks, np.where(events < 0, -1, 1) * self.sizes[blocks]

    def peak_bytes(self) -> float:
        """Of live tensors, without any allocator's rounding."""
        return float(self.requests()[1].cumsum().max())


class Recordings:
    """One step's recording at any shape.

    Sizes and FLOPs are usually linear in the rows and quadratic in the length, so a few traces give
    all others. One more trace checks that. Where the check fails, each shape is traced.

    A caller who needs few batch sizes lists them as `own_rows`. Each then has traces of its own.
    """

    def __init__(
        self, trace: Callable[[int, int], Recording], longest: int, own_rows: Sequence[int] = ()
    ) -> None:
        self.trace = cache(trace)
        self._own_rows = {1, *own_rows}  # torch copies less for a single row
        unit = longest // 4 // TILE * TILE or longest // 4
        self.lengths, self._short = (2 * unit, 3 * unit, 4 * unit), min(unit, TILE)
        self._passes = cache(self._check)

    def at(self, rows: int, length: int) -> Recording:
        return (self._interpolated if self.interpolates(rows) else self.trace)(rows, length)

    def trace_or_interpolate(self, rows: int, length: int) -> Recording:
        """For a caller who may ask only once: a few traces cost less than interpolating does."""
        few = rows == 1 or self.trace.cache_info().currsize < FEW_TRACES
        return self.trace(rows, length) if few else self.at(rows, length)

    def interpolates(self, rows: int) -> bool:
        return self._short > 1 and self._passes(rows if rows in self._own_rows else 5)

    def _sizes(self, rows: int) -> tuple[int, ...]:
        return (rows,) if rows in self._own_rows else (2, 3)

    def _check(self, rows: int) -> bool:
        real = self.trace(rows, self._short)
        samples = starmap(self.trace, product(self._sizes(rows), self.lengths))
        if not all(map(real.same_structure, samples)):
            return False
        guessed = self._interpolated(rows, self._short)
        return all(np.allclose(getattr(guessed, a), getattr(real, a), *SLACK) for a in AMOUNTS)

    def _interpolated(self, rows: int, length: int) -> Recording:
        weighted = [
            (across * along, self.trace(size, sample))
            for size, across in _lagrange(self._sizes(rows), rows)
            for sample, along in _lagrange(self.lengths, length)
        ]
        sums = {a: sum(weight * getattr(each, a) for weight, each in weighted) for a in AMOUNTS}
        return replace(weighted[0][1], **{a: np.rint(total).clip(0) for a, total in sums.items()})


def _lagrange(known: Sequence[int], at: int) -> list[tuple[int, float]]:
    """The weight of each known point in the polynomial through all of them."""
    return [(x, prod((at - other) / (x - other) for other in known if other != x)) for x in known]
