"""What the measurements of the GPU's speed targets share."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from inputs import reviews
from transformerbench.measure.device import Device
from transformerbench.measure.statistics import paired_speedup

# The rows on a GPU, and the sentences in a median row. Short rows have about 36 tokens.
TEXTS = {"short": (8192, 3), "long": (1024, 40)}
REHEARSAL_ROWS = 4
ROUNDS = 7


class Result(NamedTuple):
    what: str
    value: float
    least: float | None = None
    most: float | None = None
    is_speed: bool = True  # a rehearsal on the CPU holds only the others to their limits

    @property
    def holds(self) -> bool:
        """NaN holds no limit."""
        low, high = self.least, self.most
        return (low is None or self.value >= low) and (high is None or self.value <= high)


@dataclass(frozen=True)
class Rig:
    device: Device
    bert: Path  # with random weights, as is the next
    gpt2: Path

    @property
    def on_gpu(self) -> bool:
        return self.device.kind == "cuda"

    @property
    def dtype(self) -> str:
        return "fp16" if self.on_gpu else "fp32"

    def texts(self, kind: str) -> list[str]:
        rows, sentences = TEXTS[kind]
        return [text for text, _ in reviews(rows if self.on_gpu else REHEARSAL_ROWS, sentences)]

    def in_turns(self, works: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
        """The seconds of each in every round, after one call that warms it up."""
        times: dict[str, list[float]] = {name: [] for name in works}
        for work in works.values():
            work()
        for turn in range(ROUNDS):
            rounds = self.device.timer.in_turns(list(works.values()), first=turn, enough=0)
            for name, seconds in zip(works, rounds, strict=True):
                times[name] += seconds
        return times


def speedups(times: dict[str, list[float]], amount: int, unit: str) -> dict[str, float]:
    """Prints each one's throughput. Returns how many times as fast as the last each other is."""
    *ours, peer = times
    for name, seconds in times.items():
        print(f"  {name}: {amount / statistics.median(seconds):,.1f} {unit}/s")
    gains = {}
    for name in ours:
        gains[name], low, high = paired_speedup(times[name], times[peer])
        print(f"  {name} is {gains[name]:.2f} times as fast as {peer} ({low:.2f} to {high:.2f})")
    return gains
