"""A frozen encoder and its head. It embeds a pair's texts apart, and the head compares them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from transformerbench.checkpoints.recipe import read_recipe
from transformerbench.classify.linear import pair_features
from transformerbench.classify.method import Model, VectorModel
from transformerbench.classify.weights import read_arrays
from transformerbench.data.examples import Text, in_chunks, parts, sides
from transformerbench.tasks.solvers import Array, LinearHead, product_in_one_thread

HEAD_FILE = "pair_head.safetensors"
CHUNK_CHARACTERS = 500_000


def apart(texts: list[Text]) -> list[str]:
    return [part for text in texts for part in parts(text)]


def embed_apart(model: Model, texts: list[Text], tick: Callable[[float], object] = float) -> Array:
    """A row for each text or pair. A pair's has its two vectors, one after the other."""
    count = len(parts(texts[0]))
    return model(apart(texts), tick=lambda rows: tick(rows / count)).reshape(len(texts), -1)


class TextHead(VectorModel):
    """For single texts. Its head is the last layer of the folder's recipe."""

    def __init__(self, encoder: Model, folder: Path) -> None:
        stored = read_arrays(read_recipe(folder).layers[-1].folder / "model.safetensors")
        self._encoder = encoder
        self._weight, self._bias = stored["linear.weight"].T, stored["linear.bias"]
        self.engine_name, self.batch_size = encoder.engine_name, encoder.batch_size

    def with_vectors(self, texts: list[Text], tick: Callable[[int], object]) -> tuple[Array, Array]:
        vectors = self._encoder(texts, None, tick)
        return self._logits(vectors), vectors

    def __call__(
        self,
        texts: Iterable[Text],
        prompt_name: str | None = None,
        tick: Callable[[int], object] = int,
    ) -> Array:
        outputs = [np.empty((0, len(self._bias)), np.float32)]
        for chunk in in_chunks(texts, CHUNK_CHARACTERS):
            outputs.append(self._logits(self._encoder(chunk, prompt_name, tick)))
        return np.concatenate(outputs)

    def _logits(self, vectors: Array) -> Array:
        return np.asarray(product_in_one_thread(vectors, self._weight) + self._bias, np.float32)


class PairHead:
    def __init__(self, encoder: Model, folder: Path) -> None:
        self._encoder, self._head = encoder, LinearHead(**read_arrays(folder / HEAD_FILE))
        self.engine_name, self.batch_size = encoder.engine_name, encoder.batch_size

    def __call__(
        self,
        texts: Iterable[Text],
        prompt_name: str | None = None,
        tick: Callable[[Any], object] = float,
    ) -> Array:
        outputs = [np.empty((0, len(self._head.bias)), np.float32)]
        for chunk in in_chunks(texts, CHUNK_CHARACTERS):
            sides(chunk)  # refuses single texts
            vectors = embed_apart(self._encoder, chunk, tick)
            outputs.append(self._head.logits(pair_features(*np.hsplit(vectors, 2))))
        return np.concatenate(outputs)
