"""Attention over a packed training batch, in groups of like length, and where each row lies."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from transformerbench.checkpoints.config import first_position
from transformerbench.data.tokens import Row, token_ids
from transformerbench.engines.graphs import bucket
from transformerbench.engines.layouts import (
    PackedTokens,
    Runs,
    check_attention,
    pack,
    split_runs,
)

ATTENTION = "transformerbench_packed_training"
# The scores of padding that are as costly as one more call of attention.
CALL_SCORES = {"cpu": 1500, "mps": 100_000, "cuda": 200_000}
DRAW_RANGE = 2**16  # the values that one element's random draw can take
# For CUDA graphs: the sizes between a power of two and the next, and the smallest step. They are
# coarse, since each pair of graphs takes as long to capture as several steps without them.
TOKEN_BUCKETS, LENGTH_BUCKETS = (4, 256), (1, 128)


def quick_dropout(values: Tensor, probability: float) -> Tensor:
    """One draw of 64 bits serves four elements, so `probability` is rounded to 1/65,536."""
    count, dropped = values.numel(), min(round(probability * DRAW_RANGE), DRAW_RANGE - 1)
    draws = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[:count].view(values.shape) >= dropped - DRAW_RANGE // 2
    return values * kept.to(values.dtype).mul_(DRAW_RANGE / (DRAW_RANGE - dropped))


def length_groups(lengths: list[int], most_waste: int) -> Runs:
    """(rows, longest) of each group that attention pads alike. `lengths` start with the longest."""
    runs: Runs = []
    waste = 0
    for length in lengths:
        waste += runs[-1][1] ** 2 - length**2 if runs else 0
        if runs and waste <= most_waste:
            runs[-1] = (runs[-1][0] + 1, runs[-1][1])
        else:
            runs.append((1, length))
            waste = 0
    return runs


class BatchShape(NamedTuple):
    """All that the host needs to know of a batch. Batches of one shape can share a CUDA graph."""

    tokens: int
    runs: tuple[tuple[int, int], ...]
    ragged: tuple[bool, ...]  # whether a group has padding
    has_segments: bool


def arrange(
    model: PreTrainedModel, rows: Sequence[Row], reads_last: bool, bucketed: bool = False
) -> tuple[BatchShape, NDArray[np.int64]]:
    """A batch's shape, and the values of its `Layout` in one array.

    A `bucketed` batch is filled up with spare tokens. Nothing reads them, so their gradient is 0.
    """
    order = np.argsort([-len(row) for row in rows], kind="stable")
    rows = [rows[i] for i in order]
    sizes = np.array([len(row) for row in rows])
    tokens = int(sizes.sum())
    if bucketed:
        tokens = bucket(tokens, *TOKEN_BUCKETS)
        runs = [(len(rows), bucket(int(sizes[0]), *LENGTH_BUCKETS))]
    else:
        runs = length_groups(sizes.tolist(), CALL_SCORES[model.device.type])
    counts, longest = zip(*runs, strict=True)
    shortest = sizes[np.cumsum(counts) - 1]
    ragged = tuple(bucketed or bool(a < b) for a, b in zip(shortest, longest, strict=True))
    packed, widths = pack(rows, first_position(model.config), tokens), np.repeat(longest, counts)
    starts, padded_starts = packed.starts[:-1], np.cumsum(widths) - widths
    places = np.arange(widths.sum()) - np.repeat(padded_starts, widths)
    spread = np.repeat(starts, widths) + np.minimum(places, np.repeat(sizes - 1, widths))
    real = padded_starts[packed.owner] + packed.column
    read_at = np.array([_last_token(model, row) if reads_last else 0 for row in rows])
    arrays = [sizes, read_at, starts + read_at, order.argsort(), spread, real, *packed]
    shape = BatchShape(tokens, tuple(runs), ragged, bool(packed.segments.any()))
    return shape, np.concatenate(arrays)


def _last_token(model: PreTrainedModel, row: Row) -> int:
    return int(np.flatnonzero(token_ids(row) != model.config.pad_token_id).max(initial=0))


class Layout:
    """A batch on its device, with the rows in order of length."""

    def __init__(self, shape: BatchShape, values: Tensor, last_layer: Iterable[nn.Module]) -> None:
        """From what `arrange` gave. It only takes views, and never reads a value."""
        counts = [count for count, _ in shape.runs]
        sizes = [*[sum(counts)] * 4, sum(n * width for n, width in shape.runs), shape.tokens]
        own, at, read, back, spread, real, rest = values.split([*sizes, len(values) - sum(sizes)])
        self.shape, self.tokens = shape, PackedTokens.split(rest, shape.tokens)
        self.lengths = own[:, None].split(counts)  # of each group's rows, as (rows, 1)
        self.read_at = at[:, None].split(counts)  # likewise, the column of the token that is read
        self.read: Tensor = read  # the same tokens' places in the batch
        self.back: Tensor = back  # puts the rows in the order in which they were given
        # The token for each place in the groups, unless none is padded, and each token's place.
        self.spread: Tensor | None = spread if any(shape.ragged) else None
        self.real: Tensor = real
        self.last_layer = set(last_layer)  # where only the tokens that are read need an output

    def inputs(self) -> dict[str, Any]:
        """The arguments of the model's body."""
        given = {"input_ids": self.tokens.ids[None], "position_ids": self.tokens.positions[None]}
        if self.shape.has_segments:
            given["token_type_ids"] = self.tokens.segments[None]
        return given | {"packed_layout": self}


