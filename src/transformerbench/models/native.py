"""Packed rows through the encoder in C, which runs a whole batch in one call."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from weakref import WeakKeyDictionary

import numpy as np
import torch
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from transformerbench.data.tokens import Row, is_pooled, segment_ids, token_ids
from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.encoder import NativeEncoder, Output
from transformerbench.kernels.encoder_building import BITS, encoder_library
from transformerbench.kernels.encoder_weights import InputRange, LayerWeights
from transformerbench.models import bert_style
from transformerbench.models.batching import position_ids
from transformerbench.models.calibration import input_ranges
from transformerbench.models.config import first_position
from transformerbench.models.engine import Engine, Options
from transformerbench.models.mapped import MappedPages
from transformerbench.models.packed import head_logits, packed_groups
from transformerbench.models.pooled import classifies
from transformerbench.models.pooling import pool_packed

TOKENS_PER_THREAD = 4096  # the most in a batch. The C code cuts it to suit the cache.

_made: WeakKeyDictionary[PreTrainedModel, dict[str, NativeEncoder]] = WeakKeyDictionary()


class Native(Engine):
    """Creating it compiles the C code, if this machine has not done so before."""

    def __init__(self, model: PreTrainedModel, batch_size: int, options: Options) -> None:
        super().__init__(model, batch_size, options)
        if model.device.type != "cpu":
            raise UnsupportedModelError("the native engine runs only on a CPU")
        if options.dtype not in BITS:
            raise UnsupportedModelError(f"the native engine has no {options.dtype}")
        if options.attention == "eager":
            raise UnsupportedModelError("the native engine has only fused attention")
        bert_style.check_bert_style(model)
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
        layers, mapped = bert_style.layer_modules(model), MappedPages(model, options.alone)
        if options.dtype == "int8":
            linears = [each for each in layers.modules() if isinstance(each, torch.nn.Linear)]
            ranges = dict(zip(linears, self._input_ranges(linears), strict=True))
        for layer in layers:
            mapped.release()
            yield bert_style.layer_weights(model, layer, ranges)
            if options.alone:
                layer.to("meta")
        mapped.release()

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

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        return packed_groups(lengths, self.batch_size, TOKENS_PER_THREAD * self._threads())

    def computed(self, lengths: Sequence[int]) -> int:
        return sum(lengths)

    def run(self, batches: list[list[Row]]) -> Iterator[torch.Tensor]:
        return map(self._batch, batches)

    def _threads(self) -> int:
        return self.options.threads or torch.get_num_threads()

    def _batch(self, rows: list[Row]) -> torch.Tensor:
        stored = np.concatenate(rows)
        starts = np.array([0, *accumulate(map(len, rows))], np.int32)
        positions = np.concatenate([position_ids(self._first_position, row) for row in rows])
        pooled = is_pooled(stored)
        tokens = np.array([token_ids(stored), positions, segment_ids(stored), pooled], np.int32)

        def encoded(output: Output) -> torch.Tensor:
            return torch.from_numpy(self.encoder(starts, tokens, output, self._threads()))

        if self._classifies:
            first = encoded(Output.FIRST_TOKEN)[:, None]
            ids = torch.from_numpy(tokens[0, starts[:-1], None]).long()
            output = BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=first)
            return head_logits(self.model, output, ids, torch.ones_like(ids))
        if self.options.pooling == ("mean",):
            return encoded(Output.MEAN)
        if self.options.pooling == ("cls",) and pooled[starts[:-1]].all():
            return encoded(Output.FIRST_TOKEN)
        owners = np.repeat(np.arange(len(rows)), np.diff(starts))
        columns = np.arange(len(owners)) - starts[owners]
        by_token = (torch.from_numpy(pooled), torch.from_numpy(owners), torch.from_numpy(columns))
        return pool_packed(self.options.pooling, encoded(Output.EVERY_TOKEN), *by_token, len(rows))
