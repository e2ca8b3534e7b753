"""TF-IDF of hashed words and characters with a linear model, stored without pickling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from transformerbench.checkpoints.recipe import read_json
from transformerbench.classify.linear import out_of_fold_thresholds, pair_features
from transformerbench.classify.method import CHUNK_CHARACTERS, Classifier
from transformerbench.classify.ngrams import BUCKETS, count_ngrams
from transformerbench.classify.weights import read_arrays, write_arrays
from transformerbench.data.examples import Text, in_chunks, joined, parts, sides
from transformerbench.tasks.solvers import MOST_SPARSE_WEIGHTS, Array, LinearHead
from transformerbench.tasks.task import Task, Values

WEIGHTS_FILE = "tfidf.safetensors"
VOCABULARY_FILE = "tfidf.json"  # only in a model whose features are not hashed
MOST_FEATURES = 400_000  # those that the most texts have
WORD_WEIGHT = 2  # or a text's many character n-grams would drown its words
# The inverse penalty for each kind of label: for single texts, and for pairs.
C = {"class": (1, 0.1), "multi": (10, 1), "number": (1, 1)}


@dataclass(frozen=True)
class HashedFeatures:
    buckets: NDArray[np.int32]  # in order, one for each feature
    idf: Array

    @classmethod
    def of(cls, counts: Sequence[sparse.csr_array]) -> Self:
        used = np.concatenate([chunk.indices for chunk in counts])
        buckets, texts = np.unique(used, return_counts=True)
        kept = np.sort(np.argsort(-texts, kind="stable")[:MOST_FEATURES])
        rows = sum(chunk.shape[0] for chunk in counts)
        idf = 1 + np.log((1 + rows) / (1 + texts[kept]))
        return cls(buckets[kept], idf.astype(np.float32))

    def __call__(self, texts: Sequence[str]) -> sparse.csr_array:
        return self.weighted(count_ngrams(texts))

    def weighted(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Rows of length 1. Unknown n-grams do not count, since no training row had any."""
        columns = self.buckets.searchsorted(counts.indices)
        known = np.flatnonzero(self.buckets.take(columns, mode="clip") == counts.indices)
        columns = columns[known].astype(np.int32)
        values = (1 + np.log(counts.data[known])) * self.idf[columns]
        values[counts.indices[known] < BUCKETS] *= WORD_WEIGHT
        # No row is empty, since every text has the spaces at its ends.
        starts = known.searchsorted(counts.indptr).astype(np.int32)
        values /= np.sqrt(np.add.reduceat(values**2, starts[:-1])).repeat(np.diff(starts))
        return sparse.csr_array((values, columns, starts), (counts.shape[0], len(self.buckets)))


def _listed_features(folder: Path, idf: Array) -> Callable[[Sequence[str]], Any]:
    """Of a model that was saved with its words and word pairs in plain text."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    stored = read_json(folder / VOCABULARY_FILE)
    options = {"ngram_range": (1, 2), "sublinear_tf": True, "dtype": np.float32}
    vectorizer = TfidfVectorizer(vocabulary=stored["terms"], **stored["units"], **options)
    vectorizer.idf_ = idf
    return vectorizer.transform  # type: ignore[no-any-return]


class Tfidf(Classifier):
    def __init__(
        self, features: Callable[[Sequence[str]], Any], head: LinearHead, paired: bool
    ) -> None:
        self._features, self._paired = features, paired
        weight = sparse.csc_array(head.weight)
        if np.prod(weight.shape) <= MOST_SPARSE_WEIGHTS:  # quicker, where it takes no more memory
            weight = weight.toarray("F")  # a product would copy it from the other order
        self._head = head._replace(weight=weight)

    @classmethod
    def fit(cls, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool) -> Self:
        each, paired = (part for text in texts for part in parts(text)), len(parts(texts[0])) == 2
        counts = [count_ngrams(list(map(joined, c))) for c in in_chunks(each, CHUNK_CHARACTERS)]
        hashed = HashedFeatures.of(counts)
        features = sparse.vstack(list(map(hashed.weighted, counts)), "csr")
        del counts
        features = pair_features(features[::2], features[1::2]) if paired else features

        def fit(some: Any, own: Values) -> LinearHead:
            return task.fit_linear(some, own, C[task.kind][paired], float(imbalanced))

        thresholds = out_of_fold_thresholds(task, features, truth, fit, seed=0)
        model = cls(hashed, fit(features, truth), paired)
        model.thresholds = thresholds
        return model

    @property
    def width(self) -> int:
        return len(self._head.bias)

    def outputs(self, texts: Sequence[Text]) -> Array:
        if self._paired:
            return self._head.logits(pair_features(*map(self._features, sides(texts))))
        return self._head.logits(self._features(list(map(joined, texts))))

    def save(self, folder: Path) -> None:
        hashed, weight = self._features, sparse.csc_array(self._head.weight)
        assert isinstance(hashed, HashedFeatures)
        arrays = {"buckets": hashed.buckets, "idf": hashed.idf, "bias": self._head.bias}
        arrays |= {"weights": weight.data, "outputs": weight.indices, "starts": weight.indptr}
        write_arrays(folder / WEIGHTS_FILE, arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = read_arrays(folder / WEIGHTS_FILE)
        idf, bias = arrays["idf"], arrays["bias"]
        if "buckets" in arrays:
            cells = arrays["weights"], arrays["outputs"], arrays["starts"]
            weight = sparse.csc_array(cells, (len(bias), len(arrays["starts"]) - 1))
            weight.check_format()  # a product would read past the end of a damaged one
            features: Callable[[Sequence[str]], Any] = HashedFeatures(arrays["buckets"], idf)
        else:
            weight, features = arrays["weight"], _listed_features(folder, idf)
        return cls(features, LinearHead(weight, bias), paired=weight.shape[1] > len(idf))