def grouped_attention(
    module: nn.Module,
    query: Tensor,  # (1, heads, tokens, head size), as are key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packed_layout: Layout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    check_attention(packed_layout, attention_mask, options)
    assert packed_layout
    layout, last = packed_layout, module in packed_layout.last_layer

    def in_groups(tensor: Tensor) -> list[Tensor]:
        tokens = tensor[0].transpose(0, 1)
        spread = tokens if layout.spread is None else tokens.index_select(0, layout.spread)
        return split_runs(spread, layout.shape.runs)

    if last:
        read = query[0].transpose(0, 1).index_select(0, layout.read)
        queries = split_runs(read, [(rows, 1) for rows, _ in layout.shape.runs])
    else:
        queries = in_groups(query)
    outputs = []
    for group, tensors in enumerate(zip(queries, in_groups(key), in_groups(value), strict=True)):
        q, k, v = (tensor.transpose(1, 2) for tensor in tensors)
        outputs.append(_attend(module, q, k, v, layout, group, options).flatten(0, 1))
    output = torch.cat(outputs) if outputs[1:] else outputs[0]
    if last:
        whole = output.new_zeros(query.shape[2], *output.shape[1:])
        output = whole.index_copy_(0, layout.read, output)
    elif layout.spread is not None:
        output = output.index_select(0, layout.real)
    return output.unsqueeze(0), None  # (1, tokens, heads, head size)


def _attend(
    module: nn.Module,
    query: Tensor,  # (rows, heads, length, head size), as are key and value
    key: Tensor,
    value: Tensor,
    layout: Layout,
    group: int,
    options: dict[str, Any],
) -> Tensor:
    causal = options.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    window, dropout = options.get("sliding_window"), options.get("dropout")
    window = window if window and key.shape[2] > window else None
    # With dropout, torch has no fused attention on a CPU.
    by_hand = dropout and query.is_cpu and query.shape[1] == key.shape[1]
    last, mask = module in layout.last_layer, None
    # In a causal row, no real token sees the padding after it.
    if window or ((last or by_hand) if causal else layout.shape.ragged[group]):
        lengths, keys = layout.lengths[group], torch.arange(key.shape[2], device=key.device)
        mask = (keys < lengths)[:, None, None]
        if causal or window:
            at = layout.read_at[group] if last else torch.minimum(keys, lengths - 1)
            back = at[:, None, :, None] - keys
            mask = mask & (back >= 0) if causal else mask
            mask = mask & (back.abs() < window) if window else mask
    if not (by_hand and dropout):
        return torch.as_tensor(
            sdpa_attention_forward(module, query, key, value, mask, **options)[0]
        )
    scores = (query * (options.get("scaling") or query.shape[-1] ** -0.5)) @ key.transpose(2, 3)
    if mask is not None:
        scores += torch.where(mask, 0.0, -torch.inf)
    return (quick_dropout(scores.softmax(-1), dropout) @ value).transpose(1, 2)


AttentionInterface.register(ATTENTION, grouped_attention)
