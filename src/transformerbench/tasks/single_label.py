"""One class for each row."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import LabelCounts, check_classes, class_weights, usual_classes
from transformerbench.errors import Message
from transformerbench.tasks.solvers import (
    NEVER,
    LinearHead,
    logistic_regression,
    support_vector_machine,
)
from transformerbench.tasks.task import (
    Decoded,
    Floats,
    LabelScores,
    Outputs,
    Task,
    Tensor,
    Values,
    macro_scores,
)

IMBALANCE = 2  # the largest class of a balanced dataset is at most so many times the smallest
DIGITS = 8  # of a stored probability; many lie very close to 1
SCORE_LOGITS = 4  # between a score of 0 and one of 1, roughly; calibration does the rest
UNSEEN_LOGITS = 1  # by which a class that a model never saw trails its least likely one


class SingleLabel(Task):
    kind, problem_type, baseline = "class", "single_label_classification", "majority class"
    metrics = shown = ("accuracy", "f1")
    columns: ClassVar = {"predicted": str, "confidence": float, "unsure": bool}
    title: ClassVar[Message] = "A text classifier"
    sparse_solver: ClassVar[Message] = "a linear SVM"
    limits: ClassVar[Message] = (
        "It always gives one of its labels. For a text that fits none, the confidence is low and "
        "`predict` marks the row as `unsure`, though not without fail."
    )
    usage: ClassVar[Message] = "for label, confidence in {}:\n    print(label, confidence)"
    decoding: ClassVar[Message] = 'print(saved["labels"][np.argmax(outputs)])'

    @classmethod
    def default_metric(cls, counts: LabelCounts) -> str:
        """With imbalanced classes, accuracy would reward a model for ignoring the small ones."""
        rows = [size.rows for size in usual_classes(counts.classes).values()]
        return "f1" if max(rows) > IMBALANCE * min(rows) else "accuracy"

    def encode(self, stored: Sequence[str]) -> list[Any]:
        numbers = self._numbers()
        return [numbers[label] for label in stored]

    def named(self, value: Any) -> Any:
        return self.labels[value]

    @classmethod
    def check(cls, counts: LabelCounts, folds: int, max_rows: int | None) -> None:
        check_classes(counts.classes, folds, max_rows)

    def strata(self, truth: Values) -> list[int]:
        return list(truth)

    def unseen(self, train: Values, held_out: Values) -> list[str]:
        return [self.labels[i] for i in sorted(set(held_out) - set(train))]

    def fit_linear(self, features: Any, truth: Values, c: float, weight_power: float) -> LinearHead:
        solve = logistic_regression if isinstance(features, np.ndarray) else support_vector_machine
        return solve(features, truth, self.outputs, c, weight_power)

    def row_losses(self, outputs: Outputs, truth: Values) -> Floats:
        """Cross-entropy at the best temperature, since the confidence is calibrated later."""
        return _cross_entropy(outputs / temperature(outputs, truth), truth)

    def targets(self, truth: Values) -> NDArray[Any]:
        return np.array(truth, np.int64)

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        losses = -outputs.log_softmax(1).gather(1, targets[:, None])[:, 0]
        return (losses if weights is None else losses * weights[targets]).sum()

    @property
    def blind_loss(self) -> float:
        return math.log(self.outputs)

    def ideal_outputs(self, truth: Values) -> NDArray[np.float32]:
        return np.asarray(np.equal.outer(truth, range(self.outputs)), np.float32)

    def from_scores(self, scores: Outputs) -> Outputs:
        return scores * (SCORE_LOGITS + math.log(self.outputs))

    def prior(self, truth: Values) -> Floats:
        return np.log(
            (np.bincount(truth, minlength=self.outputs) + 1) / (len(truth) + self.outputs)
        )

    def losses_and_slopes(self, outputs: Outputs, ideal: Outputs) -> tuple[Floats, Outputs]:
        shifted = outputs - outputs.max(1, keepdims=True)
        total = (odds := np.exp(shifted)).sum(1)
        return np.log(total, dtype=float) - (shifted * ideal).sum(1), odds / total[:, None] - ideal

    def bounded(self, outputs: Outputs) -> Outputs:
        shifted = outputs - outputs.max(1, keepdims=True)
        lowest = shifted.min(1, keepdims=True, where=outputs > NEVER / 2, initial=0)
        return np.asarray(np.maximum(shifted, lowest - UNSEEN_LOGITS))

    def weights(self, truth: Values) -> list[float] | None:
        return class_weights(truth, self.outputs)

    def probabilities(self, outputs: Outputs) -> Floats:
        odds = np.exp(outputs.astype(np.float64) - outputs.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def decode(self, outputs: Outputs, thresholds: Sequence[float] = ()) -> Decoded:
        """With `thresholds`, the class whose probability is the most times its own."""
        shares = self.probabilities(outputs)
        predicted = (shares / thresholds if thresholds else outputs).argmax(1)
        own = shares[np.arange(len(shares)), predicted]
        return Decoded(predicted.tolist(), own.round(DIGITS).tolist())

    def constant(self, truth: Values) -> Any:
        return Counter(truth).most_common(1)[0][0]

    def scores(self, truth: Values, predicted: Values) -> dict[str, float | None]:
        """Macro averages are over the classes that occur or are predicted."""
        labels, guesses = np.asarray(truth), np.asarray(predicted)
        return {"accuracy": float(np.mean(labels == guesses)), **macro_scores(labels, guesses)}

    def by_label(self, truth: Values, predicted: Values) -> list[LabelScores]:
        return self._label_scores(np.asarray(truth), np.asarray(predicted))

    def influences(self, metric: str, truth: Values, predicted: Values) -> Floats:
        """For macro F1 this is the delta method."""
        labels, guesses = np.asarray(truth), np.asarray(predicted)
        if metric == "accuracy":
            return np.asarray(labels == guesses, float)
        hits, actual, said = _counts(truth, predicted)
        both = np.maximum(actual + said, 1)
        slope = 2 * hits / both**2
        gains = 2 * (labels == guesses) / both[labels] - slope[labels] - slope[guesses]
        return np.asarray(gains * len(labels) / np.count_nonzero(actual + said))

    def above_chance(self, truth: Values, predicted: Values) -> float:
        """The test of Cohen's kappa, with a continuity correction.

        Macro F1 alone would not do: random guesses beat the majority class on it.
        """
        (hits, actual, said), rows = _counts(truth, predicted), len(truth)
        p, q = actual / rows, said / rows
        chance = float(p @ q)
        variance = rows * (chance + chance**2 - float((p * q) @ (p + q)))
        return float((hits.sum() - rows * chance - 1) / variance**0.5) if variance > 1e-9 else 0.0


def temperature(outputs: Outputs, truth: Values) -> float:
    """The divisor of the logits that gives the likeliest probabilities."""
    from scipy.optimize import minimize_scalar

    def loss(log_scale: float) -> float:
        return float(_cross_entropy(outputs * np.exp(log_scale), truth).mean())

    return float(np.exp(-minimize_scalar(loss, bounds=(-3, 4)).x))


def _cross_entropy(outputs: Outputs, truth: Values) -> Floats:
    from scipy.special import log_softmax

    chosen = log_softmax(outputs, axis=1)[np.arange(len(outputs)), list(truth)]
    return np.asarray(np.minimum(-chosen, -np.log(1e-4 / outputs.shape[1])), np.float64)


def _counts(truth: Values, predicted: Values) -> Floats:
    """For each class: its right predictions, its rows, and all its predictions."""
    labels, guesses = np.asarray(truth), np.asarray(predicted)
    classes = max(labels.max(), guesses.max()) + 1
    counted = (labels[labels == guesses], labels, guesses)
    return np.array([np.bincount(each, minlength=classes) for each in counted], float)
