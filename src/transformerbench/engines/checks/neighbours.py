"""Whether a faster setting's vectors find the same nearest neighbours, as a search would."""

import numpy as np

from transformerbench.engines.checks.agreement import Matrix, unit_rows

MOST_NEIGHBOURS = 10
ROWS_PER_NEIGHBOUR = 4  # with fewer, most rows would be neighbours by chance
MOST_ROWS = 2048
SAME_TEXT = 1 - 1e-6  # a cosine similarity


def neighbour_overlap(output: Matrix, reference: Matrix) -> tuple[float, int] | None:
    """The share of each row's nearest neighbours that stay so, on average, and their number.

    Copies of a text count once, since any setting finds those. There is no answer for a few rows.
    """
    spread = np.linspace(0, len(output) - 1, min(len(output), MOST_ROWS)).round().astype(int)
    ours, theirs = (unit @ unit.T for unit in map(unit_rows, (output[spread], reference[spread])))
    distinct = np.flatnonzero(~np.tril(theirs >= SAME_TEXT, -1).any(1))
    if not (count := min(MOST_NEIGHBOURS, len(distinct) // ROWS_PER_NEIGHBOUR)):
        return None
    found, expected = (_nearest(each[np.ix_(distinct, distinct)], count) for each in (ours, theirs))
    return float((found[:, :, None] == expected[:, None]).any(2).mean()), count


def _nearest(similarities: Matrix, count: int) -> Matrix:
    np.fill_diagonal(similarities, -np.inf)
    return np.asarray(np.argpartition(similarities, -count, axis=1)[:, -count:])
