"""Models whose computation changes with the length of their input, or after an earlier call."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import PreTrainedConfig

# The longest row on which an engine is checked. It is twice the windows that it must reveal.
CHECKED_TOKENS = 256
# Keys of a config that give a length beyond which attention no longer sees the whole row.
WINDOWS = re.compile(r"window(_size)?$|attention_chunk_size|floor_scale|index_topk|local_attention")


def longest_batched(whole: PreTrainedConfig) -> int | None:
    """Longer rows must run alone through the model's own code. `None` if there is no such length.

    Beyond it, either a row changes how the rest of its batch is computed, or the model does
    something that is too costly to check beforehand.
    """
    config = whole.get_text_config()
    windows = (size for key, size in config.to_dict().items() if WINDOWS.search(key))
    unchecked = [size for size in windows if type(size) is int and size > CHECKED_TOKENS // 2]
    return min([*unchecked, *_switches(config)], default=None)


def _switches(config: Any) -> Iterator[int]:
    """The lengths at which the model switches to another computation for the whole batch."""
    rope = getattr(config, "rope_parameters", None) or {}
    for settings in (rope, *(each for each in rope.values() if isinstance(each, dict))):
        kind = settings.get("rope_type") or ""
        if kind == "longrope":
            yield settings["original_max_position_embeddings"]
        elif "dynamic" in kind:
            yield config.max_position_embeddings
    if getattr(config, "attention_type", None) == "block_sparse":  # BigBird
        yield (5 + 2 * config.num_random_blocks) * config.block_size
    if "lsh" in getattr(config, "attn_layers", ()):  # Reformer
        yield config.lsh_attn_chunk_length


@contextmanager
def restoring(model: torch.nn.Module) -> Iterator[None]:
    """Undoes what a call changes in the model.

    After one short row, BigBird keeps to full attention. After a long one, dynamic rotary
    embeddings keep their frequencies.
    """
    saved: list[tuple[Any, dict[str, Any]]] = [
        (fields, dict(fields))
        for module in model.modules()
        for fields in (vars(module), module._modules, module._buffers)
    ]
    try:
        yield
    finally:
        for fields, before in saved:
            fields.clear()
            fields.update(before)
