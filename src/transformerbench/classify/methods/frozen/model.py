"""A frozen encoder and its head. It embeds a pair's texts apart, and the head compares them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from transformerbench.checkpoints.recipe import read_recipe
from transformerbench.classify.linear import pair_features
from transformerbench.classify.method import Model, VectorModel
from transformerbench.classify.weights import read_arrays
from transformerbench.data.examples import Text, in_chunks, parts, sides
from transformerbench.tasks.solvers import Array, product_in_one_thread

Tick = Callable[[Any], object]

HEAD_FILE = "pair_head.safetensors"
CHUNK_CHARACTERS = 500_000


def apart(texts: list[Text]) -> list[str]:
    return [part for text in texts for part in parts(text)]


def embed_apart(model: Model, texts: list[Text], tick: Callable[[float], object] = float) -> Array:
    """A row for each text or pair. A pair's has its two vectors, one after the other."""
    count = len(parts(texts[0]))
    return model(apart(texts), tick=lambda rows: tick(rows / count)).reshape(len(texts), -1)


class _Head(ABC):
    def __init__(self, encoder: Model, weight: Array, bias: Array) -> None:
        self._encoder, self._weight, self._bias = encoder, weight.T, bias
        self.engine_name, self.batch_size = encoder.engine_name, encoder.batch_size

    @abstractmethod
    def _features(self, texts: list[Text], prompt_name: str | None, tick: Tick) -> Array: ...

    def _logits(self, features: Array) -> Array:
        return np.asarray(product_in_one_thread(features, self._weight) + self._bias, np.float32)

    def __call__(
        self, texts: Iterable[Text], prompt_name: str | None = None, tick: Tick = float
    ) -> Array:
        chunks = in_chunks(texts, CHUNK_CHARACTERS)
        outputs = (self._logits(self._features(chunk, prompt_name, tick)) for chunk in chunks)
        return np.concatenate([np.empty((0, len(self._bias)), np.float32), *outputs])


class TextHead(_Head, VectorModel):
    """Its head is the last layer of the folder's recipe."""

    def __init__(self, encoder: Model, folder: Path) -> None:
        stored = read_arrays(read_recipe(folder).layers[-1].folder / "model.safetensors")
        super().__init__(encoder, stored["linear.weight"], stored["linear.bias"])

    def _features(self, texts: list[Text], prompt_name: str | None, tick: Tick) -> Array:
        return self._encoder(texts, prompt_name, tick)

    def with_vectors(self, texts: list[Text], tick: Tick) -> tuple[Array, Array]:
        vectors = self._features(texts, None, tick)
        return self._logits(vectors), vectors


class PairHead(_Head):
    def __init__(self, encoder: Model, folder: Path) -> None:
        super().__init__(encoder, **read_arrays(folder / HEAD_FILE))

    def _features(self, texts: list[Text], prompt_name: str | None, tick: Tick) -> Array:
        sides(texts)  # refuses single texts
        return np.asarray(pair_features(*np.hsplit(embed_apart(self._encoder, texts, tick), 2)))
