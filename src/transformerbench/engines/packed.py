"""No padding: a batch's rows lie end to end, and only attention knows where each one stops.

Every other layer treats tokens alone, so the model's own code runs, with its linear layers fused.
Rows are sorted by length, which lets one attention call serve each run of equally long rows.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from transformerbench.checkpoints.loading import padding_id
from transformerbench.checkpoints.pooling import pool_packed
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Engine, by_length
from transformerbench.engines.layouts import (
    PackedTokens,
    blaming_the_model,
    check_replaceable,
    pack,
    replaced_attention,
    to_device,
)
from transformerbench.engines.varlen import ATTENTION, Bounds, Route, route_on
from transformerbench.errors import UnsupportedModelError

# The most tokens in a batch. On a CPU, more would only fall out of the cache.
TOKEN_BUDGET = {"cpu": 1024, "mps": 16_384, "cuda": 65_536}


class Packed(Engine):
    fused = True

    def set_up(self) -> None:
        if self.model.config.is_encoder_decoder:
            raise UnsupportedModelError("the packed engine runs no encoder-decoder models")
        check_replaceable(self.model)
        self.budget = TOKEN_BUDGET[self.device.type]

    @cached_property
    def route(self) -> Route:
        return route_on(self.runs.device, self.runs.dtype)

    def prepare(self, rows: Sequence[Row]) -> None:
        _ = self.route

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        return packed_groups(lengths, self.batch_size, self.budget)

    def run(self, batches: list[list[Row]]) -> Iterator[Tensor]:
        with replaced_attention(self.runs, ATTENTION), blaming_the_model(self.runs):
            yield from super().run(batches)

    def run_batch(self, rows: list[Row]) -> Tensor:
        model, on_host = self.runs, pack(rows, self.first_position)
        values = to_device(np.concatenate(on_host), self.device)
        ids, positions, segments, pooled, owner, column, starts = PackedTokens.split(
            values, len(on_host.ids)
        )
        runs = [(len(list(same)), length) for length, same in groupby(map(len, rows))]
        output = model.base_model(
            input_ids=ids[None],
            position_ids=positions[None],
            packed_bounds=Bounds(runs, starts.int(), self.route),
            **({"token_type_ids": segments[None]} if on_host.segments.any() else {}),
            **({"output_hidden_states": True} if self.options.middle_layers else {}),
        )
        hidden_states = output.last_hidden_state[0]
        if not self.classifies:
            middle = (output.hidden_states[n][0] for n in self.options.middle_layers)
            tokens = pooled, owner, column, len(rows)
            means = [pool_packed(("mean",), states, *tokens) for states in middle]
            return torch.cat([pool_packed(self.options.pooling, hidden_states, *tokens), *means], 1)

        def padded(values: Tensor, filling: int) -> Tensor:
            whole = values.new_full((len(rows), runs[0][1], *values.shape[1:]), filling)
            return whole.index_put_((owner, column), values)

        output.last_hidden_state = padded(hidden_states, 0)
        return head_logits(
            model, output, padded(ids, padding_id(model)), padded(torch.ones_like(ids), 0)
        )


def packed_groups(
    lengths: Sequence[int], most_rows: int, most_tokens: int, padded: bool = False
) -> list[list[int]]:
    """From the longest rows. If they are `padded`, each counts as the longest of its batch."""
    order, batches, start = by_length(lengths), [], 0
    ends = [0, *accumulate(map(lengths.__getitem__, order))]
    while start < len(order):
        if padded:
            fitting = most_tokens // lengths[order[start]]
        else:
            fitting = bisect_right(ends, ends[start] + most_tokens) - 1 - start
        batches.append(order[start : start + max(1, min(fitting, most_rows))])
        start += len(batches[-1])
    return batches


def first_token_logits(model: PreTrainedModel, states: Tensor, ids: Tensor) -> Tensor:
    """For a head that reads only each row's first token, from that token's state and id."""
    output = BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=states[:, None])
    return head_logits(model, output, ids[:, None], torch.ones_like(ids[:, None]))


def head_logits(model: PreTrainedModel, output: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """The model's own head, on hidden states that are padded again, whichever of them it reads."""
    body, hidden_states = model.base_model, output.last_hidden_state
    if isinstance(pooler := getattr(body, "pooler", None), torch.nn.Linear):  # ALBERT's
        output.pooler_output = pooler(hidden_states[:, 0]).tanh()
    elif pooler:
        output.pooler_output = pooler(hidden_states)
    body.forward = lambda *_, **__: output
    try:
        return torch.as_tensor(model(input_ids=ids, attention_mask=mask).logits)
    finally:
        del body.forward
