"""A number for each row."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import LabelCounts
from transformerbench.errors import Message, UserError
from transformerbench.tasks.solvers import LinearHead, ridge_regression
from transformerbench.tasks.task import Decoded, Floats, Outputs, Task, Tensor, Values, varies

MOST_STRATA, STRATUM_ROWS = 10, 10
FOLD_ROWS = 3  # two rows always have a perfect correlation


class Regression(Task):
    kind, problem_type, baseline = "number", "regression", "mean value"
    metrics = ("spearman", "pearson", "r2")  # R² ranks as RMSE does, but has no unit
    shown = ("spearman", "pearson", "rmse")
    columns: ClassVar = {"predicted": float}
    title: ClassVar[Message] = "A text regression model"
    noun: ClassVar[Message] = "model"
    sparse_solver: ClassVar[Message] = "ridge regression"
    limits: ClassVar[Message] = "A prediction can lie outside the range of the training labels."
    usage: ClassVar[Message] = "for value in {}:\n    print(value)"
    decoding: ClassVar[Message] = "print(np.float64(outputs[0]))"

    @property
    def outputs(self) -> int:
        return 1

    def encode(self, stored: Sequence[str]) -> list[Any]:
        return list(map(float, stored))

    def named(self, value: Any) -> Any:
        return value

    @classmethod
    def check(cls, counts: LabelCounts, folds: int, max_rows: int | None) -> None:
        if counts.distinct < 2:
            raise UserError("its label column needs two different numbers or more.")
        if (rows := min(counts.rows, max_rows or counts.rows)) < FOLD_ROWS * folds:
            raise UserError(
                f"{rows} labelled rows are too few to score a number in {folds} folds. Use at "
                f"least {FOLD_ROWS * folds}."
            )

    def strata(self, truth: Values) -> list[int]:
        """Ranges of about as many rows each. Equal numbers are in the same one."""
        count = max(2, min(MOST_STRATA, len(truth) // STRATUM_ROWS))
        _, place, rows = np.unique(truth, return_inverse=True, return_counts=True)
        middles = (rows.cumsum() - rows / 2) / len(truth)
        return list((middles * count).astype(int)[place].tolist())

    def fit_linear(self, features: Any, truth: Values, c: float, weight_power: float) -> LinearHead:
        return ridge_regression(features, truth, c)

    def row_losses(self, outputs: Outputs, truth: Values) -> Floats:
        return np.asarray((outputs[:, 0] - np.array(truth)) ** 2)

    def targets(self, truth: Values) -> NDArray[Any]:
        return np.array(truth, np.float32)

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        return ((outputs[:, 0] - targets) ** 2).sum()

    @property
    def blind_loss(self) -> float:
        return 1  # the targets are standardised

    def ideal_outputs(self, truth: Values) -> NDArray[np.float32]:
        return self.targets(truth)[:, None]

    def from_scores(self, scores: Outputs) -> Outputs:
        return scores

    def prior(self, truth: Values) -> Floats:
        return np.array([np.mean(truth)])

    def losses_and_slopes(self, outputs: Outputs, ideal: Outputs) -> tuple[Floats, Outputs]:
        errors = outputs - ideal
        return np.square(errors[:, 0], dtype=float) / 2, errors

    def scaling(self, truth: Values) -> tuple[float, float]:
        return float(np.mean(truth)), float(np.std(truth)) or 1

    def decode(self, outputs: Outputs, thresholds: Sequence[float] = ()) -> Decoded:
        """In the fewest digits that fp32 tells apart."""
        return Decoded([float(str(value)) for value in outputs[:, 0].astype(np.float32)], [])

    def constant(self, truth: Values) -> Any:
        return float(np.mean(truth))

    def scores(self, truth: Values, predicted: Values) -> dict[str, float | None]:
        from scipy.stats import pearsonr, spearmanr
        from sklearn.metrics import r2_score, root_mean_squared_error

        both = np.asarray(truth, float), np.asarray(predicted, float)
        related = varies(truth) and varies(predicted)
        return {
            "spearman": float(spearmanr(*both).statistic) if related else None,
            "pearson": float(pearsonr(*both).statistic) if related else None,
            "rmse": float(root_mean_squared_error(*both)),
            "r2": float(r2_score(*both)) if varies(truth) else None,
        }

    def influences(self, metric: str, truth: Values, predicted: Values) -> Floats:
        from scipy.stats import rankdata

        x, y = np.asarray(truth, float), np.asarray(predicted, float)
        if not varies(truth) or not (varies(predicted) or metric == "r2"):
            return np.zeros(len(x))
        if metric == "r2":
            errors, spread = (x - y) ** 2, (x - x.mean()) ** 2
            return np.asarray((spread * errors.mean() / spread.mean() - errors) / spread.mean())
        if metric == "spearman":
            x, y = rankdata(x) / len(x), rankdata(y) / len(y)
        u, v = ((each - each.mean()) / each.std() for each in (x, y))
        r = np.mean(u * v)
        own = u * v - r * (u**2 + v**2) / 2
        if metric == "spearman":  # a row also raises the rank of each row above it
            own += _mean_above(x, (v - r * u) / x.std()) + _mean_above(y, (u - r * v) / y.std())
        return np.asarray(own)

    def above_chance(self, truth: Values, predicted: Values) -> float:
        return float(self.score("spearman", truth, predicted) * (len(truth) - 1) ** 0.5)


def _mean_above(ranks: Floats, values: Floats) -> Floats:
    """For each row, the sum of `values` over the rows above it, by all rows. A tie counts half."""
    _, place = np.unique(ranks, return_inverse=True)
    sums = np.bincount(place, values)
    return np.asarray((sums[::-1].cumsum()[::-1] - sums / 2)[place] / len(ranks))
