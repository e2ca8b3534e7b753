"""Searching for the highest rate that holds a limit, by trials that are real or replayed."""

import math
from collections.abc import Callable

from transformerbench.experiments.serving.records import Trial

FIRST_SHARE, STEP_DOWN, LOWEST_SHARE = 0.85, 0.6, 0.1  # the shares are of the full throughput
RESOLUTION = 1.07  # as a ratio. A setting must also beat the best so far by this.
CURVE_SHARES = (0.25, 0.5, 0.8, 1.15, 1.3)  # of the highest rate


def highest_rate(
    attempt: Callable[[float], Trial],
    throughput: float,
    to_beat: float = 0,
    resolution: float = RESOLUTION,
) -> Trial | None:
    """The trial at the highest rate that holds, or `None` if none clearly above `to_beat` does.

    `throughput` is that of full batches without a pause, which no rate can much exceed.
    """
    failing = resolution * throughput
    rate = resolution * to_beat or FIRST_SHARE * throughput
    if rate >= failing:
        return None
    while not (best := attempt(rate)).holds:
        failing, rate = rate, STEP_DOWN * rate
        if to_beat or rate < LOWEST_SHARE * throughput:
            return None
    while failing > resolution * best.rate:
        trial = attempt(math.sqrt(best.rate * failing))
        if trial.holds:
            best = trial
        else:
            failing = trial.rate
    return best
