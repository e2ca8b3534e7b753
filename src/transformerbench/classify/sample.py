"""A validation file's rows. A model learns from them too, so they are judged in folds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from transformerbench.data.examples import Text
from transformerbench.tasks.solvers import Array

OUT_OF_SCOPE = -1  # in place of a class
FOLDS = 5


@dataclass(frozen=True)
class Sample:
    texts: list[Text] = field(default_factory=list)
    truth: list[int] = field(default_factory=list)
    clusters: list[int] = field(default_factory=list)  # near copies share a number

    def learnable(self, rows: Iterable[int] | None = None) -> list[int]:
        """Those of the rows, or of all, that have one of the model's classes."""
        rows = range(len(self.texts)) if rows is None else rows
        return [row for row in rows if self.truth[row] != OUT_OF_SCOPE]

    def out_of_fold(self, outputs: Callable[[list[int], list[int]], Array]) -> Array | None:
        """`outputs` learns from the first rows that it is given, and judges the second."""
        if not self.texts:
            return None
        fold = folds_of(self.clusters)
        sides = [(np.flatnonzero(fold != at), np.flatnonzero(fold == at)) for at in np.unique(fold)]
        found = np.concatenate([outputs(known.tolist(), own.tolist()) for known, own in sides])
        return found[np.argsort(np.concatenate([own for _, own in sides]))]


def folds_of(clusters: list[int], folds: int = FOLDS) -> np.ndarray:
    """The clusters are dealt out in turn, since a file may be sorted by label."""
    return np.asarray(np.unique(clusters, return_inverse=True)[1] % folds)
