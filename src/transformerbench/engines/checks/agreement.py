"""Whether an engine's output is the plain model's."""

import math

import numpy as np
from numpy.typing import NDArray

from transformerbench.errors import Message, NotFiniteError

Matrix = NDArray[np.floating]

# fp32 engines differ by rounding, near 1e-6. A wrong mask or position gives 1e-2 or more.
ROW_TOLERANCE = 1e-4
LOGIT_TOLERANCE = 1e-3  # a row's logits may all be small, so rounding counts for more


def relative_error(output: Matrix, reference: Matrix) -> float:
    exact = reference.astype(np.float64)
    return float(np.linalg.norm(output - exact) / np.linalg.norm(exact))


def disagreement(output: Matrix, reference: Matrix, most: float = ROW_TOLERANCE) -> Message | None:
    """Why `output` is wrong, if it is. Rows are judged singly, so many cannot hide one."""
    if not (np.isfinite(output).all() and np.isfinite(reference).all()):
        return "the output holds values that are not finite"
    worst = max(map(relative_error, output, reference))
    if worst > most:
        return f"a row differs from the plain fp32 model's by {worst:.1e} (relative)"
    return None


def check_finite(outputs: Matrix, dtype: str) -> None:
    """A row of NaN would otherwise get the first class."""
    # The extremes show both NaN and infinity, and need no second array of the outputs' size.
    if outputs.size and not (math.isfinite(outputs.min()) and math.isfinite(outputs.max())):
        raise NotFiniteError(int(np.isfinite(outputs).all(1).argmin()), dtype)


def unit_rows(vectors: Matrix) -> Matrix:
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, np.finfo(float).tiny))


def cosines(output: Matrix, reference: Matrix) -> Matrix:
    return np.asarray((unit_rows(output) * unit_rows(reference)).sum(1))


def same_labels(output: Matrix, reference: Matrix, several: bool) -> Matrix:
    """Where a row may have `several` labels, each is given by its logit's sign."""
    if several:
        same = ((output > 0) == (reference > 0)).all(1)
    else:
        same = output.argmax(1) == reference.argmax(1)
    return np.asarray(same, float)
