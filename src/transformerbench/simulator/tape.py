"""The memory blocks and operators of a traced step, scaled to any batch size and length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

AMOUNTS = ("sizes", "flops", "traffic", "summed")
TILE = 32  # fused attention rounds some lengths up to this
FEW_TRACES = 3
SLACK = (1e-3, 2048)  # as a share, and in bytes


class Role(IntEnum):
    ACTIVATIONS = 0  # with every other temporary, such as autocast's copies of the weights
    WEIGHTS = 1
    GRADIENTS = 2
    OPTIMIZER = 3
    # The sizes of these depend on the GPU, and are 0 on a tape.
    WORKSPACE = 4  # cuBLAS's
    PARTIAL_SUMS = 5


class Kind(IntEnum):
    TRAFFIC = 0  # it does little but move bytes
    PRODUCT = 1
    UNALIGNED = 2  # a product with rows that tensor cores cannot load whole, as a vocabulary's
    ATTENTION = 3  # fused


@dataclass(frozen=True)
class Tape:
    # Loading the model and several steps. `n` makes the block `n % len(sizes)`; `~n` frees it.
    events: list[int]
    roles: NDArray[np.int64]  # by block, as is `sizes`
    sizes: NDArray[np.float64]  # bytes
    kinds: NDArray[np.int64]  # by operator of one step, as are the rest
    halved: NDArray[np.bool_]  # whether it multiplies in half precision
    flops: NDArray[np.float64]
    traffic: NDArray[np.float64]  # bytes read and written
    summed: NDArray[np.float64]  # the rows and columns behind each block of partial sums

    def same_course(self, other: "Tape") -> bool:
        """Whether the two differ in nothing but amounts."""
        return self.events == other.events and np.array_equal(self.kinds, other.kinds)

    def peak_bytes(self) -> float:
        """Of live tensors, without any allocator's rounding."""
        events = np.array(self.events)
        sizes = self.sizes[np.maximum(events, ~events) % len(self.sizes)]
        return float(np.where(events < 0, -sizes, sizes).cumsum().max())


class Scaled:
    def __init__(self, trace: Callable[[int, int], Tape], longest: int) -> None:
        self.trace = cache(trace)
        unit = longest // 4 // TILE * TILE or longest // 4
        self.lengths, self._short = (2 * unit, 3 * unit, 4 * unit), min(unit, TILE)
        self._holds: dict[bool, bool] = {}

    def at(self, rows: int, length: int) -> Tape:
        return self._between(rows, length) if self.holds(rows) else self.trace(rows, length)

    def now_and_then(self, rows: int, length: int) -> Tape:
        """For a caller who may ask only once: a few traces cost less than scaling does."""
        few = self.trace.cache_info().currsize < FEW_TRACES
        return self.trace(rows, length) if few else self.at(rows, length)

    def holds(self, rows: int) -> bool:
        """A single row is a case of its own: torch copies less for it."""
        alone = rows == 1
        if alone not in self._holds:
            self._holds[alone] = self._short > 1 and self._check(1 if alone else 5)
        return self._holds[alone]

    def _check(self, rows: int) -> bool:
        real = self.trace(rows, self._short)
        samples = (self.trace(size, length) for size in _sizes(rows) for length in self.lengths)
        if not all(map(real.same_course, samples)):
            return False
        guessed = self._between(rows, self._short)
        return all(np.allclose(getattr(guessed, a), getattr(real, a), *SLACK) for a in AMOUNTS)

    def _between(self, rows: int, length: int) -> Tape:
        weighted = [
            (across * along, self.trace(size, sample))
            for size, across in _lagrange(_sizes(rows), rows)
            for sample, along in _lagrange(self.lengths, length)
        ]
        amounts = {
            name: np.rint(sum(weight * getattr(tape, name) for weight, tape in weighted)).clip(0)
            for name in AMOUNTS
        }
        return replace(weighted[0][1], **amounts)


def _sizes(rows: int) -> tuple[int, ...]:
    return (1,) if rows == 1 else (2, 3)


def _lagrange(known: Sequence[int], at: int) -> list[tuple[int, float]]:
    """The weight of each known point in the polynomial through all of them."""
    return [(x, prod((at - other) / (x - other) for other in known if other != x)) for x in known]
