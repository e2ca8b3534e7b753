"""Reading a text beyond an encoder's limit in pieces, whose vectors are then averaged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.examples import Text
from transformerbench.data.tokens import Row

PIECE_TOKENS = 256  # at most; longer pieces cost more, and blur what each part says

Vectors = NDArray[np.float32]


@dataclass
class Pieces:
    """Cuts texts up, and remembers how. A text within the limit stays whole."""

    tokenizer: Tokenizer
    prompt_name: str | None = None
    counts: list[int] = field(default_factory=list)  # of each text's pieces
    lengths: list[int] = field(default_factory=list)  # of each piece, in tokens
    are_truncated: list[bool] = field(default_factory=list)  # each text, in spite of its pieces

    def rows(self, texts: Sequence[Text]) -> list[Row]:
        tokenizer = self.tokenizer
        most = tokenizer.recipe.most_tokens if all(isinstance(t, str) for t in texts) else None
        tokens = tokenizer.encode_up_to(texts, most or tokenizer.limit, self.prompt_name)
        rows = []
        for row in tokens.rows(range(len(texts))):
            rows += (own := [row] if len(row) <= (tokenizer.limit or len(row)) else self._cut(row))
            self.counts.append(len(own))
        self.lengths += map(len, rows)
        self.are_truncated += (tokens.lengths == most).tolist()
        return rows

    def _cut(self, row: Row) -> list[Row]:
        """Into equal parts, each with the prompt and the special tokens."""
        ahead, behind = self.tokenizer.margins(self.prompt_name)
        start, body, end = np.split(row, [ahead, len(row) - behind])
        room = min(PIECE_TOKENS, self.tokenizer.limit or PIECE_TOKENS) - ahead - behind
        parts = np.array_split(body, math.ceil(len(body) / max(room, 1)))
        return [np.concatenate([start, part, end]) for part in parts]

    @property
    def are_whole(self) -> bool:
        return len(self.counts) == len(self.lengths)

    @property
    def within_limit(self) -> NDArray[np.bool_]:
        """Whether each piece lies mostly where truncating its text would have kept it."""
        lengths = np.array(self.lengths)
        starts = lengths.cumsum() - lengths
        middles = starts - starts[self._firsts].repeat(self.counts) + lengths / 2
        return np.asarray(middles <= (self.tokenizer.limit or math.inf))

    @property
    def _firsts(self) -> NDArray[np.intp]:
        return np.asarray(np.cumsum(self.counts) - self.counts)

    def joined(
        self, vectors: Vectors, width: int, kept: NDArray[np.bool_] | None = None
    ) -> Vectors:
        """One for each text, from all its pieces or the `kept`.

        The first `width` columns have length 1, as each piece's have.
        """
        if self.are_whole:
            return vectors
        weights = np.ones(len(vectors), np.float32) if kept is None else kept.astype(np.float32)
        means = np.add.reduceat(vectors * weights[:, None], self._firsts)
        means /= np.add.reduceat(weights, self._firsts)[:, None]
        long = np.greater(self.counts, 1)
        means[long, :width] /= np.linalg.norm(means[long, :width], axis=1, keepdims=True)
        return np.asarray(means)
