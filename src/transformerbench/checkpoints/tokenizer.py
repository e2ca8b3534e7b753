"""Turning texts, or pairs of texts, into one model's token ids."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoTokenizer, TokenizersBackend

from transformerbench.checkpoints.config import (
    explaining_remote_code,
    has_segments,
    is_cross_encoder,
    load_config,
    position_limit,
)
from transformerbench.checkpoints.recipe import NO_RECIPE, Recipe, read_json
from transformerbench.checkpoints.source import ADAPTER_FOLDER
from transformerbench.data.examples import Text, joined
from transformerbench.data.tokens import NOT_POOLED, SEGMENT_SHIFT, Row, Tokens, token_ids
from transformerbench.errors import UserError

NO_STATED_LIMIT = 10**9  # a tokenizer that knows no limit reports 1e30
LONGEST_WHOLE = 512  # where a text can be read in pieces, since attention's cost grows with it


class Tokenizer:
    """`recipe` brings a length limit and prompts of its own."""

    def __init__(self, folder: Path, remote_code: bool = False, recipe: Recipe = NO_RECIPE) -> None:
        whole = load_config(folder, remote_code)
        config, self.recipe = whole.get_text_config(), recipe
        self.own_code_unused = not remote_code and "AutoModel" in getattr(whole, "auto_map", {})
        self.cross_encoder = is_cross_encoder(whole)
        with explaining_remote_code():
            self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=remote_code)
        # Without its files, a tokenizer still loads, and turns every word into "unknown".
        if len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
            raise UserError(f"{folder} holds no tokenizer. Save the tokenizer into it too.")
        self._backend = _plain_backend(self.tokenizer)
        self.vocabulary = getattr(config, "vocab_size", None)
        self.adapted = (folder / ADAPTER_FOLDER).is_dir()  # an adapter may add to the vocabulary
        self.segments = has_segments(config) and "token_type_ids" in self.tokenizer("a")
        limit = recipe.max_length or int(self.tokenizer.model_max_length)
        # Rotary positions have no table to run out of, so a recipe may go beyond the config.
        if not (recipe.max_length and getattr(config, "rope_parameters", None)):
            limit = min(limit, position_limit(whole) or NO_STATED_LIMIT)
        limit = min(limit, LONGEST_WHOLE) if recipe.most_tokens else limit
        self.limit = limit if limit < NO_STATED_LIMIT else None

    def limit_with(self, max_length: int | None) -> int | None:
        return min(filter(None, (self.limit, max_length)), default=None)

    def encode(
        self, texts: Sequence[Text], max_length: int | None = None, prompt_name: str | None = None
    ) -> Tokens:
        """Rows are truncated to `max_length` or the model's limit, whichever is shorter."""
        return self.encode_up_to(texts, self.limit_with(max_length), prompt_name)

    def encode_up_to(
        self, texts: Sequence[Text], limit: int | None, prompt_name: str | None
    ) -> Tokens:
        """Whatever the model's own limit."""
        prompt = self.recipe.prompt(prompt_name)
        rows, segments = self._ids(texts, limit, prompt)
        lengths = np.fromiter(map(len, rows), np.int32)
        if not lengths.all():
            empty = joined(texts[int(lengths.argmin())])
            raise UserError(f"The text {empty[:80]!r} gives no tokens. Remove its row.")
        ids = np.fromiter(chain.from_iterable(rows), np.int32)
        if self.vocabulary and ids.max() >= self.vocabulary and not self.adapted:
            raise UserError(
                f"The tokenizer gives the id {ids.max()}, but the model knows only "
                f"{self.vocabulary:,} tokens. They do not belong together."
            )
        if self.segments:
            ids |= np.fromiter(chain.from_iterable(segments), np.int32) << SEGMENT_SHIFT
        if prompt and not self.recipe.pools_prompt:
            starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
            ids[np.arange(len(ids)) - starts < self._prompt_length(prompt)] |= NOT_POOLED
        return Tokens(ids, lengths)

    def rows(
        self, texts: Sequence[Text], max_length: int | None = None, prompt_name: str | None = None
    ) -> list[Row]:
        return self.encode(texts, max_length, prompt_name).rows(range(len(texts)))

    def truncate(self, rows: Sequence[Row], texts: Sequence[Text], limit: int | None) -> list[Row]:
        """Longer rows are tokenized again, since only the tokenizer knows what it would keep."""
        return [
            self.rows([text], limit)[0] if limit and len(row) > limit else row
            for row, text in zip(rows, texts, strict=True)
        ]

    @cached_property
    def special_ids(self) -> tuple[list[int], list[int]]:
        """Those before a text, and those after it."""
        encoded = self.tokenizer("a", return_special_tokens_mask=True)
        ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
        ahead = special.index(0) if 0 in special else len(special) // 2
        behind = len(ids) - special[::-1].index(0) if 0 in special else ahead
        return ids[:ahead], ids[behind:]

    def margins(self, prompt_name: str | None) -> tuple[int, int]:
        """How many of a row's tokens come before its text, and how many after."""
        prompt, (ahead, behind) = self.recipe.prompt(prompt_name), self.special_ids
        if not (prompt := prompt.rstrip()):  # its last space belongs to the text's first token
            return len(ahead), len(behind)
        return len(self._ids([prompt], None, "")[0][0]) - len(behind), len(behind)

    def random_rows(self, lengths: Sequence[int]) -> list[Row]:
        """Seeded rows of ordinary tokens between the usual special ones, at least one in each."""
        ahead, behind = self.special_ids
        known = np.arange(min(len(self.tokenizer), self.vocabulary or NO_STATED_LIMIT))
        ordinary = np.setdiff1d(known, self.tokenizer.all_special_ids)
        generator = np.random.default_rng(0)
        added = len(ahead) + len(behind)
        drawn = (generator.choice(ordinary, max(1, length - added)) for length in lengths)
        return [np.array([*ahead, *middle, *behind], np.int32) for middle in drawn]

    def untruncated_lengths(self, texts: Sequence[Text], tokens: Tokens) -> list[int]:
        """Only the rows that reach the limit are tokenized again."""
        lengths: list[int] = tokens.lengths.tolist()
        if full := [i for i, length in enumerate(lengths) if length == self.limit]:
            rows, _ = self._ids([texts[i] for i in full], None, self.recipe.prompt())
            for i, row in zip(full, rows, strict=True):
                lengths[i] = len(row)
        return lengths

    def count_unknown(self, tokens: Tokens) -> int:
        unknown = self.tokenizer.unk_token_id
        return 0 if unknown is None else int((token_ids(tokens.ids) == unknown).sum())

    def _prompt_length(self, prompt: str) -> int:
        """With any special tokens ahead of it."""
        (ids,), _ = self._ids([prompt], self.limit, "")
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)

    def _ids(
        self, texts: Sequence[Text], limit: int | None, prompt: str
    ) -> tuple[list[list[int]], list[list[int]]]:
        """Each row's token ids and, if the model takes them, its segment ids."""
        ids, segments = [], []
        for paired, same in groupby(texts, lambda text: not isinstance(text, str)):
            if limit and limit < self.tokenizer.num_special_tokens_to_add(paired) + 1 + paired:
                raise UserError(f"A length of {limit} leaves no room beside the special tokens.")
            prepared = [self.recipe.prepared(text, prompt) for text in same]
            if self._backend:
                for each in self._encode_directly(prepared, limit):
                    ids.append(each.ids)
                    segments.append(each.type_ids)
                continue
            columns: Any = map(list, zip(*prepared, strict=True))
            encoded = self.tokenizer(
                *columns,
                truncation=bool(limit),
                max_length=limit,
                return_attention_mask=False,
                return_token_type_ids=self.segments,
                verbose=False,
            )
            ids += encoded["input_ids"]
            segments += encoded.get("token_type_ids", [])
        return ids, segments

    def _encode_directly(self, prepared: list[list[str]], limit: int | None) -> list[Any]:
        """Transformers' wrapper would take longer than a small model needs for one text."""
        backend = self._backend
        backend.no_padding()
        if limit:
            backend.enable_truncation(limit, direction=self.tokenizer.truncation_side)
        else:
            backend.no_truncation()
        backend.encode_special_tokens = self.tokenizer.split_special_tokens
        texts = [parts[0] if len(parts) == 1 else tuple(parts) for parts in prepared]
        return list(backend.encode_batch_fast(texts))


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    """Under names that Transformers 4 reads too."""
    tokenizer.save_pretrained(folder)
    settings = read_json(path := folder / "tokenizer_config.json")
    if settings.get("tokenizer_class") == TokenizersBackend.__name__:
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    # A path in there is of the machine that trained the model.
    settings = {k: v for k, v in settings.items() if not k.endswith(("_file", "_path"))}
    path.write_text(json.dumps(settings, indent=2) + "\n", "utf-8")


def _plain_backend(tokenizer: Any) -> Any:
    """Its Rust tokenizer, unless its class does something of its own around that."""
    kind = type(tokenizer)
    methods = ("__call__", "_encode_plus", "_convert_encoding", "set_truncation_and_padding")
    plain = all(getattr(kind, m, None) is getattr(TokenizersBackend, m, False) for m in methods)
    switches_language = hasattr(kind, "_switch_to_input_mode")
    return tokenizer.backend_tokenizer if plain and not switches_language else None
