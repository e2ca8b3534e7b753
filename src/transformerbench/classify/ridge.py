"""Ridge regression on features that are made a block at a time, which bounds its memory."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from transformerbench.classify.linear import WEIGHT_POWER
from transformerbench.data.classes import class_weights
from transformerbench.tasks.solvers import NEVER, Array, LinearHead
from transformerbench.tasks.task import Task, Values

BLOCK_ROWS = 4096
# Of the sums of squares, which are added up in fp32. Many equal rows need more than the first.
ROUNDINGS = (1e-5, 1e-3, 1e-1, 10)


class Ridge:
    """For any kind of label. `features` gives those of some of the rows."""

    def __init__(
        self, features: Callable[[slice], Array], truth: Values, task: Task, imbalanced: bool
    ) -> None:
        self._task, weights = task, np.ones(len(truth), np.float32)
        self._unseen: list[int] = []
        if task.kind == "class":
            by_class = class_weights(truth, task.outputs, WEIGHT_POWER * imbalanced)
            weights = np.array(by_class, np.float32)[list(truth)]
            self._unseen = sorted(set(range(task.outputs)) - set(truth))
        blocks = [slice(at, at + BLOCK_ROWS) for at in range(0, len(truth), BLOCK_ROWS)]
        total = weights.sum(dtype=float)
        self._mean = (
            sum(weights[b] @ task.ideal_outputs(truth[b]).astype(float) for b in blocks) / total
        )
        for rows in blocks:
            own, roots = features(rows), np.sqrt(weights[rows, None])
            if not rows.start:  # sums about a point near the mean lose few digits
                near, width = own.mean(0), own.shape[1]
                offset, squares = np.zeros(width), np.zeros((width, width))
                self._products = np.zeros((width, task.outputs))
            own = (own - near) * roots
            targets = ((task.ideal_outputs(truth[rows]) - self._mean) * roots).astype(np.float32)
            offset += roots[:, 0] @ own / total
            squares += own.T @ own
            self._products += own.T @ targets
        self._diagonal = squares.diagonal().copy()
        self._squares, self._centre = squares - np.outer(total * offset, offset), near + offset

    def solve(self, penalty: NDArray[np.floating]) -> LinearHead:
        """`penalty` is the matrix of the weights' quadratic form."""
        for rounding in ROUNDINGS:
            system = self._squares + penalty
            system[np.diag_indices_from(system)] += rounding * self._diagonal
            with suppress(linalg.LinAlgError):
                factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
                break
        weight = linalg.cho_solve(factor, self._products, check_finite=False)
        to_outputs = self._task.from_scores
        bias = to_outputs(self._mean - self._centre @ weight)
        bias[self._unseen] = NEVER
        weight = to_outputs(weight) - to_outputs(np.zeros(1))
        return LinearHead(weight.astype(np.float32, order="C").T, bias.astype(np.float32))
