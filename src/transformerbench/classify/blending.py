"""The weights of a blend, from its members' outputs on held-out rows, and what a member adds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads its slow parts only when they are used
from numpy.typing import NDArray

from transformerbench.classify.linear import WEIGHT_POWER
from transformerbench.data.classes import class_weights
from transformerbench.measure.clusters import effective_rows
from transformerbench.tasks.solvers import NEVER, Array
from transformerbench.tasks.task import Floats, Task, Values

LIKELY_CLASSES = 12  # of a row; the others hardly bear on its loss
MOST_CELLS, FEWEST_ROWS = 200_000, 1000  # of one member's outputs, that weights are fitted on
PENALTY = 1.0  # on the square of each term's share in the sum, against the loss of all rows
# A point of accuracy is about this much loss, in units of the loss's square root.
POINT = 0.02
LOW_LOSS = 0.25  # under it, few errors are left for a lower loss to mend


class Weights(NamedTuple):
    members: Floats
    bias: Floats

    def outputs(self, task: Task, members: Sequence[Array]) -> Array:
        terms = (w * task.bounded(each) for w, each in zip(self.members, members, strict=True))
        return np.asarray(sum(terms, self.bias), np.float32)


class Gain(NamedTuple):
    """Of one blend over another, roughly in points of accuracy."""

    points: float
    error: float


class Blender:
    """For any of some members' outputs on the same rows. `prior` is the task's.

    Where the labels may drift, a bias would learn how far the members lagged behind in these rows.
    """

    def __init__(
        self,
        task: Task,
        outputs: Sequence[Array],
        truth: Values,
        clusters: Sequence[int],
        prior: Floats,
        imbalanced: bool,
        has_bias: bool = True,
    ) -> None:
        self._has_bias = has_bias
        self._task, self._prior, self._scaling = task, prior, task.scaling(truth)
        width = min(task.outputs, LIKELY_CLASSES) if task.kind == "class" else task.outputs
        rows = np.random.default_rng(0).permutation(len(truth))
        self.rows = np.sort(rows[: max(FEWEST_ROWS, MOST_CELLS // width)])
        ideal = task.ideal_outputs([truth[i] for i in self.rows])
        terms = [task.bounded(np.asarray(each[self.rows])) for each in outputs]
        terms.append(np.broadcast_to(prior, ideal.shape))
        self._row_weights = np.ones(len(ideal))
        if task.kind == "class":
            self._weigh_classes(ideal, outputs, imbalanced)
            ideal, *terms = _of_likely_classes(ideal, terms, width)
        shift, scale = self._scaling
        self._ideal = (ideal - shift) / scale
        self._terms = np.stack([*((t - shift) / scale for t in terms), np.ones_like(ideal)]).astype(
            np.float32
        )
        self._sizes = self._terms.std((1, 2)).clip(0.1)
        self._clusters = [clusters[i] for i in self.rows]

    def _weigh_classes(self, ideal: Array, outputs: Sequence[Array], imbalanced: bool) -> None:
        """A row whose class no member was trained on says nothing about their weights."""
        labels = ideal.argmax(1)
        if imbalanced:
            weights = class_weights(labels.tolist(), self._task.outputs, WEIGHT_POWER)
            self._row_weights = np.array(weights)[labels]
        self._row_weights *= np.min([each[self.rows, labels] for each in outputs], 0) > NEVER / 2

    def fit(self, members: Sequence[int], known: NDArray[np.bool_] | None = None) -> Weights:
        """`known` marks the rows to go by, among all."""
        found = self._fit(members, slice(None) if known is None else known[self.rows])
        (shift, scale), own = self._scaling, found[:-2]
        if not self._has_bias:
            total = own.sum() if self._task.kind == "number" else 1
            own = own / total if total else np.full(len(own), 1 / len(own))
            return Weights(own, np.zeros_like(self._prior))
        bias = found[-2] * (self._prior - shift) + found[-1] * scale + shift * (1 - own.sum())
        return Weights(own, bias)

    def losses(self, members: Sequence[int]) -> Floats:
        """Of the rows that its weights were fitted on."""
        outputs = np.tensordot(self._fit(members, slice(None)), self._terms[[*members, -2, -1]], 1)
        return self._task.losses_and_slopes(outputs, self._ideal)[0] * self._row_weights

    def gain(self, before: Floats, after: Floats) -> Gain:
        """From the `losses` of two blends."""
        gains = (before - after) / (POINT * math.sqrt(max(before.mean(), LOW_LOSS)))
        rows = effective_rows(gains.tolist(), self._clusters)
        return Gain(float(gains.mean()), float(gains.std() / rows**0.5))

    def _fit(self, members: Sequence[int], rows: NDArray[np.bool_] | slice) -> Floats:
        places = [*members, -2, -1]
        sizes, ideal, row_weights = self._sizes[places], self._ideal[rows], self._row_weights[rows]
        terms = (self._terms[places][:, rows] / sizes[:, None, None]).reshape(len(places), -1)
        by_row = row_weights[:, None].astype(np.float32)

        def loss(shares: Floats) -> tuple[float, Floats]:
            outputs = (shares.astype(np.float32) @ terms).reshape(ideal.shape)
            losses, slopes = self._task.losses_and_slopes(outputs, ideal)
            value = losses @ row_weights + PENALTY * shares @ shares / 2
            slope = terms @ (slopes * by_row).ravel() + PENALTY * shares
            return float(value) / len(ideal), slope / len(ideal)

        start = np.append(sizes[:-2] / max(len(members), 1), [0, 0])
        bounds = [(0, None)] * len(members) + [(None, None)] * 2
        found = scipy.optimize.minimize(
            loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6}
        )
        return np.asarray(found.x / sizes)


def _of_likely_classes(ideal: Array, terms: list[Array], count: int) -> list[Array]:
    """Each row's own class, and those that the members find likeliest, about their mean."""
    likely = sum(each / max(each.std(), 0.1) for each in terms[:-1]) + 1e6 * ideal
    kept = np.argpartition(-likely, count - 1, 1)[:, :count]
    ideal, *terms = (np.take_along_axis(each, kept, 1) for each in (ideal, *terms))
    return [ideal, *(each - each.mean(1, keepdims=True) for each in terms)]
