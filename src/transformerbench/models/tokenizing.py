"""Turning texts into one model's token ids."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from transformerbench.data.tokens import Row, Tokens
from transformerbench.errors import UserError
from transformerbench.models.config import explaining_remote_code, load_config, position_limit

NO_STATED_LIMIT = 10**9  # a tokenizer that knows no limit reports 1e30


class Tokenizer:
    def __init__(self, folder: Path, remote_code: bool = False) -> None:
        whole = load_config(folder, remote_code)
        config = whole.get_text_config()
        self.own_code_unused = not remote_code and "AutoModel" in getattr(whole, "auto_map", {})
        with explaining_remote_code():
            self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code)
        # Without its files, a tokenizer still loads, and turns every word into "unknown".
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise UserError(f"{folder} holds no tokenizer. Save the tokenizer into it too.")
        self.vocabulary = getattr(config, "vocab_size", None)
        limit = min(int(self.tokenizer.model_max_length), position_limit(whole) or NO_STATED_LIMIT)
        self.limit = limit if limit < NO_STATED_LIMIT else None

    def encode(self, texts: Sequence[str]) -> Tokens:
        rows = self._ids(texts, self.limit)
        lengths = np.fromiter(map(len, rows), np.int32)
        if not lengths.all():
            empty = texts[int(lengths.argmin())]
            raise UserError(f"The text {empty[:80]!r} gives no tokens. Remove its row.")
        ids = np.fromiter(chain.from_iterable(rows), np.int32)
        if self.vocabulary and ids.max() >= self.vocabulary:
            raise UserError(
                f"The tokenizer gives the id {ids.max()}, but the model knows only "
                f"{self.vocabulary:,} tokens. They do not belong together."
            )
        return Tokens(ids, lengths)

    def truncate(self, rows: Sequence[Row], limit: int) -> list[Row]:
        """As if they had been encoded under `limit`: the special tokens at both ends stay."""
        special = self.tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
        ahead, behind = special.index(0), special[::-1].index(0)
        if limit <= ahead + behind:
            raise UserError(f"A length of {limit} leaves no room beside the special tokens.")
        start = ahead if self.tokenizer.truncation_side == "left" else limit - behind
        return [np.delete(row, slice(start, start + max(0, len(row) - limit))) for row in rows]

    def untruncated_lengths(self, texts: Sequence[str], tokens: Tokens) -> list[int]:
        """Only the rows that reach the limit are tokenized again."""
        lengths: list[int] = tokens.lengths.tolist()
        if full := [i for i, length in enumerate(lengths) if length == self.limit]:
            for i, row in zip(full, self._ids([texts[i] for i in full], None), strict=True):
                lengths[i] = len(row)
        return lengths

    def count_unknown(self, tokens: Tokens) -> int:
        unknown = self.tokenizer.unk_token_id
        return 0 if unknown is None else int((tokens.ids == unknown).sum())

    def _ids(self, texts: Sequence[str], limit: int | None) -> list[list[int]]:
        encoded = self.tokenizer(
            list(texts),
            truncation=bool(limit),
            max_length=limit,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )
        return list(encoded["input_ids"])
