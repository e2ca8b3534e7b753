"""What rows that are not independent are worth."""

from collections.abc import Sequence

import numpy as np
from scipy import special


def effective_rows(values: Sequence[float], clusters: Sequence[int]) -> float:
    """How many independent rows would give the mean of `values` as precisely.

    Rows of a cluster are correlated, so they count for less, and at worst for Kish's effective
    size. Few clusters estimate that poorly, so the number is lowered as Korn and Graubard do.
    """
    deviations = np.asarray(values, float) - np.mean(values)
    _, cluster, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    rows, count = len(deviations), len(sizes)
    kish = float(rows**2 / (sizes**2).sum())
    if count in (1, rows) or not deviations.any():
        return kish
    scatter = (np.bincount(cluster, deviations) ** 2).sum() * count / (count - 1)
    seen = rows * (deviations**2).sum() / max(scatter, (deviations**2).sum())
    return max(kish, float(seen * (special.ndtri(0.975) / special.stdtrit(count - 1, 0.975)) ** 2))
