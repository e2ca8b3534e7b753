"""A frozen encoder and a head. It embeds a pair's texts apart, and the head compares them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from transformerbench.classify.linear import pair_features
from transformerbench.classify.method import Model, VectorModel
from transformerbench.data.examples import Text, in_chunks, parts, sides
from transformerbench.tasks.solvers import Array

Tick = Callable[[Any], object]

CHUNK_CHARACTERS = 500_000


def apart(texts: list[Text]) -> list[str]:
    return [part for text in texts for part in parts(text)]


class ChunkedModel(VectorModel):
    """Its memory does not grow with the number of texts."""

    engine_name: str | None
    batch_size: int | None
    width: int  # of a row of outputs

    def __call__(
        self, texts: Iterable[Text], prompt_name: str | None = None, tick: Tick = float
    ) -> Array:
        chunks = in_chunks(texts, CHUNK_CHARACTERS)
        outputs = (self.with_vectors(chunk, tick, prompt_name)[0] for chunk in chunks)
        return np.concatenate([np.empty((0, self.width), np.float32), *outputs])


class HeadModel(ChunkedModel):
    def __init__(
        self, encoder: Model, paired: bool, head: Callable[[Array], Array], width: int
    ) -> None:
        self.encoder, self._paired, self.head, self.width = encoder, paired, head, width
        self.engine_name, self.batch_size = encoder.engine_name, encoder.batch_size

    def features(self, texts: list[Text], tick: Tick, prompt_name: str | None = None) -> Array:
        """What `head` takes. Other heads on the same encoder take it too."""
        if not self._paired:
            return self.encoder(texts, prompt_name, tick)
        sides(texts)  # refuses single texts
        vectors = self.encoder(apart(texts), tick=lambda rows: tick(rows / 2))
        return np.asarray(pair_features(vectors[::2], vectors[1::2]))

    def vectors(self, features: Array) -> Array | None:
        """Without the middle layers."""
        return None if self._paired else features[:, : getattr(self.encoder, "vector_width", None)]

    def with_vectors(
        self, texts: list[Text], tick: Tick, prompt_name: str | None = None
    ) -> tuple[Array, Array | None]:
        features = self.features(texts, tick, prompt_name)
        return self.head(features), self.vectors(features)
