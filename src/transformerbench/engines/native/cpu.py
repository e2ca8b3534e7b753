"""Packed rows through the encoder in C, which runs a whole batch in one call."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from transformerbench.checkpoints.memory import release_free_memory
from transformerbench.checkpoints.pooling import pool_packed
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Engine
from transformerbench.engines.layouts import pack
from transformerbench.engines.native import bert_style
from transformerbench.engines.native.int8_ranges import input_ranges
from transformerbench.engines.packed import first_token_logits, packed_groups
from transformerbench.kernels.encoder import NativeEncoder, Output
from transformerbench.kernels.encoder_building import encoder_library
from transformerbench.kernels.encoder_weights import LayerWeights

TOKENS_PER_THREAD = 4096  # the most in a batch. The C code cuts it to suit the cache.

_made: WeakKeyDictionary[PreTrainedModel, dict[str, NativeEncoder]] = WeakKeyDictionary()


class Native(Engine):
    """Creating it compiles the C code, if this machine has not done so before."""

    def set_up(self) -> None:
        tokenizer = self.options.tokenizer
        bert_style.check_bert_style(self.model, tokenizer.limit if tokenizer else None)
        self.runs = self.model  # only its head is used
        self._library = encoder_library(self.options.dtype)

    @cached_property
    def encoder(self) -> NativeEncoder:
        made = _made.setdefault(self.model, {})
        if self.options.dtype not in made:
            weights = bert_style.encoder_weights(self.model)
            made[self.options.dtype] = NativeEncoder(self._library, weights, self._layers())
        return made[self.options.dtype]

    def _layers(self) -> Iterator[LayerWeights]:
        """If no other engine needs the model, each layer is freed once it has been converted."""
        model, options = self.model, self.options
        ranges = input_ranges(model, options) if options.dtype == "int8" else {}
        for layer in bert_style.each_layer(model, options.alone, ranges):
            release_free_memory()
            yield layer
        release_free_memory()

    def prepare(self, rows: Sequence[Row]) -> None:
        _ = self.encoder

    def switches(self) -> AbstractContextManager[None]:
        """None of them bears on the C code, and setting them shows in a small model's latency."""
        return nullcontext()

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        return packed_groups(lengths, self.batch_size, TOKENS_PER_THREAD * self._threads())

    def _threads(self) -> int:
        return self.options.threads or torch.get_num_threads()

    def run_batch(self, rows: list[Row]) -> Tensor:
        packed = pack(rows, self.first_position)
        starts, tokens = packed.starts.astype(np.int32), np.array(packed[:4], np.int32)

        options, output = self.options, Output.EVERY_TOKEN
        if self.classifies:
            output = Output.FIRST_TOKEN if bert_style.reads_first_token(self.model) else Output.MEAN
        elif options.pooling == ("mean",):
            output = Output.MEAN
        elif options.pooling == ("cls",) and packed.pooled[starts[:-1]].all():
            output = Output.FIRST_TOKEN
        tokens[3] |= self.classifies
        found = torch.from_numpy(
            self.encoder(starts, tokens, output, self._threads(), options.middle_layers)
        )
        if self.classifies:
            return first_token_logits(self.model, found, torch.from_numpy(packed.ids[starts[:-1]]))
        own = len(found) - len(rows) * len(options.middle_layers)
        last = found[:own]
        if output == Output.EVERY_TOKEN:
            given = map(torch.from_numpy, (packed.pooled, packed.owner, packed.column))
            pooled, owner, column = given
            last = pool_packed(options.pooling, last, pooled, owner, column, len(rows))
        return (
            torch.cat([last, *found[own:].split(len(rows))], 1) if options.middle_layers else last
        )
