"""The timer that every measurement uses."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

# Rounds go on until this much has been timed, so that quick work gets many samples.
ENOUGH_SECONDS = 1.0
MOST_ROUNDS = 15

Value = TypeVar("Value")


@dataclass(frozen=True)
class Timer:
    """`synchronise` waits for the device, whose work goes on after a call has returned."""

    synchronise: Callable[[], None] = lambda: None
    clock: Callable[[], float] = time.perf_counter

    def once(self, work: Callable[[], Value]) -> tuple[Value, float]:
        self.synchronise()
        start = self.clock()
        value = work()
        self.synchronise()
        return value, self.clock() - start

    def in_turns(
        self, works: Sequence[Callable[[], object]], first: int = 0, enough: float = ENOUGH_SECONDS
    ) -> list[list[float]]:
        """Each work's seconds, by round. The lead passes on from round to round."""
        samples: list[list[float]] = [[] for _ in works]
        for lead in range(first, first + MOST_ROUNDS):
            for turn in range(len(works)):
                index = (lead + turn) % len(works)
                samples[index].append(self.once(works[index])[1])
            if sum(map(sum, samples)) >= enough:
                break
        return samples
