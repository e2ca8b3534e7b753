"""What inference and training share: padding rows into a batch, or packing them end to end.

Every fine-tuning job's key covers this module. Code that only inference needs belongs with its
engine, so that editing it retrains nothing.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row, is_pooled, segment_ids, token_ids
from transformerbench.errors import UnsupportedModelError

PAIR_TOKENS = 16  # the most in a row of `unequal_pair`
BY_TOKEN = 6  # the fields of `PackedTokens` before `starts`
BEYOND_SDPA = ("softcap", "s_aux", "position_bias")

Runs = list[tuple[int, int]]  # (rows, length) of each run of equally long rows
Values = TypeVar("Values", NDArray[np.int64], Tensor)


class PackedTokens(NamedTuple, Generic[Values]):
    """Rows that lie end to end. All but `starts` have one value for each token."""

    ids: Values
    positions: Values
    segments: Values
    pooled: Values  # 0 where pooling leaves the token out
    owner: Values  # its row
    column: Values  # its place in that row
    starts: Values  # of each row, and the end of the last

    @staticmethod
    def split(values: Tensor, tokens: int) -> "PackedTokens[Tensor]":
        """From the fields end to end, which is how they reach a device in one copy."""
        *by_token, starts = values.split([*[tokens] * BY_TOKEN, len(values) - BY_TOKEN * tokens])
        return PackedTokens._make([*by_token, starts])


def pad(rows: Sequence[Row], pad_id: int, left: bool = False, width: int = 0) -> dict[str, Tensor]:
    """Padding on the right leaves every real token's position alone."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(width or lengths.max()) < lengths[:, None]
    mask = mask[:, ::-1].copy() if left else mask
    tokens = np.zeros(mask.shape, np.int64)
    tokens[mask] = np.concatenate(rows)
    inputs = {"input_ids": np.where(mask, token_ids(tokens), pad_id), "attention_mask": mask}
    if (segments := segment_ids(tokens)).any():  # a model takes them to be 0 otherwise
        inputs["token_type_ids"] = segments
    return {name: torch.from_numpy(values).long() for name, values in inputs.items()}


def unequal_pair(rows: Sequence[Row]) -> list[Row]:
    """Two short rows, of which a batch pads the second."""
    longest = max(rows, key=len)
    return [longest[:PAIR_TOKENS], longest[-(min(PAIR_TOKENS, len(longest)) + 1) // 2 :]]


def pack(
    rows: Sequence[Row], first_position: int, tokens: int = 0, row_count: int = 0
) -> PackedTokens[NDArray[np.int64]]:
    """Filled up to `tokens` with unpooled copies of the last, and to `row_count` with empty rows.

    The spare tokens lie after the last row's end, so no row attends to them.
    """
    lengths = np.zeros(1 + max(row_count, len(rows)), np.int64)
    lengths[1 : 1 + len(rows)] = list(map(len, rows))
    stored, starts = np.concatenate(rows), lengths.cumsum()
    count = len(stored)
    fields = np.empty((BY_TOKEN, max(tokens, count)), np.int64)
    ids, positions, segments, pooled, owner, column = fields[:, :count]
    ids[:], segments[:], pooled[:] = token_ids(stored), segment_ids(stored), is_pooled(stored)
    owner[:] = np.arange(len(starts) - 1).repeat(lengths[1:])
    positions[:] = column[:] = np.arange(count) - starts[owner]
    if first_position:
        counted = ids != first_position - 1  # RoBERTa does not count "<pad>" typed in a text
        so_far = counted.cumsum()
        before_row = (so_far - counted)[starts[owner]]
        positions[:] = (so_far - before_row) * counted + (first_position - 1)
    packed = PackedTokens._make([*fields, starts])
    if tokens > count:
        fields[:, count:] = fields[:, count - 1, None]
        packed.pooled[count:] = 0
    return packed


def pinned(values: NDArray[Any], device: torch.device) -> Tensor:
    """In host memory from which `device` can copy while the host goes on."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory() if device.type == "cuda" else tensor


def to_device(values: NDArray[Any], device: torch.device) -> Tensor:
    """The host does not wait for a GPU."""
    return pinned(values, device).to(device, non_blocking=device.type == "cuda")


def split_runs(packed: Tensor, runs: Sequence[tuple[int, int]]) -> list[Tensor]:
    """Views (rows, length, ...) of a tensor (tokens, ...), one for each run."""
    parts = torch.split(packed, [rows * length for rows, length in runs])
    return [part.view(*run, *packed.shape[1:]) for part, run in zip(parts, runs, strict=True)]


def check_attention(layout: object, mask: Tensor | None, options: dict[str, Any]) -> None:
    if layout is None or mask is not None:
        raise UnsupportedModelError("the model does not hand row lengths on to its attention")
    if unknown := [name for name in BEYOND_SDPA if options.get(name) is not None]:
        raise UnsupportedModelError(f"the model's attention takes {unknown[0]}")


def check_replaceable(model: PreTrainedModel) -> None:
    kind = model.config.model_type
    if not model.is_backend_compatible():
        raise UnsupportedModelError(f"{kind} models do not let their attention be replaced")


@contextmanager
def replaced_attention(model: PreTrainedModel, name: str) -> Iterator[None]:
    """Engines that take turns share one model, so the change must not outlast their turn."""
    config = model.config
    check_replaceable(model)
    usual, config._attn_implementation = config._attn_implementation, name
    try:
        yield
    finally:
        config._attn_implementation = usual


@contextmanager
def blaming_the_model(model: PreTrainedModel) -> Iterator[None]:
    try:
        yield
    except (TypeError, LookupError, AttributeError, ValueError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("size of|shape", str(error)):
            raise  # memory or the device, and not the model
        raise UnsupportedModelError(
            f"{model.config.model_type} models do not take packed rows ({error})"
        ) from error
