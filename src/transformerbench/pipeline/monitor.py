"""Telling the person at the terminal which job runs, how far it is, and what is left."""

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from transformerbench.pipeline.files import beside_log
from transformerbench.pipeline.progress import Position, read_position
from transformerbench.pipeline.steps import Job

POLL_SECONDS = 1
SECONDS_BETWEEN_LINES = 10


def rough(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _expected(job: Job, seconds: Mapping[Job, float]) -> float:
    """Its estimate, corrected by how far off that was for the most similar job that has run."""
    alike = [other for other in seconds if other.step is job.step]
    if not alike:
        return job.cost.seconds

    def distance(other: Job) -> float:
        size = abs(math.log(job.cost.seconds / other.cost.seconds))
        return size if other.spec.model == job.spec.model else size + 1

    nearest = min(alike, key=distance)
    return job.cost.seconds * seconds[nearest] / nearest.cost.seconds


class ProgressMonitor:
    """A job's time left comes from its own pace, and the run's from the jobs' estimates."""

    def __init__(self, jobs: Sequence[Job], clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._total = len(jobs)
        self._waiting = {job.record: job for job in jobs}
        self._logs = {record: beside_log(record, ".log") for record in self._waiting}
        self._started: dict[Job, float] = {}
        self._first: dict[Job, Position] = {}
        self._finished: dict[Job, float] = {}  # with the seconds that each took
        self._printed = clock()

    def start(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        while self._waiting:
            time.sleep(POLL_SECONDS)
            for line in self.poll():
                print(line, file=sys.stderr, flush=True)

    def poll(self) -> list[str]:
        """The lines that are due now."""
        now = self._clock()
        running: dict[Job, Position] = {}
        for record, job in list(self._waiting.items()):
            progress = self._logs[record].with_suffix(".progress")
            if position := read_position(progress):
                running[job] = position
                self._started.setdefault(job, now)
                if position.fraction > 0:
                    self._first.setdefault(job, position)
            elif progress.with_suffix(".failure").exists():
                del self._waiting[record]
            elif record.exists() and self._logs[record].exists() and not progress.exists():
                del self._waiting[record]
                if job in self._started:
                    self._finished[job] = now - self._started[job]
        if not running or now - self._printed < SECONDS_BETWEEN_LINES:
            return []
        self._printed = now
        left = {job: self._job_left(job, position, now) for job, position in running.items()}
        done = self._total - len(self._waiting)
        lines = [
            f"[{done + 1}/{self._total}] {job.title}: {position.doing}, {position.fraction:.0%}"
            + ("" if (seconds := left[job]) is None else f", about {rough(seconds)} left")
            for job, position in running.items()
        ]
        return [*lines, f"    Whole run: about {rough(self._run_left(left, now))} left"]

    def _job_left(self, job: Job, position: Position, now: float) -> float | None:
        first = self._first.get(job, position)
        if position.fraction > first.fraction:
            pace = (position.at - first.at) / (position.fraction - first.fraction)
            left = pace * (1 - position.fraction) - (now - position.at)
        else:
            left = _expected(job, self._finished) - (now - self._started[job])
        return left if left > 0 else None

    def _run_left(self, left: dict[Job, float | None], now: float) -> float:
        running = {job: now - self._started[job] + rest for job, rest in left.items() if rest}
        known = self._finished | running
        seconds = sum(_expected(job, known) for job in self._waiting.values() if job not in left)
        seconds += sum(filter(None, left.values()))
        return seconds / len(left)  # as many jobs will go on running side by side
