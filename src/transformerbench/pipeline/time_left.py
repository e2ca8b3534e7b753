"""The time left of a run: its jobs' estimates, corrected by how long its jobs really take."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from transformerbench.classify.finalists import looked_up
from transformerbench.errors import UserError
from transformerbench.pipeline.steps import Job
from transformerbench.storage.progress import Position

# What is measured counts for as much as what was estimated once it has taken this long.
TRUSTED_SECONDS = 20
PACE_SECONDS = 10  # the same for whole jobs, which say more than a part of one


def rough(seconds: float) -> str:
    if seconds < 55:
        return f"{max(1, round(seconds))} s"
    if seconds < 595:
        minutes, tens = divmod(round(seconds / 10), 6)
        return f"{minutes} min {10 * tens} s" if tens else f"{minutes} min"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@dataclass
class _Running:
    seconds: float = 0  # of its own work so far
    # Its first and its latest report of progress, as the seconds by then and the fraction.
    first: tuple[float, float] | None = None
    latest: tuple[float, float] = (0, 0)
    left: float | None = None  # by the job's own word


class TimeLeft:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._costs = {job: job.cost for job in jobs}
        self.unfinished = dict.fromkeys(jobs)
        self._running: dict[Job, _Running] = {}
        self._took: dict[Job, float] = {}

    def advance(self, job: Job, seconds: float, position: Position | None) -> None:
        """The job has run for `seconds` more."""
        running = self._running.setdefault(job, _Running())
        if not (position and position.waiting):
            running.seconds += seconds
        if position and position.ends and not position.waiting:
            running.left = position.ends - time.time()
        if position and position.saving_seconds:
            self._expect_saving(job, position.saving_seconds)
        if position and position.fraction > running.latest[1]:
            running.latest = running.seconds, position.fraction
            running.first = running.first or running.latest

    def _expect_saving(self, job: Job, seconds: float) -> None:
        """The plan had to assume that the largest model wins."""
        for later in (each for each in self.unfinished if each.step.publishes):
            if {source for _, source in later.reads if source.step.refit_seconds} == {job}:
                self._costs[later] = later.cost._replace(seconds=seconds, clocked_seconds=seconds)

    def finish(self, job: Job, succeeded: bool) -> None:
        del self.unfinished[job]
        running = self._running.pop(job, None)
        if not succeeded:
            return
        if running:
            self._took[job] = running.seconds
        # The plan had to size a finalist's jobs for a stand-in, before the screen had chosen.
        for later in self.unfinished:
            pin = later.spec.model
            if pin and pin.finalist and pin.finalist.screen == job.record:
                with suppress(UserError):  # the screen could run no model, so the job only says so
                    spec = later.spec.model_copy(update={"model": looked_up(pin)})
                    self._costs[later] = replace(later, spec=spec).cost

    def seconds(self) -> float:
        pace = {runs_model: self._pace(runs_model) for runs_model in (False, True)}
        left = {job: self._job_left(job, pace[bool(job.spec.target)]) for job in self._running}
        known = self._took | {job: self._running[job].seconds + left[job] for job in left}
        waiting = (job for job in self.unfinished if job not in left)
        expected = (self._expected(job, known, pace[bool(job.spec.target)]) for job in waiting)
        total = sum(left.values()) + sum(expected)
        # On a cluster or on several GPUs, as many timed jobs will go on running side by side.
        return total / max(1, sum(bool(job.spec.target) for job in left))

    def _pace(self, runs_model: bool) -> float:
        """How many times as long as estimated this machine takes for such jobs."""
        # A job that ended before its time limit says nothing about that.
        jobs = [job for job, took in self._took.items() if took >= self._costs[job].clocked_seconds]
        jobs = [job for job in jobs if bool(job.spec.target) == runs_model]
        costs = [self._costs[job] for job in jobs]
        clocked = sum(cost.clocked_seconds for cost in costs)
        took = sum(self._took[job] for job in jobs) - clocked
        estimated = sum(cost.seconds for cost in costs) - clocked
        return (PACE_SECONDS + took) / (PACE_SECONDS + estimated)

    def _at_pace(self, job: Job, pace: float) -> float:
        cost = self._costs[job]
        return cost.clocked_seconds + pace * (cost.seconds - cost.clocked_seconds)

    def _expected(self, job: Job, known: dict[Job, float], pace: float) -> float:
        """Its estimate, corrected by how far off that was for the most similar job."""
        own = self._at_pace(job, pace)
        if not (alike := [other for other in known if other.step is job.step]):
            return own

        def distance(other: Job) -> float:
            size = abs(math.log(own / self._at_pace(other, pace)))
            return size if other.spec.model == job.spec.model else size + 1

        nearest = min(alike, key=distance)
        return own * known[nearest] / self._at_pace(nearest, pace)

    def _job_left(self, job: Job, pace: float) -> float:
        """By its estimate at first, and more and more by its own progress."""
        running, expected = self._running[job], self._expected(job, self._took, pace)
        seconds, fraction = running.latest
        if running.left is not None:
            return max(running.left, (1 - fraction) * running.seconds / 4)
        # A job that has outlasted its estimate is not about to end for that.
        estimated = max(expected - running.seconds, (1 - fraction) * running.seconds / 4)
        if not running.first or fraction == running.first[1]:
            return estimated
        watched = seconds - running.first[0]
        by_progress = watched * (1 - fraction) / (fraction - running.first[1])
        by_progress = max(0, by_progress - (running.seconds - seconds))
        trust = watched**2 / (watched**2 + TRUSTED_SECONDS**2)
        return trust * by_progress + (1 - trust) * estimated
