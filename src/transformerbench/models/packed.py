"""No padding: a batch's rows lie end to end, and only attention knows where each one stops.

Every other layer treats tokens alone, so the model's own code runs, with its linear layers fused.
Rows are sorted by length, which lets one attention call serve each run of equally long rows.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row, is_pooled, segment_ids, token_ids
from transformerbench.errors import UnsupportedModelError
from transformerbench.models.batching import (
    blaming_the_model,
    check_replaceable,
    position_ids,
    replaced_attention,
)
from transformerbench.models.config import first_position
from transformerbench.models.engine import Engine, by_length
from transformerbench.models.loading import padding_id
from transformerbench.models.pooled import classifies
from transformerbench.models.pooling import pool_packed
from transformerbench.models.variants import variant_for
from transformerbench.models.varlen import ATTENTION, Bounds, Route, best_route, working_route

# The most tokens in a batch. On a CPU, more would only fall out of the cache.
TOKEN_BUDGET = {"cpu": 1024, "mps": 16_384, "cuda": 65_536}


class Packed(Engine):
    def check_support(self) -> None:
        if self.options.attention == "eager":
            raise UnsupportedModelError("the packed engine has only fused attention")
        if self.model.config.is_encoder_decoder:
            raise UnsupportedModelError("the packed engine runs no encoder-decoder models")
        check_replaceable(self.model)

    @cached_property
    def runs(self) -> PreTrainedModel:
        self.check_support()
        return variant_for(self, fused=True)

    @cached_property
    def route(self) -> Route:
        device, dtype = self.runs.device, self.runs.dtype
        nvidia = device.type == "cuda" and not torch.version.hip
        capability = torch.cuda.get_device_capability(device) if nvidia else None
        return working_route(best_route(capability, dtype), device, dtype)

    def prepare(self, rows: Sequence[Row]) -> None:
        _ = self.route

    @cached_property
    def budget(self) -> int:
        return TOKEN_BUDGET[self.model.device.type]

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        return packed_groups(lengths, self.batch_size, self.budget)

    def computed(self, lengths: Sequence[int]) -> int:
        return sum(lengths)

    def run(self, batches: list[list[Row]]) -> Iterator[torch.Tensor]:
        with replaced_attention(self.runs, ATTENTION), blaming_the_model(self.runs):
            yield from map(self._batch, batches)

    def _batch(self, rows: list[Row]) -> torch.Tensor:
        model, lengths = self.runs, np.array([len(row) for row in rows])
        first, owners = first_position(model.config), np.repeat(np.arange(len(rows)), lengths)
        starts = np.r_[0, np.cumsum(lengths)]
        tokens = np.concatenate(rows)
        arrays = [
            token_ids(tokens),
            segment_ids(tokens),
            is_pooled(tokens),
            np.concatenate([position_ids(first, row) for row in rows]),
            owners,
            np.arange(starts[-1]) - starts[owners],
            starts,
        ]
        ids, segments, pooled, positions, owner, column, ends = _to_device(arrays, model.device)
        runs = [(len(list(same)), length) for length, same in groupby(lengths.tolist())]
        output = model.base_model(
            input_ids=ids[None],
            position_ids=positions[None],
            packed_bounds=Bounds(runs, ends.int(), self.route),
            **({"token_type_ids": segments[None]} if arrays[1].any() else {}),
        )
        hidden_states = output.last_hidden_state[0]
        if not classifies(model):
            return pool_packed(
                self.options.pooling, hidden_states, pooled, owner, column, len(rows)
            )

        def padded(values: torch.Tensor, filling: int) -> torch.Tensor:
            whole = values.new_full((len(rows), runs[0][1], *values.shape[1:]), filling)
            return whole.index_put_((owner, column), values)

        output.last_hidden_state = padded(hidden_states, 0)
        return head_logits(
            model, output, padded(ids, padding_id(model)), padded(torch.ones_like(ids), 0)
        )


def packed_groups(lengths: Sequence[int], most_rows: int, most_tokens: int) -> list[list[int]]:
    batches: list[list[int]] = []
    tokens = 0
    for index in by_length(lengths):
        tokens += lengths[index]
        if not batches or len(batches[-1]) == most_rows or tokens > most_tokens:
            batches.append([])
            tokens = lengths[index]
        batches[-1].append(index)
    return batches


def _to_device(arrays: list[Any], device: torch.device) -> tuple[torch.Tensor, ...]:
    """In one copy, for which the host does not wait."""
    joined = torch.from_numpy(np.concatenate(arrays).astype(np.int64))
    if device.type == "cuda":
        joined = joined.pin_memory().to(device, non_blocking=True)
    return tuple(joined.to(device).split([len(array) for array in arrays]))


def head_logits(
    model: PreTrainedModel, output: Any, ids: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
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
