"""The latency of a classifier, from a few single rows."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from transformerbench.data.examples import Text
from transformerbench.measure.timer import Timer

FEWEST_REQUESTS, MOST_REQUESTS = 5, 50
ENOUGH_SECONDS = 1.0


def latency_ms(run: Callable[[list[Text]], object], texts: Sequence[Text], timer: Timer) -> float:
    """The median. `run` has been warmed up."""
    seconds: list[float] = []
    for text in texts[:MOST_REQUESTS]:
        seconds.append(timer.once(partial(run, [text]))[1])
        if len(seconds) >= FEWEST_REQUESTS and sum(seconds) >= ENOUGH_SECONDS:
            break
    return 1e3 * statistics.median(seconds)
