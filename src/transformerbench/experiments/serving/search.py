"""Searching for the highest rate that holds a limit, by trials that are real or replayed."""

import math
from collections.abc import Callable

from transformerbench.experiments.serving.records import Trial

FIRST_SHARE, STEP_DOWN, LOWEST_SHARE = 0.85, 0.6, 0.1  # the shares are of the full throughput
STEP_UP = 1.25
RESOLUTION = 1.07  # as a ratio. A setting must also beat the best so far by this.
CONFIRMING_STEP, CONFIRMATIONS, MOST_CONFIRMING_TRIALS = 1.12, 3, 30
CURVE_SHARES = (0.25, 0.5, 0.8, 1.15, 1.3)  # of the highest rate


def highest_rate(
    attempt: Callable[[float], Trial],
    throughput: float,
    to_beat: float = 0,
    resolution: float = RESOLUTION,
    unbatched: float | None = None,
) -> Trial | None:
    """The trial at the highest rate that holds, or `None` if none clearly above `to_beat` does.

    `throughput` is an estimate for full batches without a pause, which no rate can exceed.
    The search gives up at a small share of that or, if it is given, of the `unbatched` one.
    """
    failing, rate = math.inf, resolution * to_beat or FIRST_SHARE * throughput
    if rate >= resolution * throughput:
        return None
    while not (best := attempt(rate)).holds:
        failing, rate = rate, STEP_DOWN * rate
        if to_beat or rate < LOWEST_SHARE * (unbatched or throughput):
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

    So `attempt` is a longer trial. The rate goes up for as long as that holds, and then down until
    it holds several times in a row, but not as far as `to_beat`. The result is the worst of those.
    """
    held: list[Trial] = []  # in a row, at the highest rate that has not failed
    failed = False
    for _ in range(MOST_CONFIRMING_TRIALS):
        if rate <= to_beat:
            break
        if not (trial := attempt(rate)).holds:
            held = [each for each in held if each.rate < rate]
            failed, rate = True, held[0].rate if held else rate / CONFIRMING_STEP
        elif not failed:
            held, rate = [trial], rate * CONFIRMING_STEP
        elif len(held := [*held, trial]) == CONFIRMATIONS:
            break
    return max(held, key=lambda each: each.p99_ms or 0, default=None)
