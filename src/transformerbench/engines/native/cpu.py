"""Packed rows through the encoder in C, which runs a whole batch in one call."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from transformers import PreTrainedModel

from transformerbench.checkpoints.config import first_position
from transformerbench.checkpoints.memory import release_free_memory
from transformerbench.checkpoints.pooling import pool_packed
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Engine, Options
from transformerbench.engines.forward import classifies
from transformerbench.engines.layouts import pack
from transformerbench.engines.native import bert_style
from transformerbench.engines.native.int8_ranges import input_ranges
from transformerbench.engines.packed import first_token_logits, packed_groups
from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.encoder import NativeEncoder, Output
from transformerbench.kernels.encoder_building import BITS, encoder_library
from transformerbench.kernels.encoder_weights import InputRange, LayerWeights

TOKENS_PER_THREAD = 4096  # the most in a batch. The C code cuts it to suit the cache.

_made: WeakKeyDictionary[PreTrainedModel, dict[str, NativeEncoder]] = WeakKeyDictionary()


class Native(Engine):
    """Creating it compiles the C code, if this machine has not done so before."""

    def __init__(
        self, model: PreTrainedModel, batch_size: int | None, options: Options = Options()
    ) -> None:
        super().__init__(model, batch_size, options)
        if model.device.type != "cpu":
            raise UnsupportedModelError("the native engine runs only on a CPU or with CUDA")
        if options.dtype not in BITS:
            raise UnsupportedModelError(f"the native engine has no {options.dtype} on a CPU")
        bert_style.check_bert_style(model, options.attention)
        self._library = encoder_library(options.dtype)
        self._first_position, self._classifies = first_position(model.config), classifies(model)

    @property
    def runs(self) -> PreTrainedModel:
        """Only its head is used."""
        return self.model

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
        ranges: dict[torch.nn.Module, InputRange] = {}
        layers = bert_style.layer_modules(model)
        if options.dtype == "int8":
            linears = [each for each in layers.modules() if isinstance(each, torch.nn.Linear)]
            ranges = dict(zip(linears, self._input_ranges(linears), strict=True))
        for layer in bert_style.each_layer(model, options.alone, ranges):
            release_free_memory()
            yield layer
        release_free_memory()

    def _input_ranges(self, linears: list[torch.nn.Linear]) -> list[InputRange]:
        """An engine that runs alone finds them itself, since its costs are being measured."""
        options = self.options
        kept = options.cache / "input-ranges.pt" if options.cache else None
        if kept and kept.exists() and not options.alone:
            return [InputRange(*pair) for pair in torch.load(kept, weights_only=True)]
        assert options.tokenizer, "int8 is calibrated on texts"
        ranges = list(input_ranges(self.model, linears, options.tokenizer).values())
        if kept:
            torch.save(list(map(tuple, ranges)), kept)
        return ranges

    def prepare(self, rows: Sequence[Row]) -> None:
        _ = self.encoder

    def switches(self) -> AbstractContextManager[None]:
        """None of them bears on the C code, and setting them shows in a small model's latency."""
        return nullcontext()

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        return packed_groups(lengths, self.batch_size, TOKENS_PER_THREAD * self._threads())

    def computed(self, lengths: Sequence[int]) -> int:
        return sum(lengths)

    def run(self, batches: list[list[Row]]) -> Iterator[torch.Tensor]:
        return map(self._batch, batches)

    def _threads(self) -> int:
        return self.options.threads or torch.get_num_threads()

    def _batch(self, rows: list[Row]) -> torch.Tensor:
        packed = pack(rows, self._first_position)
        starts, tokens = packed.starts.astype(np.int32), np.array(packed[:4], np.int32)

        def encoded(output: Output) -> torch.Tensor:
            return torch.from_numpy(self.encoder(starts, tokens, output, self._threads()))

        if self._classifies:
            ids = torch.from_numpy(packed.ids[starts[:-1]])
            return first_token_logits(self.model, encoded(Output.FIRST_TOKEN), ids)
        if self.options.pooling == ("mean",):
            return encoded(Output.MEAN)
        if self.options.pooling == ("cls",) and packed.pooled[starts[:-1]].all():
            return encoded(Output.FIRST_TOKEN)
        pooled, owner, column = map(torch.from_numpy, (packed.pooled, packed.owner, packed.column))
        states = encoded(Output.EVERY_TOKEN)
        return pool_packed(self.options.pooling, states, pooled, owner, column, len(rows))
