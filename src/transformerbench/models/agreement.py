"""Whether an engine's output is the plain model's."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating]

# fp32 engines differ by rounding, near 1e-6. A wrong mask or position gives 1e-2 or more.
ROW_TOLERANCE = 1e-4


def relative_error(output: Matrix, reference: Matrix) -> float:
    exact = reference.astype(np.float64)
    return float(np.linalg.norm(output - exact) / np.linalg.norm(exact))


def disagreement(output: Matrix, reference: Matrix) -> str | None:
    """Why `output` is wrong, if it is. Rows are judged singly, so many cannot hide one."""
    if not (np.isfinite(output).all() and np.isfinite(reference).all()):
        return "the output holds values that are not finite"
    worst = max(map(relative_error, output, reference))
    if worst > ROW_TOLERANCE:
        return f"a row differs from the plain fp32 model's by {worst:.1e} (relative)"
    return None
