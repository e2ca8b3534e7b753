"""Any number of labels for each row. Each has its own probability, and its own threshold."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import LabelCounts
from transformerbench.errors import Message, UserError
from transformerbench.tasks.solvers import LinearHead, one_against_rest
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

CUTS = np.linspace(-8, 8, 161)  # the logits that are tried as thresholds
# A label with so many rows has a threshold halfway between its own best and the best for all.
EVEN_ROWS = 5
WORST_LOSS = 10  # of a label that no training row has
DIGITS = 6  # of a threshold
SCORE_LOGITS = 10  # between a score of 0 and one of 1, roughly; the thresholds do the rest
LARGEST_LOGIT = 15


class MultiLabel(Task):
    kind, problem_type, baseline = "multi", "multi_label_classification", "commonest labels"
    metrics = ("f1", "f1_micro")  # not the exact match, since the thresholds are tuned for F1
    shown = (*metrics, "accuracy")
    has_thresholds = True
    columns: ClassVar = {"predicted": list[str]}
    title: ClassVar[Message] = "A multi-label text classifier"
    sparse_solver: ClassVar[Message] = "logistic regression"
    limits: ClassVar[Message] = (
        "Each label has its own threshold, so a text can get several labels or none."
    )
    usage: ClassVar[Message] = "for labels in {}:\n    print(labels)"
    decoding: ClassVar[Message] = (
        'given = 1 / (1 + np.exp(-outputs)) >= saved["label_thresholds"]\n'
        'print([label for label, yes in zip(saved["labels"], given) if yes])'
    )

    @classmethod
    def score_name(cls, metric: str) -> Message:
        return "exact match" if metric == "accuracy" else super().score_name(metric)

    def encode(self, stored: Sequence[str]) -> list[Any]:
        numbers = self._numbers()
        return [sorted({numbers[label] for label in json.loads(each)}) for each in stored]

    def named(self, value: Any) -> Any:
        return [self.labels[i] for i in value]

    @classmethod
    def check(cls, counts: LabelCounts, folds: int, max_rows: int | None) -> None:
        if len(counts.classes) < 2 or counts.distinct < 2:
            raise UserError(
                "`label_kind: multi` needs two labels or more, and rows that differ in them."
            )
        if all(size.distinct_texts < folds for size in counts.classes.values()):
            raise UserError(
                f"each of its {len(counts.classes):,} labels has fewer distinct texts than the "
                f"{folds} folds. Check that `label` names lists of categories, or label more rows."
            )

    def strata(self, truth: Values) -> list[int]:
        """A row goes by its rarest label, which is the one that a fold could otherwise lack."""
        rows = Counter(label for labels in truth for label in labels)
        return [min(labels, key=rows.__getitem__, default=-1) for labels in truth]

    def unseen(self, train: Values, held_out: Values) -> list[str]:
        return list(self.named(sorted(set().union(*held_out) - set().union(*train))))

    def fit_linear(self, features: Any, truth: Values, c: float, weight_power: float) -> LinearHead:
        """Thresholds make up for imbalance better than weights do."""
        return one_against_rest(features, self._marks(truth), c)

    def row_losses(self, outputs: Outputs, truth: Values) -> Floats:
        losses = np.logaddexp(0, np.where(self._marks(truth), -outputs, outputs))
        return np.asarray(np.minimum(losses, WORST_LOSS).sum(1), np.float64)

    def targets(self, truth: Values) -> NDArray[Any]:
        return self.ideal_outputs(truth)

    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Binary cross-entropy, as a mean over the labels. `weights` are those of the positives."""
        losses = outputs.logaddexp(outputs.new_zeros(())) - targets * outputs
        return (losses if weights is None else losses * (1 + targets * (weights - 1))).mean(1).sum()

    @property
    def blind_loss(self) -> float:
        return math.log(2)

    def ideal_outputs(self, truth: Values) -> NDArray[np.float32]:
        return self._marks(truth).astype(np.float32)

    def from_scores(self, scores: Outputs) -> Outputs:
        return (scores - 0.5) * SCORE_LOGITS

    def prior(self, truth: Values) -> Floats:
        rows = self._marks(truth).sum(0)
        return np.asarray(np.log((rows + 1) / (len(truth) - rows + 1)))

    def losses_and_slopes(self, outputs: Outputs, ideal: Outputs) -> tuple[Floats, Outputs]:
        from scipy.special import expit

        losses = outputs.clip(0) - ideal * outputs + np.log1p(np.exp(-abs(outputs)))
        return losses.sum(1, dtype=float), expit(outputs) - ideal

    def bounded(self, outputs: Outputs) -> Outputs:
        return np.asarray(outputs.clip(-LARGEST_LOGIT, LARGEST_LOGIT))

    def weights(self, truth: Values) -> list[float] | None:
        rows = self._marks(truth).sum(0)
        return list(np.sqrt((len(truth) - rows).clip(1) / rows.clip(1)).tolist())

    def tune_thresholds(self, outputs: Outputs, truth: Values) -> list[float]:
        """The probabilities that give each label its best F1."""
        marks = self._marks(truth)
        rows, f1 = marks.sum(0), np.zeros((len(CUTS), self.outputs))
        for place, cut in enumerate(CUTS):
            said = outputs >= cut
            f1[place] = 2 * (said & marks).sum(0) / (rows + said.sum(0)).clip(1)
        shared = _best_cut(f1.mean(1))
        own = np.array([_best_cut(column) if column.any() else shared for column in f1.T])
        cuts = shared + (own - shared) * rows / (rows + EVEN_ROWS)
        return list((1 / (1 + np.exp(-cuts))).round(DIGITS).tolist())

    def probabilities(self, outputs: Outputs) -> Floats:
        from scipy.special import expit

        return np.asarray(expit(outputs.astype(np.float64)))

    def decode(self, outputs: Outputs, thresholds: Sequence[float] = ()) -> Decoded:
        said = self.probabilities(outputs) >= (np.array(thresholds) if thresholds else 0.5)
        return Decoded([np.flatnonzero(row).tolist() for row in said], [])

    def constant(self, truth: Values) -> Any:
        return list(Counter(map(tuple, truth)).most_common(1)[0][0])

    def scores(self, truth: Values, predicted: Values) -> dict[str, float | None]:
        """Macro averages are over the labels that occur or are predicted.

        A row counts for the accuracy only if all its labels are right.
        """
        from sklearn.metrics import f1_score

        marks, said = self._marks(truth), self._marks(predicted)
        present = np.flatnonzero((marks | said).any(0)).tolist() or None
        return {
            "accuracy": float((marks == said).all(1).mean()),
            "f1_micro": float(f1_score(marks, said, average="micro", zero_division=0)),
            **macro_scores(marks, said, present),
        }

    def by_label(self, truth: Values, predicted: Values) -> list[LabelScores]:
        return self._label_scores(self._marks(truth), self._marks(predicted))

    def influences(self, metric: str, truth: Values, predicted: Values) -> Floats:
        """For F1 this is the delta method."""
        marks, said = self._marks(truth), self._marks(predicted)
        if metric == "accuracy":
            return np.asarray((marks == said).all(1), float)
        hits, both = (marks & said).astype(np.float32), marks.astype(np.float32) + said
        if metric == "f1_micro":  # all labels count as one
            hits, both = hits.sum(1, keepdims=True), both.sum(1, keepdims=True)
        total = both.sum(0, dtype=float)
        gains = 2 * hits @ (1 / total.clip(1)) - 2 * both @ (hits.sum(0) / total.clip(1) ** 2)
        return np.asarray(gains * len(marks) / max(np.count_nonzero(total), 1))

    def above_chance(self, truth: Values, predicted: Values) -> float:
        """The right labels, against their mean and variance over all shufflings of the rows."""
        marks, said = (m - m.mean(0) for m in map(self._marks, (truth, predicted)))
        variance = ((marks.T @ marks) * (said.T @ said)).sum() / max(len(marks) - 1, 1)
        return float(((marks * said).sum() - 1) / variance**0.5) if variance > 1e-9 else 0.0

    def _marks(self, values: Values) -> NDArray[np.bool_]:
        marks = np.zeros((len(values), self.outputs), bool)
        rows = [row for row, labels in enumerate(values) for _ in labels]
        marks[rows, [label for labels in values for label in labels]] = True
        return marks


def _best_cut(scores: Floats) -> float:
    """Where several are as good, the middle one is furthest from the rows on either side."""
    best = CUTS[scores >= scores.max() - 1e-12]
    return float(best[len(best) // 2])
