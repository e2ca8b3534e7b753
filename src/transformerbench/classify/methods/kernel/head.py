"""A head that compares a text's vector with centres of a few training rows each.

Saved models depend on `SHARPNESS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from transformerbench.classify.weights import read_arrays, write_arrays
from transformerbench.tasks.solvers import Array, LinearHead, product_in_one_thread, unit_rows

FILE = "kernel_head.safetensors"
SHARPNESS = 2
BLOCK_ROWS = 2048

Product = Callable[[Array, Array], Array]


def kernel(cosines: Array) -> Array:
    return np.asarray(np.exp(SHARPNESS * (cosines - 1)))


class Landmarks(NamedTuple):
    mean: Array
    scale: Array
    directions: Array  # a column for each centre

    def unit(self, vectors: Array) -> Array:
        return unit_rows((vectors - self.mean) / self.scale)

    def features(self, vectors: Array, product: Product = np.matmul) -> Array:
        """The vector itself follows its similarities, since few centres span few directions."""
        unit = self.unit(vectors)
        return np.hstack([kernel(product(unit, self.directions)), unit])


@dataclass(frozen=True)
class KernelHead:
    landmarks: Landmarks
    linear: LinearHead
    thresholds: Sequence[float] = ()

    def logits(self, vectors: Array, product: Product = np.matmul) -> Array:
        outputs = np.empty((len(vectors), len(self.linear.bias)), np.float32)
        for start in range(0, len(vectors), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            features = self.landmarks.features(vectors[rows], product)
            outputs[rows] = product(features, self.linear.weight.T) + self.linear.bias
        return outputs

    def served(self, vectors: Array) -> Array:
        return self.logits(vectors, product_in_one_thread)

    def save(self, folder: Path) -> None:
        arrays = self.landmarks._asdict() | self.linear._asdict()
        arrays["directions"] = arrays["directions"].astype(np.float16)  # as they were rounded
        write_arrays(folder / FILE, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = read_arrays(folder / FILE)
        landmarks = Landmarks(*(arrays[name].astype(np.float32) for name in Landmarks._fields))
        return cls(landmarks, LinearHead(np.asfortranarray(arrays["weight"]), arrays["bias"]))
