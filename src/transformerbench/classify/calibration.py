"""From a class's probability and the text's familiarity to the chance of its being right."""

from collections.abc import Sequence

import numpy as np
import scipy  # which loads its slow parts only when they are used
from numpy.typing import ArrayLike

from transformerbench.classify.records import Calibration, Unfamiliar
from transformerbench.tasks.single_label import DIGITS
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Floats

SMALLEST_SLOPE = 1e-6
SOFTENING = 0.5  # made-up rows of the other outcome, among the right ones and among the wrong
GUESSES = 2  # made-up rows at a guess's probability, which are right as often as a guess
SIMILARITY_PENALTY = 0.002
# Quantiles of the right rows' similarity. Below the first the confidence starts to fall, and at the
# second it is halved. No such row shows what happens to unlike texts, so this cannot be fitted.
USUAL_SHARE, RARE_SHARE = 0.15, 0.01
LEAST_FALL = 0.02  # from the first to the second


def _log_odds(probabilities: ArrayLike) -> Floats:
    return np.asarray(scipy.special.logit(np.clip(probabilities, 10.0**-DIGITS, 1 - 10.0**-DIGITS)))


def calibrated(
    calibration: Calibration, probabilities: ArrayLike, similarity: Array | None = None
) -> Floats:
    """`similarity` is as `Familiarity` gives it."""
    log_odds = calibration.slope * _log_odds(probabilities) + calibration.intercept
    if not (fall := calibration.unfamiliar):
        return np.asarray(scipy.special.expit(log_odds))
    assert similarity is not None
    log_odds += similarity @ fall.slopes
    below = (fall.usual - similarity[:, 0]).clip(0) / (fall.usual - fall.rare)
    confidence = scipy.special.expit(log_odds) * 0.5 ** np.square(below, dtype=float)
    return np.asarray(confidence.clip(max=1 - 10.0**-DIGITS))


def fit_calibration(
    probabilities: Sequence[float],
    correct: ArrayLike,
    classes: int,
    similarity: Array | None = None,
) -> Calibration:
    """Platt's method, whose softened targets keep a few rows from giving certainty."""
    right, odds = np.asarray(correct, bool), _log_odds([*probabilities, *[1 / classes] * GUESSES])
    doubt = SOFTENING / (np.where(right, right.sum(), (~right).sum()) + 2 * SOFTENING)
    target = np.where(right, 1 - doubt, doubt)
    target = np.append(target, [1 / classes] * GUESSES)
    like = np.zeros((len(right), 3)) if similarity is None else similarity.astype(float)
    mean = like.mean(0)
    x = np.column_stack(
        [odds, np.ones(len(odds)), np.vstack([like - mean, np.zeros((GUESSES, 3))])]
    )
    penalty = np.array([0, 0, *[SIMILARITY_PENALTY] * 3])

    def loss(line: Floats) -> tuple[float, Floats]:
        log_odds = x @ line
        value = np.sum(np.logaddexp(0, log_odds) - target * log_odds) + penalty @ line**2 / 2
        slopes = (scipy.special.expit(log_odds) - target) @ x + penalty * line
        return float(value) / len(x), slopes / len(x)

    # A likelier class or a more familiar text never lowers the confidence.
    bounds = [(SMALLEST_SLOPE, None), (None, None), (0, None), (0, None), (None, 0)]
    line = scipy.optimize.minimize(loss, [1.0, 0, 0, 0, 0], jac=True, bounds=bounds, tol=1e-12).x
    found = Calibration(slope=line[0], intercept=line[1] - line[2:] @ mean)
    if similarity is not None:
        known = like[right, 0] if right.any() else like[:, 0]
        usual, rare = np.quantile(known, [USUAL_SHARE, RARE_SHARE])
        rare = min(rare, usual - LEAST_FALL)
        found.unfamiliar = Unfamiliar(slopes=tuple(line[2:]), usual=usual, rare=rare)
    return found


def fitting_errors(
    calibration: Calibration, probabilities: Sequence[float], similarity: Array
) -> Floats:
    """How uncertain the fit to these rows leaves their confidence, by the delta method.

    The length of the mean of some of its rows is the standard error of their mean confidence.
    """
    confidence = calibrated(calibration, probabilities, similarity)
    assert calibration.unfamiliar
    used = similarity * np.not_equal(calibration.unfamiliar.slopes, 0)
    x = np.column_stack([_log_odds(probabilities), np.ones(len(confidence)), used])
    slopes = x * (confidence * (1 - confidence))[:, None]
    prior = np.diag([1, 1e-6, *[SIMILARITY_PENALTY] * 3])
    return np.asarray(slopes @ np.linalg.cholesky(np.linalg.inv(x.T @ slopes + prior)))
