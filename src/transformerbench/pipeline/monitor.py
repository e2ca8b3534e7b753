"""A run's progress: one line that a terminal redraws, and that a log gets now and then."""

import sys
import threading
import time
from collections.abc import Callable, Sequence

from tqdm import tqdm

from transformerbench.errors import printable
from transformerbench.pipeline.steps import Job
from transformerbench.pipeline.time_left import TimeLeft, rough
from transformerbench.storage.progress import Position, read_position

POLL_SECONDS = 0.5
SECONDS_BETWEEN_LINES = 15  # of a log
SHARE_BETWEEN_LINES = 0.05  # of the time so far, so that a long run's log stays short


class ProgressMonitor:
    def __init__(self, jobs: Sequence[Job], clock: Callable[[], float] = time.time) -> None:
        self._clock, self._total = clock, len(jobs)
        self._running: dict[Job, Position | None] = {}
        self._time_left = TimeLeft(jobs)
        self._began = self._polled = self._logged = clock()
        self._awaited: set[str] = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def start(self, redraws: bool) -> None:
        self._line = tqdm(bar_format="{desc}", leave=False, dynamic_ncols=True) if redraws else None
        self._thread.start()

    def stop(self) -> None:
        """Returns when the last results are printed, and the line is gone."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _follow(self) -> None:
        stopped = False
        while not stopped:
            stopped = self._stopping.wait(POLL_SECONDS)
            lines = self.poll()
            if self._line is not None:
                self._line.set_description_str(printable(self.status()))
            elif not stopped:
                lines += self.status_for_log()
            for line in lines:
                tqdm.write(printable(line), file=sys.stderr)
        if self._line is not None:
            self._line.close()

    def poll(self) -> list[str]:
        """Looks at every job, and returns the lines that are to stay in view."""
        now, lines = self._clock(), []
        passed, self._polled = now - self._polled, now
        for job in list(self._time_left.unfinished):
            progress, failure = job.log.with_suffix(".progress"), job.log.with_suffix(".failure")
            if not (job.log.exists() or progress.exists()):
                continue
            if not progress.exists() and (job.record.exists() or failure.exists()):
                lines += self._finish(job, succeeded=not failure.exists())
                continue
            position = self._running[job] = read_position(progress) or self._running.get(job)
            self._time_left.advance(job, passed, position)
            # Once for each holder of a device, since a terminal's line may be too short for it.
            wait = position.doing if position and position.waiting else ""
            if wait.startswith("waiting") and wait not in self._awaited:
                self._awaited.add(wait)
                lines.append(f"{job.title}: {wait}")
        return lines

    def _finish(self, job: Job, succeeded: bool) -> list[str]:
        self._running.pop(job, None)
        self._time_left.finish(job, succeeded)
        if not succeeded:
            return [f"{job.title}: failed"]
        result = job.log.with_suffix(".result")
        return [f"{job.title}: {result.read_text('utf-8')}"] if result.exists() else []

    def status(self) -> str:
        number = min(self._total, self._total - len(self._time_left.unfinished) + 1)
        text = f"[{number}/{self._total}] about {rough(self._time_left.seconds())} left"
        if not self._running:
            return text
        (job, position), *others = self._running.items()
        text += f" | {job.title}"
        if position:
            text += f": {position.doing}"
        return f"{text} (and {len(others)} more)" if others else text

    def status_for_log(self) -> list[str]:
        now = self._clock()
        pause = max(SECONDS_BETWEEN_LINES, SHARE_BETWEEN_LINES * (now - self._began))
        if not self._running or now - self._logged < pause:
            return []
        self._logged = now
        return [self.status()]
