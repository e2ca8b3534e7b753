"""Searching for the highest rate that holds a limit, by trials that are real or replayed."""

import math
from collections.abc import Callable

from transformerbench.experiments.serving.records import Trial

FIRST_SHARE, STEP_DOWN, LOWEST_SHARE = 0.85, 0.6, 0.1  # the shares are of the full throughput
STEP_UP = 1.25
RESOLUTION = 1.07  # as a ratio. A setting must also beat the best so far by this.
CONFIRMING_STEP, MOST_CONFIRMING_STEPS = 1.12, 10
CURVE_SHARES = (0.25, 0.5, 0.8, 1.15, 1.3)  # of the highest rate


def highest_rate(
    attempt: Callable[[float], Trial],
    throughput: float,
    to_beat: float = 0,
    resolution: float = RESOLUTION,
) -> Trial | None:
    """The trial at the highest rate that holds, or `None` if none clearly above `to_beat` does.

    `throughput` is an estimate for full batches without a pause, which no rate can exceed.
    """
    failing, rate = math.inf, resolution * to_beat or FIRST_SHARE * throughput
    if rate >= resolution * throughput:
        return None
    while not (best := attempt(rate)).holds:
        failing, rate = rate, STEP_DOWN * rate
        if to_beat or rate < LOWEST_SHARE * throughput:
            return None
    while failing > resolution * best.rate:
        trial = attempt(min(STEP_UP * best.rate, math.sqrt(best.rate * failing)))
        if trial.holds:
            best = trial
        else:
            failing = trial.rate
    return best


def confirmed_rate(
    attempt: Callable[[float], Trial], rate: float, to_beat: float = 0
) -> Trial | None:
    """The best of many short trials was also lucky, and a machine's speed drifts.

    So `attempt` is a longer trial. The rate goes up for as long as that holds, or else down until
    it does, but not as far as `to_beat`.
    """
    best, failed = None, False
    for _ in range(MOST_CONFIRMING_STEPS):
        if rate <= to_beat or (best and failed):
            break
        if (trial := attempt(rate)).holds:
            best, rate = trial, rate * CONFIRMING_STEP
        else:
            failed, rate = True, rate / CONFIRMING_STEP
    return best
