"""The 95% intervals of scores. Jobs need these, and nothing of the statistics of timings."""

from collections.abc import Sequence

import numpy as np
from scipy import special


def wilson(share: float, rows: float) -> tuple[float, float]:
    """Wilson's score interval. SciPy's takes only whole counts, which effective rows are not."""
    weight = special.ndtri(0.975) ** 2 / rows
    centre = (share + weight / 2) / (1 + weight)
    margin = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return float(centre - margin) if share else 0.0, float(centre + margin) if share < 1 else 1.0


def bounded_interval(score: float, error: float, rows: float, lowest: float) -> tuple[float, float]:
    """For a score of at most 1. It is taken on a scale that stretches the ends, as Fisher's is.

    A score at an end shows no scatter, so there it allows for three rows that would differ.
    """
    margin = float(special.stdtrit(max(rows - 1, 1), 0.975)) * error
    if not lowest + 1e-9 < score < 1 - 1e-9 or not margin:
        return max(lowest, score - 3 / rows), min(1.0, score + 3 / rows)
    if np.isinf(lowest):
        ends = 1 - (1 - score) * np.exp(np.array([1, -1]) * min(margin / (1 - score), 50))
    else:
        span = 1 - lowest
        share = (score - lowest) / span
        reach = np.array([-1, 1]) * margin / span / (share * (1 - share))
        ends = lowest + span * special.expit(special.logit(share) + reach)
    return float(ends[0]), float(ends[1])


def fold_difference(
    values: Sequence[float], held_out_ratio: float, least_variance: float = 0
) -> tuple[float, float, float, float]:
    """The mean of the folds' values, its interval, and the two-sided p of its being 0.

    Folds share training rows, so Nadeau and Bengio add held-out over training rows to 1 / folds.
    A single hold-out split has only `least_variance`.
    """
    mean, freedom = float(np.mean(values)), len(values) - 1 or np.inf
    variance = np.var(values, ddof=1) * (1 / len(values) + held_out_ratio) if values[1:] else 0
    error = float(np.sqrt(max(variance, least_variance)))
    margin = float(special.stdtrit(freedom, 0.975)) * error
    p = 2 * float(special.stdtr(freedom, -abs(mean) / error)) if error else float(mean == 0)
    return mean, mean - margin, mean + margin, p
