"""TF-IDF of words and word pairs with a linear model, stored without pickling."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from transformerbench.data.examples import Text, joined, parts, sides
from transformerbench.models.classifiers.linear import out_of_fold_thresholds, pair_features
from transformerbench.models.classifiers.weights import read_arrays, write_arrays
from transformerbench.models.recipe import read_json
from transformerbench.tasks.solvers import Array, LinearHead
from transformerbench.tasks.task import Task, Values

VOCABULARY_FILE, WEIGHTS_FILE = "tfidf.json", "tfidf.safetensors"
# Beyond this many characters for each space, the texts' script has no spaces between words.
LONGEST_WORDS = 15
MOST_FEATURES = 100_000
MOST_WEIGHTS = 4_000_000  # the solver keeps several copies of them
PAIR_C = 1  # few of its many features say anything about a pair


def _vectorizer(units: dict[str, str], **options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(
        ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32, **units, **options
    )


def _features(vectorizer: TfidfVectorizer, texts: Sequence[Text], paired: bool) -> Any:
    if not paired:
        return vectorizer.transform(map(joined, texts))
    return pair_features(*map(vectorizer.transform, sides(texts)))


class Tfidf:
    def __init__(
        self, units: dict[str, str], vectorizer: TfidfVectorizer, head: LinearHead
    ) -> None:
        self._units, self._vectorizer = units, vectorizer
        self._paired = head.weight.shape[1] > len(vectorizer.vocabulary_)
        # A sparse product would copy weights in the other order at every call.
        self._head = head._replace(weight=np.asfortranarray(head.weight))

    @classmethod
    def fit(
        cls, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool
    ) -> tuple[Self, list[float]]:
        """With its thresholds, if the task has any."""
        each, paired = [part for text in texts for part in parts(text)], len(parts(texts[0])) == 2
        unspaced = sum(map(len, each)) > LONGEST_WORDS * sum(len(text.split()) for text in each)
        units = {"analyzer": "char"} if unspaced else {"token_pattern": r"\w+|[^\w\s]"}
        most = min(MOST_FEATURES, MOST_WEIGHTS // task.outputs // (4 if paired else 1))
        vectorizer = _vectorizer(units, max_features=most)
        features = vectorizer.fit_transform(each)
        features = pair_features(features[::2], features[1::2]) if paired else features

        def fit(some: Any, own: Values) -> LinearHead:
            return task.fit_linear(some, own, PAIR_C if paired else task.tfidf_c, float(imbalanced))

        thresholds = out_of_fold_thresholds(task, features, truth, fit, seed=0)
        return cls(units, vectorizer, fit(features, truth)), thresholds

    def __call__(self, texts: Iterable[Text]) -> Array:
        """The logits."""
        if not (listed := list(texts)):
            return np.empty((0, len(self._head.bias)), np.float32)
        return self._head.logits(_features(self._vectorizer, listed, self._paired))

    def save(self, folder: Path) -> None:
        terms = self._vectorizer.get_feature_names_out().tolist()
        arrays = {"idf": self._vectorizer.idf_, **self._head._asdict()}
        folder.mkdir(parents=True)
        (folder / VOCABULARY_FILE).write_text(json.dumps({"units": self._units, "terms": terms}))
        write_arrays(folder / WEIGHTS_FILE, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = read_json(folder / VOCABULARY_FILE)
        arrays = read_arrays(folder / WEIGHTS_FILE)
        vectorizer = _vectorizer(stored["units"], vocabulary=stored["terms"])
        vectorizer.idf_ = arrays["idf"]
        return cls(stored["units"], vectorizer, LinearHead(arrays["weight"], arrays["bias"]))
