"""From a class's probability to the probability that this class is right."""

from collections.abc import Sequence

import numpy as np
import scipy  # which loads its slow parts only when they are used
from numpy.typing import ArrayLike, NDArray

from transformerbench.classify.records import Calibration
from transformerbench.tasks.single_label import DIGITS

FEWEST_ERRORS = 5  # fewer would give every text, however odd, the same high confidence
SMALLEST_SLOPE = 1e-6


def _log_odds(probabilities: ArrayLike) -> NDArray[np.float64]:
    return np.asarray(scipy.special.logit(np.clip(probabilities, 10.0**-DIGITS, 1 - 10.0**-DIGITS)))


def calibrated(calibration: Calibration, probabilities: ArrayLike) -> NDArray[np.float64]:
    log_odds = calibration.slope * _log_odds(probabilities) + calibration.intercept
    return np.asarray(scipy.special.expit(log_odds))


def fit_calibration(probabilities: Sequence[float], correct: Sequence[int]) -> Calibration:
    """Platt's method, whose softened targets keep a few rows from giving certainty."""
    x, right = _log_odds(probabilities), np.asarray(correct, bool)
    if (~right).sum() < FEWEST_ERRORS:
        return Calibration()
    target = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(line: NDArray[np.float64]) -> tuple[float, list[float]]:
        log_odds = line[0] * x + line[1]
        error = scipy.special.expit(log_odds) - target
        value = np.mean(np.logaddexp(0, log_odds) - target * log_odds)
        return float(value), [float(np.mean(error * x)), float(error.mean())]

    bounds = [(SMALLEST_SLOPE, None), (None, None)]  # so that the rows keep their order
    line = scipy.optimize.minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-12).x
    return Calibration(slope=line[0], intercept=line[1])
