"""How much a text is like the training rows: its cosine to the nearest centre of a few of them.

Saved models depend on the constants of `Wording`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from transformerbench.classify.evaluation import Fold
from transformerbench.classify.ngrams import BUCKETS, count_ngrams
from transformerbench.classify.sample import OUT_OF_SCOPE
from transformerbench.classify.weights import read_arrays, write_arrays
from transformerbench.data.classes import unordered_identity
from transformerbench.data.examples import Text, in_chunks, parts
from transformerbench.data.near_copies import TEMPLATE_ROWS, near_copies
from transformerbench.tasks.solvers import Array, product_in_one_thread, unit_rows

FEWEST_IN_CENTRE = 3  # so that a model holds no single row's vector
WORDING_CENTRES, VECTOR_CENTRES = 256, 512  # about the most; they bound a prediction's time
MOST_ROWS = 12_000  # that the centres are made of
BLOCK_ROWS = 2048  # among which near rows are looked for
FEWEST_OF_CLASS = 30  # among those rows, if it has so many
SMALL_CLASSES = -2  # in place of a class, for those with too few rows for a centre each
FILE = "familiarity.safetensors"


# Each is a class, and some of its rows. There may be several for one class.
Groups = list[tuple[int, list[int]]]


def _as_stored(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float32)


def groups_of(texts: Sequence[Text], classes: Sequence[int]) -> Groups:
    """The rows that make up centres, by class. Of a text's copies, only one is among them."""
    sizes, room = Counter(classes), Counter[int]()
    for label, size in sizes.items():
        room[label] = max(FEWEST_OF_CLASS, MOST_ROWS * size // len(texts))
    rows, seen = [], set()
    for row in np.random.default_rng(0).permutation(len(texts)).tolist():
        if room[classes[row]] and (identity := unordered_identity(texts[row])) not in seen:
            room[classes[row]] -= 1
            seen.add(identity)
            rows.append(row)
    copies, by_class = near_copies(texts[i] for i in rows), defaultdict(list)
    is_kept = np.bincount(copies)[copies] >= TEMPLATE_ROWS
    is_kept[np.unique(copies, return_index=True)[1]] = True
    for row in compress(rows, is_kept):
        by_class[classes[row]].append(row)
    for label in [label for label, own in by_class.items() if len(own) < FEWEST_IN_CENTRE]:
        own = by_class.pop(label)
        by_class[SMALL_CLASSES] += [] if label == OUT_OF_SCOPE else own
    return [
        (label, block.tolist())
        for label, own in by_class.items()
        if len(own) >= FEWEST_IN_CENTRE
        for block in np.array_split(own, math.ceil(len(own) / BLOCK_ROWS))
    ]


class Centres(NamedTuple):
    directions: Array  # a column for each, of a few near rows as seen from the origin
    classes: NDArray[np.int32]
    origin: Array

    @classmethod
    def of(
        cls, groups: Groups, vectors_of: Callable[[list[int]], Array], origin: Array, most: int
    ) -> Self:
        size = max(FEWEST_IN_CENTRE, math.ceil(sum(len(rows) for _, rows in groups) / most))
        found, classes = [], []
        for label, rows in groups:
            vectors = unit_rows(vectors_of(rows) - origin)
            cosines, free = vectors @ vectors.T, np.arange(len(vectors))
            while len(free):
                taken = len(free) if len(free) < size + FEWEST_IN_CENTRE else size
                nearest = np.argsort(-cosines[free[0], free], kind="stable")[:taken]
                found.append(vectors[free[nearest]].mean(0))
                classes.append(label)
                free = np.delete(free, nearest)
        directions = _as_stored(unit_rows(np.reshape(found, (-1, len(origin)))).T.copy())
        return cls(directions, np.array(classes, np.int32), origin)

    def __call__(self, vectors: Array | sparse.csr_array, classes: NDArray[np.intp]) -> Array:
        """For each row, its cosine to the nearest centre: of any class, of its own, and of none.

        Sparse rows have length 1 already, and no other origin.
        """
        if isinstance(vectors, np.ndarray):
            cosines = product_in_one_thread(unit_rows(vectors - self.origin), self.directions)
        else:
            cosines = vectors @ self.directions
        is_own = classes[:, None] == self.classes
        is_own[~is_own.any(1)] = self.classes == SMALL_CLASSES
        sides = self.classes != OUT_OF_SCOPE, is_own, self.classes == OUT_OF_SCOPE
        return np.stack([(cosines * side).max(1, initial=0) for side in sides], 1)


@dataclass(frozen=True)
class Wording:
    """A text's TF-IDF in a short vector. An n-gram that no training row has weighs the most."""

    idf: Array

    SLOTS, WIDTH, CHARACTERS, CHUNK_CHARACTERS, WORD_WEIGHT = 2**18, 1024, 1000, 100_000, 2

    @classmethod
    def of(cls, texts: Sequence[Text]) -> Self:
        rows = np.zeros(cls.SLOTS)
        for chunk in in_chunks(texts, cls.CHUNK_CHARACTERS):
            rows += np.bincount(cls._counts(chunk).indices % cls.SLOTS, minlength=cls.SLOTS)
        idf = 1 + np.log((1 + len(texts)) / (1 + rows.clip(max=len(texts))))
        return cls(_as_stored(idf))

    def __call__(self, texts: Sequence[Text]) -> sparse.csr_array:
        """Rows of length 1."""
        counts = self._counts(texts)
        buckets = counts.indices
        values = (1 + np.log(counts.data)) * self.idf[buckets % self.SLOTS]
        values *= np.where(buckets < BUCKETS, self.WORD_WEIGHT, 1) * (1 - (buckets >> 19 & 2))
        rows = sparse.csr_array(
            (values, buckets % self.WIDTH, counts.indptr), (len(texts), self.WIDTH)
        )
        rows.sum_duplicates()  # none is empty, since every text has the spaces at its ends
        lengths = np.sqrt(np.add.reduceat(rows.data**2, rows.indptr[:-1])).clip(1e-12)
        rows.data /= lengths.repeat(np.diff(rows.indptr))
        return rows

    @classmethod
    def _counts(cls, texts: Sequence[Text]) -> sparse.csr_array:
        return count_ngrams([" ".join(p[: cls.CHARACTERS] for p in parts(t)) for t in texts])


@dataclass(frozen=True)
class Familiarity:
    """By a text's wording and, if the model has vectors of its own, by those too."""

    wording: Wording
    centres: dict[str, Centres]  # "wording", and perhaps "vectors"
    groups: Groups = field(default_factory=list)  # they are not saved

    @classmethod
    def of(cls, texts: Sequence[Text], classes: Sequence[int]) -> Self:
        groups, origin = groups_of(texts, classes), np.zeros(Wording.WIDTH, np.float32)
        wording = Wording.of(
            [texts[i] for own, rows in groups if own != OUT_OF_SCOPE for i in rows]
        )

        def worded(rows: list[int]) -> Array:
            return np.asarray(wording([texts[i] for i in rows]).toarray())

        return cls(
            wording, {"wording": Centres.of(groups, worded, origin, WORDING_CENTRES)}, groups
        )

    def with_vectors(self, vectors: Array | None) -> Self:
        """Of the same texts. An encoder's all point much the same way, but for their mean."""
        if vectors is None:
            return self
        origin = _as_stored(vectors.mean(0))
        centres = Centres.of(self.groups, vectors.__getitem__, origin, VECTOR_CENTRES)
        return replace(self, centres=self.centres | {"vectors": centres})

    def __call__(self, texts: Sequence[Text], classes: ArrayLike, vectors: Array | None) -> Array:
        """Each text's similarity to all training rows, that class's, and out-of-scope ones."""
        found, own = np.zeros((len(texts), 3), np.float32), np.asarray(classes)
        for start in range(0, len(texts), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            found[rows] = self.centres["wording"](self.wording(texts[rows]), own[rows])
            if "vectors" in self.centres:
                assert vectors is not None
                found[rows] += self.centres["vectors"](vectors[rows], own[rows])
        return np.asarray(found / len(self.centres), np.float32)

    def note(self, fold: Fold, texts: Sequence[Text], vectors: Array | None = None) -> None:
        """Of the fold's held-out rows, once it has their predictions.

        It takes only the first similarity. A calibration to the second on rows like the training
        rows would distrust real texts that are merely worded differently.
        """
        fold.similarity = self(texts, fold.predicted, vectors)[:, 0].astype(float).round(5).tolist()

    def save(self, folder: Path) -> None:
        arrays = {"idf": self.wording.idf}
        for view, centres in self.centres.items():
            arrays |= {f"{view}.{name}": array for name, array in centres._asdict().items()}
        write_arrays(folder / FILE, _converted(arrays, np.float16))

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = _converted(read_arrays(folder / FILE), np.float32)
        views = (view for view in ("wording", "vectors") if f"{view}.origin" in arrays)
        centres = {v: Centres(*(arrays[f"{v}.{name}"] for name in Centres._fields)) for v in views}
        return cls(Wording(arrays["idf"]), centres)


def _converted(arrays: dict[str, Any], floats: type) -> dict[str, Any]:
    return {name: a.astype(floats) if a.dtype.kind == "f" else a for name, a in arrays.items()}
