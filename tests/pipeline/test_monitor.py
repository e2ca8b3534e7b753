"""The progress display and the time left, on a clock that the test sets."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from transformerbench.jobs.spec import Spec, Target
from transformerbench.pipeline.monitor import ProgressMonitor
from transformerbench.pipeline.steps import Cost, Job, Step
from transformerbench.pipeline.time_left import TimeLeft, rough
from transformerbench.storage.files import beside_log, write_text
from transformerbench.storage.progress import Position, Progress


def jobs_of(*costs):
    """Each cost is a step's name and its `Cost`."""
    steps = {name: Step(name, (), lambda job: costs[job.rows][1]) for name, _ in costs}
    return [
        Job(
            steps[name],
            Spec(step=name, area=Path("runs"), code=str(i), libraries={}),
            Path("results", "data", name, f"{i}.json"),
            f"job {i + 1}",
            rows=i,
        )
        for i, (name, _) in enumerate(costs)
    ]


def test_a_slow_machine_lengthens_every_estimate_but_those_that_a_clock_sets():
    jobs = jobs_of(
        ("a", Cost(20)), ("a", Cost(40)), ("b", Cost(10)), ("c", Cost(60, clocked_seconds=60))
    )
    left = TimeLeft(jobs)
    assert left.seconds() == 130
    left.advance(jobs[0], 60, None)
    left.finish(jobs[0], succeeded=True)
    # Its own kind takes three times as long. Other kinds trust that by two thirds.
    assert left.seconds() == pytest.approx(120 + 10 * (3 * 2 / 3 + 1 / 3) + 60)


def test_a_job_that_ends_before_its_time_limit_says_nothing_about_the_pace():
    jobs = jobs_of(("a", Cost(20)), ("b", Cost(300, clocked_seconds=300)), ("c", Cost(90)))
    left = TimeLeft(jobs)
    for job, seconds in zip(jobs[:2], (20, 200), strict=True):
        left.advance(job, seconds, None)
        left.finish(job, succeeded=True)
    assert left.seconds() == pytest.approx(90)


def test_jobs_without_a_model_say_nothing_about_the_pace_of_those_with_one():
    counting, running = jobs_of(("a", Cost(5)), ("b", Cost(90)))
    target = Target(machine="here", device="cpu", threads=1, seed=0)
    running = replace(running, spec=running.spec.model_copy(update={"target": target}))
    left = TimeLeft([counting, running])
    left.advance(counting, 50, None)
    left.finish(counting, succeeded=True)
    assert left.seconds() == pytest.approx(90)


def test_saving_the_winner_takes_what_the_screen_has_measured():
    screen, export = jobs_of(("screen", Cost(100)), ("export", Cost(500)))
    screen = replace(screen, step=replace(screen.step, refit_seconds=lambda _: 0))
    step = replace(export.step, publishes=True)
    left = TimeLeft([screen, replace(export, step=step, reads=((screen.record, screen),))])
    left.advance(screen, 100, Position(0.5, "scoring", saving_seconds=40))
    left.finish(screen, succeeded=True)
    assert left.seconds() == pytest.approx(40)


def test_a_download_or_a_failure_says_nothing_about_the_pace():
    jobs = jobs_of(*[("a", Cost(20))] * 3)
    left = TimeLeft(jobs)
    left.advance(jobs[0], 500, Position(0, "fetching the model", waiting=True))
    left.advance(jobs[0], 20, Position(0, "starting a worker"))
    left.finish(jobs[0], succeeded=True)
    left.advance(jobs[1], 1, None)
    left.finish(jobs[1], succeeded=False)
    assert left.seconds() == pytest.approx(20)


def test_a_long_job_is_judged_by_its_own_progress():
    jobs = jobs_of(*[("a", Cost(100))] * 2)
    left = TimeLeft(jobs)
    for done in range(1, 401):  # of 1,000 seconds
        left.advance(jobs[0], 1, Position(done / 1000, "training"))
    assert left.seconds() == pytest.approx(600 + 1000, rel=0.01)


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(0, "1 s"), (58, "1 min"), (92, "1 min 30 s"), (596, "10 min"), (7200, "2.0 h")],
)
def test_a_time_is_rounded_by_less_than_a_tenth(seconds, words):
    assert rough(seconds) == words


def test_one_line_counts_the_jobs_and_results_and_waits_are_printed_once(here):
    first, second = jobs = jobs_of(("a", Cost(30)), ("a", Cost(30)))
    now = [0]
    monitor = ProgressMonitor(jobs, lambda: now[0])
    progress = beside_log(first.record, ".progress")

    def at(second):
        now[0] = second
        return monitor.poll() + monitor.status_for_log()

    Progress(progress).wait(0, "waiting for the device, which is held by another")
    assert at(1) == ["job 1: waiting for the device, which is held by another"]
    assert at(2) == []
    write_text(progress, json.dumps([0, "training"]))
    assert at(22) == ["[1/2] about 40 s left | job 1: training"]
    assert at(32) == []
    Progress(progress).conclude("accuracy 75.0%")
    progress.rename(beside_log(first.record, ".log"))
    write_text(first.record, "{}")
    assert at(33) == ["job 1: accuracy 75.0%"]
    assert monitor.status() == "[2/2] about 30 s left"
    for ending in (".log", ".failure"):
        write_text(beside_log(second.record, ending), "")
    assert at(34) == ["job 2: failed"]
