"""Which classifier is better. Page one, `screen`, `save` and `score` all rank by `merit`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transformerbench.measure.clusters import effective_rows
from transformerbench.models.classifiers.records import Scored

# Standard deviations above chance. It is strict, since a study tries many classifiers.
LEARNED_Z = 3.0


class Merit(NamedTuple):
    """A larger one is better."""

    learned: bool  # it beats the majority class, and not by luck
    score: float


def merit(
    metric: str, truth: Sequence[int], predicted: Sequence[int], clusters: Sequence[int]
) -> Merit:
    """Rows of one cluster are not independent, so they are less evidence."""
    rows = effective_rows(np.equal(truth, predicted).tolist(), clusters)
    score = score_of(metric, truth, predicted)
    always = [int(np.bincount(truth).argmax())] * len(truth)
    evidence = _above_chance(truth, predicted) * (rows / len(truth)) ** 0.5
    return Merit(score > score_of(metric, truth, always) and evidence > LEARNED_Z, score)


def pooled(folds: Sequence[Scored]) -> tuple[list[int], list[int], list[int]]:
    """The labels, predictions and clusters of all folds' held-out rows."""
    return (
        [label for fold in folds for label in fold.truth],
        [label for fold in folds for label in fold.predicted],
        [cluster for fold in folds for cluster in fold.clusters],
    )


def score_of(metric: str, truth: Sequence[int], predicted: Sequence[int]) -> float:
    """Accuracy, or F1 averaged over the classes that occur or are predicted."""
    hits, actual, said = _counts(truth, predicted)
    if metric == "accuracy":
        return float(hits.sum() / len(truth))
    present = actual + said > 0
    return float(np.mean(2 * hits[present] / (actual + said)[present]))


def row_influences(metric: str, truth: Sequence[int], predicted: Sequence[int]) -> np.ndarray:
    """A value for each row, whose mean varies from sample to sample as the score does.

    For macro F1 this is the delta method.
    """
    labels, guesses = np.asarray(truth), np.asarray(predicted)
    if metric == "accuracy":
        return np.asarray(labels == guesses, float)
    hits, actual, said = _counts(truth, predicted)
    both = np.maximum(actual + said, 1)
    slope = 2 * hits / both**2
    gains = 2 * (labels == guesses) / both[labels] - slope[labels] - slope[guesses]
    return np.asarray(gains * len(labels) / np.count_nonzero(actual + said))


def _counts(truth: Sequence[int], predicted: Sequence[int]) -> np.ndarray:
    """For each class: its right predictions, its rows, and all its predictions."""
    labels, guesses = np.asarray(truth), np.asarray(predicted)
    classes = max(labels.max(), guesses.max()) + 1
    counted = (labels[labels == guesses], labels, guesses)
    return np.array([np.bincount(each, minlength=classes) for each in counted], float)


def _above_chance(truth: Sequence[int], predicted: Sequence[int]) -> float:
    """The z-score of the test of Cohen's kappa, with a continuity correction.

    Macro F1 alone would not do: random guesses beat the majority class on it.
    """
    (hits, actual, said), rows = _counts(truth, predicted), len(truth)
    p, q = actual / rows, said / rows
    chance = float(p @ q)
    variance = rows * (chance + chance**2 - float((p * q) @ (p + q)))
    return float((hits.sum() - rows * chance - 1) / variance**0.5) if variance > 1e-9 else 0.0
