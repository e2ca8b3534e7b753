"""TF-IDF of words and word pairs with logistic regression, stored without pickling."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save
from sklearn.feature_extraction.text import TfidfVectorizer

from transformerbench.data.examples import Text, joined
from transformerbench.errors import UserError
from transformerbench.models.classifiers.linear import Array, LinearHead, logistic_regression
from transformerbench.models.recipe import read_json

VOCABULARY_FILE, WEIGHTS_FILE = "tfidf.json", "tfidf.safetensors"
# Beyond this many characters for each space, the texts' script has no spaces between words.
LONGEST_WORDS = 15
MOST_FEATURES = 100_000
MOST_WEIGHTS = 4_000_000  # the solver keeps several copies of them
C = 10


def _vectorizer(units: dict[str, str], **options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(
        ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32, **units, **options
    )


class Tfidf:
    def __init__(
        self, units: dict[str, str], vectorizer: TfidfVectorizer, head: LinearHead
    ) -> None:
        self._units, self._vectorizer = units, vectorizer
        # A sparse product would copy weights in the other order at every call.
        self._head = head._replace(weight=np.asfortranarray(head.weight))

    @classmethod
    def fit(
        cls, texts: Sequence[Text], labels: Sequence[int], classes: int, imbalanced: bool
    ) -> Self:
        whole = list(map(joined, texts))
        unspaced = sum(map(len, whole)) > LONGEST_WORDS * sum(len(text.split()) for text in whole)
        units = {"analyzer": "char"} if unspaced else {"token_pattern": r"\w+|[^\w\s]"}
        vectorizer = _vectorizer(units, max_features=min(MOST_FEATURES, MOST_WEIGHTS // classes))
        features = vectorizer.fit_transform(whole)
        head = logistic_regression(features, labels, classes, C, weight_power=float(imbalanced))
        return cls(units, vectorizer, head)

    def __call__(self, texts: Iterable[Text]) -> Array:
        """The logits."""
        if not (whole := list(map(joined, texts))):
            return np.empty((0, len(self._head.bias)), np.float32)
        return self._head.logits(self._vectorizer.transform(whole))

    def save(self, folder: Path) -> None:
        terms = self._vectorizer.get_feature_names_out().tolist()
        arrays = {"idf": self._vectorizer.idf_, **self._head._asdict()}
        folder.mkdir(parents=True)
        (folder / VOCABULARY_FILE).write_text(json.dumps({"units": self._units, "terms": terms}))
        (folder / WEIGHTS_FILE).write_bytes(
            save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        )

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / VOCABULARY_FILE)
        try:
            arrays = load((folder / WEIGHTS_FILE).read_bytes())
        except (FileNotFoundError, SafetensorError):
            raise UserError(
                f"{folder / WEIGHTS_FILE} is missing or damaged. Copy the model's folder whole."
            ) from None
        vectorizer = _vectorizer(stored["units"], vocabulary=stored["terms"])
        vectorizer.idf_ = arrays["idf"]
        return cls(stored["units"], vectorizer, LinearHead(arrays["weight"], arrays["bias"]))
