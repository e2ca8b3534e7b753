"""A dataset's token ids, as stored between jobs.

The file is 32-bit integers: all ids, then all lengths, then the number of rows. So it is
written as a stream, and a sample reads only its own rows.

A token's id takes the low 24 bits. The bits above hold its segment id, and whether pooling leaves
it out, so that these follow the token through slicing, padding and packing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from transformerbench.storage.files import replacing

Row = NDArray[np.int32]
STORED = np.dtype("<i4")
BLOCK_IDS = 2**22
SEGMENT_SHIFT = 24
NOT_POOLED = 1 << 28


def token_ids(tokens: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(tokens & ((1 << SEGMENT_SHIFT) - 1))


def segment_ids(tokens: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((tokens & (NOT_POOLED - 1)) >> SEGMENT_SHIFT)


def is_pooled(tokens: NDArray[Any]) -> NDArray[np.bool_]:
    return tokens < NOT_POOLED


@dataclass(frozen=True)
class Tokens:
    ids: NDArray[np.int32]  # all rows, end to end
    lengths: NDArray[np.int32]

    def rows(self, positions: Iterable[int]) -> list[Row]:
        ends = np.cumsum(self.lengths, dtype=np.int64)
        return [np.array(self.ids[ends[i] - self.lengths[i] : ends[i]]) for i in positions]

    def sample(self, max_rows: int | None, seed: int) -> list[Row]:
        """A seeded sample in the file's order. Every model gets the same rows."""
        return self.rows(sampled(len(self.lengths), max_rows, seed))

    def vocabulary(self) -> Row:
        """The ids that occur, in order."""
        blocks = (self.ids[i : i + BLOCK_IDS] for i in range(0, len(self.ids), BLOCK_IDS))
        return np.unique(np.concatenate([np.unique(token_ids(block)) for block in blocks]))

    def save(self, path: Path) -> None:
        save_tokens([self], path)

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = np.memmap(path, STORED, "r")
        ids = len(stored) - 1 - int(stored[-1])
        return cls(stored[:ids], np.array(stored[ids:-1]))


def sampled(count: int, max_rows: int | None, seed: int) -> list[int]:
    if max_rows is None or max_rows >= count:
        return list(range(count))
    return sorted(np.random.default_rng(seed).choice(count, max_rows, replace=False).tolist())


def save_tokens(chunks: Iterable[Tokens], path: Path) -> None:
    lengths = []
    with replacing(path) as scratch, scratch.open("wb") as file:
        for chunk in chunks:
            file.write(chunk.ids.astype(STORED).tobytes())
            lengths.append(chunk.lengths)
        file.write(np.concatenate([*lengths, [sum(map(len, lengths))]]).astype(STORED).tobytes())


def padded_positions(lengths: Iterable[int], batch_size: int) -> int:
    """Tokens plus padding, when each batch is padded to its longest row."""
    rows = np.fromiter(lengths, np.int64)
    starts = np.arange(0, len(rows), batch_size)
    return int(np.maximum.reduceat(rows, starts) @ np.minimum(batch_size, len(rows) - starts))
