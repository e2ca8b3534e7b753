import json
from pathlib import Path

from transformerbench.pipeline.files import beside_log, write_text
from transformerbench.pipeline.monitor import ProgressMonitor
from transformerbench.pipeline.plan import Job
from transformerbench.pipeline.spec import Spec


def test_time_left_comes_from_the_jobs_pace_and_from_finished_jobs(here):
    steps = ["inference", "inference", "inference", "finetune"]
    jobs = [
        Job(
            Spec(step=step, area=Path("runs"), code=str(i), libraries={}),
            f"job {i}",
            size=4 if i == 3 else 1,
        )
        for i, step in enumerate(steps, 1)
    ]
    now = [0]
    follower = ProgressMonitor(jobs, lambda: now[0])

    def at(second, job, fraction):
        now[0] = second
        write_text(
            beside_log(job.spec.record, ".progress"), json.dumps([second, fraction, "timing"])
        )
        return follower.poll()

    assert at(0, jobs[0], 0) == []
    assert at(10, jobs[0], 0.25)[0] == "[1/4] job 1: timing, 25%"
    assert at(20, jobs[0], 0.5) == [
        "[1/4] job 1: timing, 50%, about 20 s left",
        # 10 s to start and 30 s of work, which the third job has four times of.
        "    Whole run: about 3 min left, plus jobs not yet timed (1 finetune)",
    ]
    assert at(21, jobs[0], 0.6) == []
    beside_log(jobs[0].spec.record, ".progress").rename(beside_log(jobs[0].spec.record, ".log"))
    write_text(jobs[0].spec.record, "{}")
    assert at(35, jobs[1], 0) == [
        "[2/4] job 2: timing, 0%, about 35 s left",
        "    Whole run: about 2 min left, plus jobs not yet timed (1 finetune)",
    ]
