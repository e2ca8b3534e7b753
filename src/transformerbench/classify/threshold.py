"""The confidence from which a label is accepted, and the cut-off between two classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which loads its slow parts only when they are used
from numpy.typing import ArrayLike, NDArray

from transformerbench.classify.records import CutOffNeeds
from transformerbench.classify.sample import folds_of
from transformerbench.tasks.single_label import DIGITS as PROBABILITY_DIGITS
from transformerbench.tasks.task import Decoded, Floats, Values

DIGITS = 4  # of a threshold, so that it can be typed
LOWEST_THRESHOLD = 0.5  # under it a label is likelier to be wrong than right
NO_THRESHOLD = 1.0  # which no confidence reaches, for a model that cannot meet its target
FEWEST_ANSWERED = 30  # of the held-out rows; an accuracy from fewer rows sets no threshold
# The chance that the true share is no lower than a bound. A threshold has one by the calibration,
# and one by a count of errors, which is tried at every step.
FITTED_ASSURANCE, COUNTED_ASSURANCE = 0.95, 0.975
HELD_OUT_ASSURANCE = 0.8  # it makes up for taking the lowest threshold that happens to do
CUT_OFF_ASSURANCE = 0.9
SMALLEST_CUT = 1e-9


class Steps(NamedTuple):
    """Each value that the rows have, the lowest first, with the rows that reach it."""

    values: Floats
    rows: NDArray[np.intp]
    place: NDArray[np.intp]  # of each row's value

    @classmethod
    def of(cls, values: Floats) -> "Steps":
        distinct, place = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(place)[::-1].cumsum()[::-1], place)

    def total(self, weights: ArrayLike) -> Floats:
        return np.bincount(self.place, np.asarray(weights, float))[::-1].cumsum()[::-1]


def typable(confidence: ArrayLike) -> Floats:
    """Rounded down, so that the rows at a threshold are answered."""
    return np.asarray(np.floor(np.multiply(confidence, 10**DIGITS)) / 10**DIGITS)


def lower_bound(hits: ArrayLike, rows: ArrayLike, assurance: float) -> Floats:
    """Of their share, by Jeffreys' one-sided interval."""
    misses = np.subtract(rows, hits)
    return np.asarray(scipy.special.betaincinv(np.add(hits, 0.5), misses + 0.5, 1 - assurance))


def choose_threshold(
    confidence: Floats, right: NDArray[np.bool_], target: float, errors: Floats | None = None
) -> float | None:
    """The lowest at which the answered rows reach the target, or `None` if there is none.

    With the calibration's `fitting_errors`, they must reach it with a wide margin.
    """
    lowest = max(min(LOWEST_THRESHOLD, target), 10.0**-DIGITS)
    if not (kept := confidence >= lowest).any():
        return None
    steps = Steps.of(typable(confidence[kept]))
    hits = steps.total(right[kept])
    if errors is None:
        is_safe = lower_bound(hits, steps.rows, HELD_OUT_ASSURANCE) >= target
        is_safe &= steps.rows >= min(FEWEST_ANSWERED, kept.sum())
        is_safe[0] |= kept.sum() == hits[0] >= FEWEST_ANSWERED  # no error shows where to stop
    else:
        # The calibration draws on all rows, so it is steadier than a count, unless errors are rare.
        mean = steps.total(confidence[kept]) / steps.rows
        error = np.linalg.norm(list(map(steps.total, errors[kept].T)), axis=0) / steps.rows
        margin = scipy.special.ndtri(FITTED_ASSURANCE) * error / (mean * (1 - mean))
        fitted = scipy.special.expit(scipy.special.logit(mean) - margin)
        is_safe = np.maximum(fitted, lower_bound(hits, steps.rows, COUNTED_ASSURANCE)) >= target
    reached = is_safe & (hits / steps.rows >= target)
    if not reached.any():
        return None
    return lowest if reached[0] else float(steps.values[reached.argmax()])


def positive_probability(decoded: Decoded, positive: int) -> Floats:
    """Of one of two classes."""
    probability = np.array(decoded.confidence)
    own = np.where(np.equal(decoded.predicted, positive), probability, 1 - probability)
    return own.round(PROBABILITY_DIGITS)  # so that equal ones stay equal


def cut_off(probability: Floats, truth: Values, needs: CutOffNeeds) -> list[float]:
    """The probability from which each of two classes is given.

    It meets the needs with a margin, or else comes closest, and is otherwise the best.
    """
    steps, is_positive = Steps.of(probability), np.equal(truth, needs.positive)
    hits, positives = steps.total(is_positive), max(int(is_positive.sum()), 1)
    shortfall = np.maximum(
        (needs.precision or 0) - lower_bound(hits, steps.rows, CUT_OFF_ASSURANCE),
        (needs.recall or 0) - lower_bound(hits, positives, CUT_OFF_ASSURANCE),
    ).clip(0)
    f1 = 2 * hits / (steps.rows + positives)
    gain = hits if needs.recall is None else hits / steps.rows if needs.precision is None else f1
    best = np.lexsort((f1, gain, -shortfall))[-1]
    cut = steps.values[best - 1 : best + 1].mean() if best else 0
    cut = float(np.clip(cut, SMALLEST_CUT, 1 - SMALLEST_CUT))
    return [1 - cut, cut] if needs.positive else [cut, 1 - cut]


def at_cut_off(
    decoded: Decoded, truth: Values, clusters: Sequence[int], needs: CutOffNeeds
) -> Decoded:
    """Each row's class, by a cut-off that was set on other rows."""
    probability, labels = positive_probability(decoded, needs.positive), np.asarray(truth)
    fold, said = folds_of(list(clusters)), probability >= 0.5
    for at in np.unique(fold) if fold.any() else ():
        others = fold != at
        cut = cut_off(probability[others], labels[others].tolist(), needs)[needs.positive]
        said[~others] = probability[~others] >= cut
    predicted = np.where(said, needs.positive, 1 - needs.positive)
    return Decoded(predicted.tolist(), np.where(said, probability, 1 - probability).tolist())
