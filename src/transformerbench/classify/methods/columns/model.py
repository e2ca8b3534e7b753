"""Ridge regression on a row's encoded cells, and on random features that let them interact."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter

from transformerbench.classify.linear import out_of_fold_thresholds
from transformerbench.classify.method import Classifier
from transformerbench.classify.methods.columns.encoding import Encoding
from transformerbench.classify.ridge import BLOCK_ROWS, Ridge
from transformerbench.classify.weights import read_arrays, write_arrays
from transformerbench.data.examples import Text, cells_of
from transformerbench.tasks.solvers import Array, LinearHead, product_in_one_thread
from transformerbench.tasks.task import Task, Values

WEIGHTS_FILE, ENCODINGS_FILE = "columns.safetensors", "columns.json"
ENCODINGS = TypeAdapter(list[Encoding])
MOST_CATEGORIES = 1000  # of all columns together
FREQUENCIES = 512  # each gives two features of a Gaussian kernel (Rahimi and Recht, 2007)
PENALTY, LINEAR_PENALTY = 1.0, 30.0


@dataclass(frozen=True)
class Features:
    encodings: list[Encoding]
    frequencies: Array
    names: Sequence[str] = ()  # of the columns, for errors

    @classmethod
    def of(cls, texts: Sequence[Text]) -> Self:
        columns = list(zip(*map(cells_of, texts), strict=True))
        encodings = [Encoding.of(cells, MOST_CATEGORIES // len(columns)) for cells in columns]
        spread_out = texts[:: 1 + len(texts) // BLOCK_ROWS]
        variances = cls(encodings, np.empty(0, np.float32)).encoded(spread_out).var(0)
        # The kernel falls to 1/e at the usual distance between two rows.
        drawn = np.random.default_rng(0).standard_normal((len(variances), FREQUENCIES))
        return cls(encodings, (drawn / np.sqrt(variances.sum() or 1)).astype(np.float32))

    def encoded(self, texts: Sequence[Text]) -> Array:
        columns = zip(*map(cells_of, texts), strict=True)
        given = zip(self.encodings, columns, self.names or [""] * len(self.encodings), strict=True)
        return np.hstack([encode(cells, name) for encode, cells, name in given])

    def expanded(self, encoded: Array) -> Array:
        angles, size = product_in_one_thread(encoded, self.frequencies), FREQUENCIES**0.5
        return np.hstack([np.cos(angles) / size, np.sin(angles) / size, encoded])


class ColumnsModel(Classifier):
    def __init__(self, features: Features, head: LinearHead) -> None:
        self._features, self._head = features, head

    @classmethod
    def fit(
        cls, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool
    ) -> "ColumnsModel":
        features = Features.of(texts)
        encoded = features.encoded(texts).astype(np.float16)
        penalty = np.diag([PENALTY] * 2 * FREQUENCIES + [LINEAR_PENALTY] * encoded.shape[1])

        def fit(some: Any, own: Values) -> ColumnsModel:
            ridge = Ridge(
                lambda at: features.expanded(some[at].astype(np.float32)), own, task, imbalanced
            )
            return cls(features, ridge.solve(penalty))

        model = fit(encoded, truth)
        model.thresholds = out_of_fold_thresholds(task, encoded, truth, fit, seed=0)
        return model

    @property
    def width(self) -> int:
        return len(self._head.bias)

    def logits(self, features: Array) -> Array:
        """Of encoded rows."""
        blocks = np.array_split(features.astype(np.float32), 1 + len(features) // BLOCK_ROWS)
        products = (
            product_in_one_thread(self._features.expanded(b), self._head.weight.T) for b in blocks
        )
        return np.asarray(np.concatenate(list(products)) + self._head.bias)

    def outputs(self, texts: Sequence[Text]) -> Array:
        return self.logits(self._features.encoded(texts))

    def save(self, folder: Path) -> None:
        arrays = self._head._asdict() | {"frequencies": self._features.frequencies}
        write_arrays(folder / WEIGHTS_FILE, arrays)
        (folder / ENCODINGS_FILE).write_bytes(ENCODINGS.dump_json(self._features.encodings))

    @classmethod
    def load(cls, folder: Path, names: Sequence[str]) -> Self:
        arrays = read_arrays(folder / WEIGHTS_FILE)
        encodings = ENCODINGS.validate_json((folder / ENCODINGS_FILE).read_bytes())
        return cls(Features(encodings, arrays.pop("frequencies"), names), LinearHead(**arrays))
