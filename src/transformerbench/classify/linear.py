"""A linear head on an encoder's vectors, with a tuned L2 penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from transformerbench.data.splits import stratified_order
from transformerbench.tasks.solvers import Array, LinearHead
from transformerbench.tasks.task import Task, Values, varies

# scikit-learn's inverse penalty
C_VALUES = (0.00003, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
USUAL_C, USUAL_PAIR_C = 0.01, 0.0003
TUNING_ROWS = 3000  # the best C hardly depends on the number of rows
# Fully balanced weights would predict the rare classes too often for the best F1.
WEIGHT_POWER = 0.5
THRESHOLD_FOLDS = 3


class Head(Protocol):
    def logits(self, features: Any) -> Array: ...


def pair_features(first: Any, second: Any) -> Any:
    """From the two texts' unit vectors: each by itself, how they differ, and last their cosine."""
    is_sparse = sparse.issparse(first)
    product = first.multiply(second) if is_sparse else first * second
    blocks = [
        first,
        second,
        abs(first - second),
        product,
        np.asarray(product.sum(1)).reshape(-1, 1),
    ]
    return sparse.hstack(blocks, "csr") if is_sparse else np.hstack(blocks)


def standardising(vectors: Array, paired: bool) -> tuple[Array, Array]:
    """The mean and the scale of each dimension."""
    mean, deviation = vectors.mean(0), vectors.std(0)
    # Some dimensions hardly vary, and standardising them would magnify rounding errors.
    scale = deviation.clip(max(0.1 * float(np.median(deviation)), 1e-6))
    if paired:  # the cosine is penalised as little as a whole vector, for want of rows
        scale[-1] /= (len(scale) / 4) ** 0.5
    return mean, scale


def walk_down(values: Sequence[float], usual: float, loss: Callable[[float], float]) -> float:
    """From the usual value to its neighbours, for as long as the loss falls."""
    best, loss = values.index(usual), cache(loss)
    for step in (1, -1):
        while 0 <= best + step < len(values) and loss(values[best + step]) < loss(values[best]):
            best += step
    return values[best]


def out_of_fold_thresholds(
    task: Task, features: Any, truth: Values, fit: Callable[[Any, Values], Head], seed: int
) -> list[float]:
    """From these training rows alone. A head is too sure of the rows that it was fitted on."""
    if not task.has_thresholds:
        return []
    order = np.array(stratified_order(task.strata(truth), seed))
    outputs = np.zeros((len(truth), task.outputs), np.float32)
    for judging in np.array_split(order, min(THRESHOLD_FOLDS, len(order))):
        train = np.setdiff1d(order, judging)
        if len(train):
            head = fit(features[train], [truth[i] for i in train])
            outputs[judging] = head.logits(features[judging])
    return task.tune_thresholds(outputs, truth)


@dataclass(frozen=True)
class Fitter:
    """What every kind of head is fitted for."""

    task: Task
    imbalanced: bool = False
    seed: int = 0
    paired: bool = False  # the vectors are `pair_features`


class HeadFitter(Fitter):
    @property
    def usual_c(self) -> float:
        return USUAL_PAIR_C if self.paired else USUAL_C

    def fit(self, vectors: Array, truth: Values, c: float) -> LinearHead:
        """It is fitted on standardised vectors, and takes them as they are."""
        mean, scale = standardising(vectors, self.paired)
        power = WEIGHT_POWER if self.imbalanced else 0
        head = self.task.fit_linear((vectors - mean) / scale, truth, c, power)
        weight = head.weight / scale
        return LinearHead(weight, head.bias - weight @ mean)

    def thresholds(self, vectors: Array, truth: Values, c: float) -> list[float]:
        return out_of_fold_thresholds(
            self.task, vectors, truth, lambda some, own: self.fit(some, own, c), self.seed
        )

    def tune_c(self, vectors: Array, truth: Values) -> float:
        """From these rows alone: a quarter of them judges heads that are fitted on the rest."""
        task = self.task
        order = stratified_order(task.strata(truth), self.seed)
        order = order[: max(TUNING_ROWS, 40 * task.outputs)]
        cut = max(task.outputs, 3 * len(order) // 4)
        train, judging = order[:cut], order[cut:]
        known, hidden = [truth[i] for i in train], [truth[i] for i in judging]
        if not (varies(known) and varies(hidden)):
            return self.usual_c

        def loss(c: float) -> float:
            head = self.fit(vectors[train], known, c)
            return float(task.row_losses(head.logits(vectors[judging]), hidden).mean())

        return walk_down(C_VALUES, self.usual_c, loss)
