"""What inference and training share: padding rows into a batch, or packing them end to end.

Every fine-tuning job's key covers this module. Code that only inference needs belongs with its
engine, so that editing it retrains nothing.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row, segment_ids, token_ids
from transformerbench.errors import UnsupportedModelError

PROBE_TOKENS = 16
BEYOND_SDPA = ("softcap", "s_aux", "position_bias")

Runs = list[tuple[int, int]]  # (rows, length) of each run of equally long rows


def pad(
    rows: Sequence[Row], pad_id: int, left: bool = False, width: int = 0
) -> dict[str, torch.Tensor]:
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
    return [longest[:PROBE_TOKENS], longest[-(min(PROBE_TOKENS, len(longest)) + 1) // 2 :]]


def position_ids(first: int, row: Row) -> Row:
    """A packed row's position ids, in a model that counts them from `first`."""
    if not first:
        return np.arange(len(row), dtype=np.int32)
    counted = token_ids(row) != first - 1  # RoBERTa does not count "<pad>" typed in a text
    positions: Row = np.cumsum(counted, dtype=np.int32) * counted + (first - 1)
    return positions


def split_runs(packed: torch.Tensor, runs: Runs) -> list[torch.Tensor]:
    """Views (rows, length, ...) of a tensor (tokens, ...), one for each run."""
    parts = torch.split(packed, [rows * length for rows, length in runs])
    return [part.view(*run, *packed.shape[1:]) for part, run in zip(parts, runs, strict=True)]


def check_attention(layout: object, mask: torch.Tensor | None, options: dict[str, Any]) -> None:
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
