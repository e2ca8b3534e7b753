"""Linear models with an L2 penalty. Each imports its slow library only when it is used."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import class_weights

Array = NDArray[np.float32]

NEVER = -1e4  # the logit of a class that no training row has


class LinearHead(NamedTuple):
    weight: Array  # (outputs, features)
    bias: Array

    def logits(self, features: Any) -> Array:
        return np.asarray(features @ self.weight.T + self.bias, np.float32)


def _never(outputs: int, features: Any) -> LinearHead:
    return LinearHead(
        np.zeros((outputs, features.shape[1]), np.float32), np.full(outputs, NEVER, np.float32)
    )


def logistic_regression(
    features: Any, labels: Sequence[int], classes: int, c: float, weight_power: float = 0
) -> LinearHead:
    """It has a row for every class, also with two classes, or with one that `labels` lacks."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    weights = np.array(class_weights(labels, classes, weight_power), np.float32)[list(labels)]
    model = LogisticRegression(C=c, solver="newton-cg")
    with warnings.catch_warnings():  # its line search complains once fp32 can improve no further
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "(?i).*line.search")
        model.fit(features, labels, weights)
    sides = np.array([-0.5, 0.5]) if len(model.classes_) == 2 else np.ones(1)
    head = _never(classes, features)
    head.weight[model.classes_] = model.coef_ * sides[:, None]
    head.bias[model.classes_] = model.intercept_ * sides
    return head


def one_against_rest(features: Any, marks: NDArray[np.bool_], c: float) -> LinearHead:
    """A logistic regression for each column of `marks`."""
    head, varied = _never(marks.shape[1], features), marks.any(0) & ~marks.all(0)
    head.bias[marks.all(0)] = -NEVER
    if varied.any():
        solve = _all_at_once if isinstance(features, np.ndarray) else _one_by_one
        head.weight[varied], head.bias[varied] = solve(features, marks[:, varied], c)
    return head


def _one_by_one(features: Any, marks: NDArray[np.bool_], c: float) -> tuple[Any, Any]:
    from sklearn.linear_model import LogisticRegression

    features = features.astype(np.float64)
    options = {
        "solver": "liblinear",
        "dual": True,
        "tol": 0.01,
        "max_iter": 1000,
        "random_state": 0,
    }
    models = [LogisticRegression(C=c, **options).fit(features, column) for column in marks.T]
    return [model.coef_[0] for model in models], [model.intercept_[0] for model in models]


def _all_at_once(features: Array, marks: NDArray[np.bool_], c: float) -> tuple[Any, Any]:
    """One matrix multiplication serves all labels, which is far quicker than a fit for each."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    truth = marks.astype(np.float32)
    start = np.zeros((features.shape[1] + 1, marks.shape[1]))  # the last row is the bias
    start[-1] = logit(marks.mean(0))

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        line = flat.astype(np.float32).reshape(start.shape)
        logits = features @ line[:-1] + line[-1]
        losses = logits.clip(0) - truth * logits + np.log1p(np.exp(-abs(logits)))
        errors, penalty = expit(logits) - truth, (line[:-1] ** 2).sum(dtype=float) / (2 * c)
        slopes = np.vstack([features.T @ errors + line[:-1] / c, errors.sum(0)])
        return float(losses.sum(dtype=float) + penalty), slopes.ravel().astype(float)

    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-5})
    line = found.x.reshape(start.shape)
    return line[:-1].T, line[-1]


def ridge_regression(features: Any, values: Sequence[float], c: float) -> LinearHead:
    from sklearn.linear_model import Ridge

    mean, scale = np.mean(values), np.std(values) or 1
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?i).*ill-conditioned")
        model = Ridge(1 / c).fit(features, ((np.array(values) - mean) / scale).astype(np.float32))
    weight, bias = model.coef_[None] * scale, [model.intercept_ * scale + mean]
    return LinearHead(weight.astype(np.float32), np.array(bias, np.float32))
