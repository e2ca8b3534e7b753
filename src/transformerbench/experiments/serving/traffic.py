"""Requests that arrive at random times, whether or not the earlier ones have been answered."""

import math
import queue
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.examples import Text
from transformerbench.experiments.serving.records import Setting, Trial
from transformerbench.models.batcher import Batcher

LATE_SHARE = 0.01  # of the requests, which a limit on p99 allows
MOST_GROWTH = 0.02  # of the latency over a trial, as a share of the trial's time

Seconds = NDArray[np.float64]


class Arrivals(NamedTuple):
    seconds: Seconds  # from the start, in order
    texts: NDArray[np.int64]  # the position of each request's text


def poisson_arrivals(rate: float, requests: int, texts: int, seed: Sequence[int]) -> Arrivals:
    """A Poisson process that is given its count, so that a trial has exactly the stated rate."""
    generator = np.random.default_rng(seed)
    seconds = np.sort(generator.uniform(0, requests / rate, requests))
    every_text = np.resize(generator.permutation(texts), requests)
    return Arrivals(seconds, generator.permutation(every_text))


def send(
    run: Callable[[list[Text]], Any],
    setting: Setting,
    texts: Sequence[Text],
    due: Seconds,
    limit_seconds: float = math.inf,
    most_late: float = math.inf,
) -> Seconds:
    """Each text's latency through a `Batcher`, from when it was `due` by `time.monotonic`.

    A sender that is held up therefore hides no delay. The latency is infinite for a request that
    found the queue full, and for all that are left once over `most_late` have passed the limit.
    """
    latencies, late = np.full(len(due), np.inf), 0
    errors: list[BaseException] = []

    def unless_given_up(batch: list[Text]) -> Any:
        return [None] * len(batch) if late > most_late or errors else run(batch)

    def answered(index: int, future: Future[Any]) -> None:
        nonlocal late
        if error := future.exception():
            errors.append(error)
        elif future.result() is not None:
            latencies[index] = latency = time.monotonic() - due[index]
            late += latency > limit_seconds

    batcher = Batcher(unless_given_up, batch_size=setting.batch_size, wait_ms=setting.wait_ms)
    with batcher:
        for index, (text, at) in enumerate(zip(texts, due.tolist(), strict=True)):
            if late > most_late or errors:
                break
            if (wait := at - time.monotonic()) > 0:
                time.sleep(wait)
            with suppress(queue.Full):
                batcher.submit(text).add_done_callback(partial(answered, index))
    if errors:
        raise errors[0]
    return latencies


def replay(due: Seconds, batch_size: int, batch_seconds: Callable[[int, int], float]) -> Seconds:
    """The latencies that a `Batcher` without a wait would give, if it never refused a request.

    `batch_seconds` is the time for the requests from one position up to another.
    """
    times, ends, start, free = due.tolist(), np.empty(len(due)), 0, 0.0
    while start < len(times):
        begins = max(free, times[start])
        end = bisect_right(times, begins, start, min(start + batch_size, len(times)))
        ends[start:end] = free = begins + batch_seconds(start, end)
        start = end
    return ends - due


def judged(setting: Setting, rate: float, latencies: Seconds, limit_ms: float) -> Trial:
    """`latencies` are in the order of arrival.

    A rate holds if p99 is within the limit and the queue does not grow. Under a generous limit, a
    trial would otherwise end before an overload shows.
    """
    p50, p99 = (percentile_ms(latencies, share) for share in (0.5, 1 - LATE_SHARE))
    holds = p99 is not None and p99 <= limit_ms
    if holds:
        _, early, _, _, last = map(np.median, np.array_split(latencies, 5))
        holds = bool(last - early <= MOST_GROWTH * len(latencies) / rate)
    return Trial(
        setting=setting, rate=rate, requests=len(latencies), p50_ms=p50, p99_ms=p99, holds=holds
    )


def percentile_ms(latencies: Seconds, share: float) -> float | None:
    """The least latency that this share of the requests stayed within."""
    found = float(np.sort(latencies)[math.ceil(round(share * len(latencies), 6)) - 1])
    return 1e3 * found if math.isfinite(found) else None
