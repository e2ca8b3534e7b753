"""Linear models with an L2 penalty. Each imports its slow library only when it is used."""

import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import class_weights

Array = NDArray[np.float32]

NEVER = -1e4  # the logit of a class that no training row has
MOST_SPARSE_WEIGHTS = 4_000_000  # of all outputs together; each keeps its own largest
MARGIN_LOGITS = 4  # a margin of 1 is about so many logits, and calibration does the rest
FEWEST_BLAS_TERMS = 250_000  # of a product; with fewer, setting the threads takes what BLAS saves


class LinearHead(NamedTuple):
    weight: Any  # (outputs, features); it may be sparse if the features are
    bias: Array

    def logits(self, features: Any) -> Array:
        product = features @ self.weight.T
        product = product if isinstance(product, np.ndarray) else product.toarray()
        return np.asarray(product + self.bias, np.float32)


def product_in_one_thread(rows: Array, columns: Array) -> Array:
    """For use between a model's batches, whose cores the idle threads of BLAS would hold."""
    if len(rows) * columns.size < FEWEST_BLAS_TERMS:
        return np.asarray(np.einsum("ij,jk->ik", rows, columns))
    with _blas().limit(limits=1):
        return rows @ columns


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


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


def support_vector_machine(
    features: Any, labels: Sequence[int], classes: int, c: float, weight_power: float = 0
) -> LinearHead:
    """For sparse features, on which logistic regression is ten times slower, and no better."""
    from scipy import sparse
    from sklearn.svm import LinearSVC

    model, given = LinearSVC(C=c, dual=True, tol=0.1, random_state=0), np.asarray(labels)
    weights = np.array(class_weights(labels, classes, weight_power))[given]
    if classes == 2:  # one model serves both
        second, bias = _one_by_one(model, features, [given == 1], 1, weights, MARGIN_LOGITS / 2)
        return LinearHead(sparse.vstack([-second, second], "csr"), np.hstack([-bias, bias]))
    columns = (given == label for label in range(classes))
    return _one_by_one(model, features, columns, classes, weights, MARGIN_LOGITS)


def one_against_rest(features: Any, marks: NDArray[np.bool_], c: float) -> LinearHead:
    """A logistic regression for each column of `marks`."""
    if not isinstance(features, np.ndarray):
        from sklearn.linear_model import LogisticRegression

        options = {"dual": True, "tol": 0.01, "max_iter": 1000, "random_state": 0}
        model = LogisticRegression(C=c, solver="liblinear", **options)
        return _one_by_one(model, features, marks.T, marks.shape[1])
    head, varied = _never(marks.shape[1], features), marks.any(0) & ~marks.all(0)
    head.bias[marks.all(0)] = -NEVER
    if varied.any():
        head.weight[varied], head.bias[varied] = _all_at_once(features, marks[:, varied], c)
    return head


def _one_by_one(
    model: Any,
    features: Any,
    columns: Iterable[NDArray[np.bool_]],
    outputs: int,
    row_weights: Any = None,
    scale: float = 1,
) -> LinearHead:
    """Its weights are sparse, so that any number of outputs can choose from all the features."""
    from scipy import sparse

    features, most = features.astype(np.float64), MOST_SPARSE_WEIGHTS // outputs
    rows, biases = [], []
    for column in columns:
        weight, bias = np.zeros(features.shape[1]), -NEVER if column.all() else NEVER
        if column.any() and not column.all():
            model.fit(features, column, row_weights)
            weight, bias = scale * model.coef_[0], scale * model.intercept_[0]
            if len(weight) > most:
                weight[np.argpartition(abs(weight), -most)[:-most]] = 0
        rows.append(sparse.csr_array(weight[None], dtype=np.float32))
        biases.append(bias)
    return LinearHead(sparse.vstack(rows, "csr"), np.array(biases, np.float32))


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


def unit_rows(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))
