"""Where each row of a packed batch lies, and attention and dropout over such a batch."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from transformerbench.models.batching import Runs, check_attention, split_runs

ATTENTION = "transformerbench_packed_training"
# The scores of padding that are as costly as one more call of attention.
CALL_SCORES = {"cpu": 1500, "mps": 100_000, "cuda": 200_000}
DRAW_RANGE = 2**16  # the values that one element's random draw can take


def quick_dropout(values: torch.Tensor, probability: float) -> torch.Tensor:
    """One draw of 64 bits serves four elements, so `probability` is rounded to 1/65,536."""
    count, dropped = values.numel(), min(round(probability * DRAW_RANGE), DRAW_RANGE - 1)
    draws = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[:count].view(values.shape) >= dropped - DRAW_RANGE // 2
    return values * kept.to(values.dtype).mul_(DRAW_RANGE / (DRAW_RANGE - dropped))


def buckets(lengths: list[int], most_waste: int) -> Runs:
    """(rows, longest) of each bucket. `lengths` must be sorted from the longest."""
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


@dataclass(frozen=True)
class Layout:
    runs: Runs
    lengths: tuple[torch.Tensor, ...]  # of each bucket's rows, as (rows, 1)
    ragged: list[bool]  # whether a bucket has padding
    read_at: tuple[torch.Tensor, ...]  # likewise, the place in its row of the token that is read
    read: torch.Tensor  # the same tokens' places in the batch
    spread: torch.Tensor | None  # the token for each place in the buckets, unless none is padded
    real: torch.Tensor | None  # and the place in the buckets of each token
    last_layer: set[torch.nn.Module]  # where only the tokens that are read need an output

    @classmethod
    def of(
        cls,
        lengths: list[int],
        read_at: list[int],
        device: torch.device,
        last: set[torch.nn.Module],
    ) -> Self:
        runs = buckets(lengths, CALL_SCORES[device.type])
        counts, longest = (list(column) for column in zip(*runs, strict=True))
        sizes, widths = np.array(lengths), np.repeat(longest, counts)
        starts = np.cumsum(sizes) - sizes
        places = np.concatenate([np.arange(width) for width in widths])
        size_there = np.repeat(sizes, widths)
        arrays: list[NDArray[Any]] = [sizes, np.array(read_at), starts + read_at]
        arrays.append(np.repeat(starts, widths) + np.minimum(places, size_there - 1))
        arrays.append(np.flatnonzero(places < size_there))
        # In one copy, since each would make the host wait for the GPU.
        moved = torch.from_numpy(np.concatenate(arrays)).to(device)
        own, at, read, spread, real = moved.split([len(array) for array in arrays])
        ragged = [
            bool(sizes[end - 1] < size)
            for end, size in zip(np.cumsum(counts), longest, strict=True)
        ]
        return cls(
            runs,
            own[:, None].split(counts),
            ragged,
            at[:, None].split(counts),
            read,
            spread if any(ragged) else None,
            real if any(ragged) else None,
            last,
        )


def bucketed_attention(
    module: torch.nn.Module,
    query: torch.Tensor,  # (1, heads, tokens, head size), as are key and value
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    packed_layout: Layout | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    check_attention(packed_layout, attention_mask, options)
    assert packed_layout
    layout, last = packed_layout, module in packed_layout.last_layer

    def in_buckets(tensor: torch.Tensor) -> list[torch.Tensor]:
        tokens = tensor[0].transpose(0, 1)
        spread = tokens if layout.spread is None else tokens.index_select(0, layout.spread)
        return split_runs(spread, layout.runs)

    if last:
        read = query[0].transpose(0, 1).index_select(0, layout.read)
        queries = split_runs(read, [(rows, 1) for rows, _ in layout.runs])
    else:
        queries = in_buckets(query)
    outputs = []
    for bucket, tensors in enumerate(zip(queries, in_buckets(key), in_buckets(value), strict=True)):
        q, k, v = (tensor.transpose(1, 2) for tensor in tensors)
        outputs.append(_attend(module, q, k, v, layout, bucket, options).flatten(0, 1))
    output = torch.cat(outputs) if outputs[1:] else outputs[0]
    if last:
        output = output.new_zeros(query.shape[2], *output.shape[1:]).index_copy_(
            0, layout.read, output
        )
    elif layout.real is not None:
        output = output.index_select(0, layout.real)
    return output.unsqueeze(0), None  # (1, tokens, heads, head size)


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,  # (rows, heads, length, head size), as are key and value
    key: torch.Tensor,
    value: torch.Tensor,
    layout: Layout,
    bucket: int,
    options: dict[str, Any],
) -> torch.Tensor:
    causal = options.get("is_causal")
    causal = getattr(module, "is_causal", True) if causal is None else causal
    window, dropout = options.get("sliding_window"), options.get("dropout")
    window = window if window and key.shape[2] > window else None
    # With dropout, torch has no fused attention on a CPU.
    by_hand = dropout and query.is_cpu and query.shape[1] == key.shape[1]
    last, mask = module in layout.last_layer, None
    # In a causal row, no real token sees the padding after it.
    if window or ((last or by_hand) if causal else layout.ragged[bucket]):
        lengths, keys = layout.lengths[bucket], torch.arange(key.shape[2], device=key.device)
        mask = (keys < lengths)[:, None, None]
        if causal or window:
            at = layout.read_at[bucket] if last else torch.minimum(keys, lengths - 1)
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


AttentionInterface.register(ATTENTION, bucketed_attention)
