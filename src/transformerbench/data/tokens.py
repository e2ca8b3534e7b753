"""A dataset's token ids, as stored between jobs."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from transformerbench.results.files import replacing

Row = NDArray[np.int32]


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]  # all rows, end to end
    lengths: NDArray[np.int32]

    def rows(self, positions: Iterable[int]) -> list[Row]:
        ends = np.cumsum(self.lengths, dtype=np.int64)
        return [self.ids[ends[i] - self.lengths[i] : ends[i]] for i in positions]

    def sample(self, max_rows: int | None, seed: int) -> list[Row]:
        """A seeded sample in the file's order. Every model gets the same rows."""
        count = len(self.lengths)
        if max_rows is None or max_rows >= count:
            return self.rows(range(count))
        return self.rows(sorted(np.random.default_rng(seed).choice(count, max_rows, replace=False)))

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, ids=self.ids, lengths=self.lengths)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(stored["ids"], stored["lengths"])
