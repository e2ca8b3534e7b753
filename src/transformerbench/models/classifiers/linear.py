"""A linear head on an encoder's vectors: logistic regression with a tuned L2 penalty."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from transformerbench.data.classes import class_weights
from transformerbench.data.splits import stratified_order

Array = NDArray[np.float32]

C_VALUES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # scikit-learn's inverse penalty
USUAL_C = 0.01
TUNING_ROWS = 3000  # the best C hardly depends on the number of rows
NEVER = -1e4  # the logit of a class that no training row has
# Fully balanced weights would predict the rare classes too often for the best F1.
WEIGHT_POWER = 0.5


class LinearHead(NamedTuple):
    weight: Array  # (classes, features)
    bias: Array

    def logits(self, features: Any) -> Array:
        return np.asarray(features @ self.weight.T + self.bias, np.float32)


def logistic_regression(
    features: Any, labels: Sequence[int], classes: int, c: float, weight_power: float = 0
) -> LinearHead:
    """It has a row for every class, also with two classes, or with one that `labels` lacks."""
    weights = np.array(class_weights(labels, classes, weight_power), np.float32)[list(labels)]
    model = LogisticRegression(C=c, solver="newton-cg")
    with warnings.catch_warnings():  # its line search complains once fp32 can improve no further
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "(?i).*line.search")
        model.fit(features, labels, weights)
    sides = np.array([-0.5, 0.5]) if len(model.classes_) == 2 else np.ones(1)
    head = LinearHead(
        np.zeros((classes, features.shape[1]), np.float32), np.full(classes, NEVER, np.float32)
    )
    head.weight[model.classes_] = model.coef_ * sides[:, None]
    head.bias[model.classes_] = model.intercept_ * sides
    return head


def fit_head(
    vectors: Array, labels: Sequence[int], classes: int, imbalanced: bool, c: float
) -> LinearHead:
    """It is fitted on standardised vectors, and takes them as they are."""
    mean, deviation = vectors.mean(0), vectors.std(0)
    # Some dimensions hardly vary, and standardising them would magnify rounding errors.
    scale = deviation.clip(max(0.1 * float(np.median(deviation)), 1e-6))
    power = WEIGHT_POWER if imbalanced else 0
    head = logistic_regression((vectors - mean) / scale, labels, classes, c, power)
    weight = head.weight / scale
    return LinearHead(weight, head.bias - weight @ mean)


def tune_c(
    vectors: Array, labels: Sequence[int], classes: int, imbalanced: bool, seed: int
) -> float:
    """From these rows alone: a quarter of them judges heads that are fitted on the rest."""
    order = np.array(stratified_order(labels, seed)[: max(TUNING_ROWS, 40 * classes)])
    cut = max(classes, 3 * len(order) // 4)
    train, judging, known = order[:cut], order[cut:], np.array(labels)
    if len(set(known[judging])) < 2:
        return USUAL_C

    @cache
    def loss(place: int) -> float:
        c = C_VALUES[place]
        head = fit_head(vectors[train], known[train].tolist(), classes, imbalanced, c)
        return float(row_losses(head.logits(vectors[judging]), known[judging]).mean())

    best = C_VALUES.index(USUAL_C)
    for step in (1, -1):
        while 0 <= best + step < len(C_VALUES) and loss(best + step) < loss(best):
            best += step
    return C_VALUES[best]


def row_losses(logits: Array, truth: Sequence[int] | NDArray[Any]) -> NDArray[np.float64]:
    """Cross-entropy at the best temperature, since the confidence is calibrated later anyway.

    It ranks models as accuracy does, but with far less noise.
    """
    rows, worst = np.arange(len(logits)), -np.log(1e-4 / logits.shape[1])

    def losses(log_scale: float) -> NDArray[np.float64]:
        chosen = log_softmax(logits * np.exp(log_scale), axis=1)[rows, truth]
        return np.asarray(np.minimum(-chosen, worst), np.float64)

    return losses(minimize_scalar(lambda at: losses(at).mean(), bounds=(-3, 4)).x)
