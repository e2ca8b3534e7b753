"""Greedy decoding with Transformers' static cache, whose step a GPU replays from a CUDA graph.

`generate` can use that cache too. But it then compiles the model in every new process, and still
spends longer in Python on each token than a GPU needs for a small model.
"""

from collections.abc import Iterator
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from transformers import StaticCache
from transformers.cache_utils import StaticLayer, StaticSlidingWindowLayer

from transformerbench.checkpoints.lengths import longest_batched
from transformerbench.engines import graphs
from transformerbench.engines.varlen import MASK_ALIGNMENT
from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.encoder_weights import rounded_up

# Transformers renamed the argument after version 5.17.
CACHE_ARGUMENTS = ("cache", "past_key_values")


class StaticDecoder:
    """For prompts of one row, with at most `length` tokens in all. Use it in inference mode."""

    def __init__(self, model: Any, length: int) -> None:
        device, kind = model.device, model.config.model_type
        room = rounded_up(length, MASK_ALIGNMENT)
        self._model, self._cache = model, _plain_cache(model.config, length, room)
        accepted = signature(model.forward).parameters
        if not (names := [name for name in CACHE_ARGUMENTS if name in accepted]):
            raise UnsupportedModelError(f"{kind} models take no key-value cache")
        # The causal mask hides the part of the cache that is still empty.
        mask = torch.ones(1, room, dtype=torch.bool, device=device)
        self._options = {names[0]: self._cache, "attention_mask": mask, "use_cache": True}
        if "logits_to_keep" in accepted:
            self._options["logits_to_keep"] = 1
        self._takes_positions = "position_ids" in accepted
        self._token = torch.zeros(1, 1, dtype=torch.long, device=device)
        self._position = torch.zeros_like(self._token)
        self._graph = None
        if graphs.has_graphs(device):
            self._step()  # allocates the cache
            self._step()
            self._graph = graphs.GraphPool(device, may_wait=True).capture(self._step)

    def __call__(self, prompt: Tensor, new_tokens: int) -> Iterator[tuple[int, Tensor]]:
        """Each new token, and the logits that chose it. The next step may overwrite those."""
        self._cache.reset()
        logits = self._read(prompt, torch.arange(prompt.shape[1], device=prompt.device)[None])
        yield int(self._token), logits
        for _ in range(new_tokens - 1):
            if self._graph:
                replay, logits = self._graph
                replay()
            else:
                logits = self._step()
            yield int(self._token), logits

    @torch.inference_mode()
    def _step(self) -> Tensor:
        return self._read(self._token, self._position)

    def _read(self, ids: Tensor, positions: Tensor) -> Tensor:
        """Leaves the next token and its position on the device, where the next step finds them."""
        given = {"position_ids": positions} if self._takes_positions else {}
        logits: Tensor = self._model(input_ids=ids, **given, **self._options).logits[:, -1]
        self._token.copy_(logits.argmax(-1, keepdim=True))
        self._position.copy_(positions[:, -1:] + 1)
        return logits


def _plain_cache(config: Any, length: int, room: int) -> StaticCache:
    """Only plain layers count their tokens on the device, so that a graph can advance them."""
    cache, kind = StaticCache(config, room), config.model_type
    for index, layer in enumerate(cache.layers):
        if type(layer) is StaticSlidingWindowLayer and layer.max_cache_len >= room:
            cache.layers[index] = StaticLayer(room)  # its window is never reached
    if any(type(layer) is not StaticLayer for layer in cache.layers):
        raise UnsupportedModelError(
            f"at this length, the cache of a {kind} model slides or holds more than keys and values"
        )
    if length > (longest_batched(config) or length):
        raise UnsupportedModelError(f"{kind} models switch their computation within this length")
    return cache
