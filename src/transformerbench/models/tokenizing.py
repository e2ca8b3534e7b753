"""Turning texts into one model's token ids."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from transformers import AutoConfig, AutoTokenizer

from transformerbench.data.tokens import Tokens
from transformerbench.errors import UserError
from transformerbench.models.positions import first_position
from transformerbench.results.progress import Progress

CHUNK_ROWS = 2000
NO_STATED_LIMIT = 10**9  # a tokenizer that knows no limit reports 1e30


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if config.is_encoder_decoder:
            raise UserError("This is an encoder-decoder model. Choose an encoder or a decoder.")
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Without its files, a tokenizer still loads, and turns every word into "unknown".
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise UserError(f"{folder} holds no tokenizer. Save the tokenizer into it too.")
        limits = [int(self.tokenizer.model_max_length)]
        if (getattr(config, "max_position_embeddings", None) or 0) > 0:
            limits.append(config.max_position_embeddings - first_position(config))
        self.limit = min(limits) if min(limits) < NO_STATED_LIMIT else None

    def encode(self, texts: Sequence[str], progress: Progress) -> Tokens:
        ids, lengths = [], []
        for rows in self._chunks(texts, self.limit):
            lengths += [len(row) for row in rows]
            ids.append(np.fromiter(chain.from_iterable(rows), np.int32))
            progress.tick(len(lengths) / len(texts), "tokenizing")
        if 0 in lengths:
            raise UserError(
                f"The text {texts[lengths.index(0)]!r} gives no tokens. Remove its row."
            )
        return Tokens(np.concatenate(ids), np.array(lengths, np.int32))

    def count_truncated(self, texts: Sequence[str], tokens: Tokens) -> int:
        """Of the rows that reach the limit, those that would use one token more."""
        if self.limit is None:
            return 0
        full = [texts[i] for i in np.flatnonzero(tokens.lengths == self.limit).tolist()]
        chunks = self._chunks(full, self.limit + 1)
        return sum(len(row) > self.limit for rows in chunks for row in rows)

    def _chunks(self, texts: Sequence[str], limit: int | None) -> Iterator[list[list[int]]]:
        for start in range(0, len(texts), CHUNK_ROWS):
            chunk = list(texts[start : start + CHUNK_ROWS])
            yield self.tokenizer(chunk, truncation=bool(limit), max_length=limit)["input_ids"]
