"""The time that a screen has, and the time that it expects to need."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from transformerbench.storage.progress import Progress

EARLY_SHARE = 0.4  # of the time


class Clock:
    def __init__(
        self, minutes: float | None, progress: Progress, now: Callable[[], float] = time.monotonic
    ) -> None:
        self.progress, self.now, self.is_limited = progress, now, bool(minutes)
        self._start, self._seconds = now(), 60 * (minutes or math.inf)
        self.reserved = 0.0  # for the jobs that follow the screen
        self.fraction = 0.0

    @property
    def left(self) -> float:
        return self._seconds - self.reserved - (self.now() - self._start)

    def is_early(self, seconds: float) -> bool:
        """Whether it will still be after so many more."""
        return self.now() - self._start + seconds <= EARLY_SHARE * self._seconds

    def expect(self, seconds: float) -> None:
        """That the screen will end after so many more."""
        spent = self.now() - self._start
        self.fraction = min(0.99, spent / (spent + seconds or 1))
        self.progress.expect(seconds)

    def report(self, doing: str) -> None:
        self.progress.report(self.fraction, doing)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        start = self.now()
        try:
            yield
        finally:
            self._start += self.now() - start
