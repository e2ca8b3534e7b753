import json
from pathlib import Path

from transformerbench.pipeline.files import beside_log, write_text
from transformerbench.pipeline.monitor import ProgressMonitor
from transformerbench.pipeline.spec import Spec
from transformerbench.pipeline.steps import Cost, Job, Step


def test_time_left_comes_from_the_jobs_pace_and_from_finished_jobs(here):
    inference = Step("inference", (), lambda job: Cost(10 * job.rows))
    finetune = Step("finetune", (), lambda _: Cost(60))
    jobs = [
        Job(
            step,
            Spec(step=step.name, area=Path("runs"), code=str(i), libraries={}),
            Path("results", "data", step.name, f"{i}.json"),
            f"job {i}",
            rows=4 if i == 3 else 1,
        )
        for i, step in enumerate([inference, inference, inference, finetune], 1)
    ]
    now = [0]
    monitor = ProgressMonitor(jobs, lambda: now[0])

    def at(second, job, fraction):
        now[0] = second
        write_text(beside_log(job.record, ".progress"), json.dumps([second, fraction, "timing"]))
        return monitor.poll()

    assert at(0, jobs[0], 0) == []
    assert at(10, jobs[0], 0.25)[0] == "[1/4] job 1: timing, 25%"
    assert at(20, jobs[0], 0.5) == [
        "[1/4] job 1: timing, 50%, about 20 s left",
        # This job takes four times its estimate, so 20 + 40 + 160 s, and 60 s as estimated.
        "    Whole run: about 5 min left",
    ]
    assert at(21, jobs[0], 0.6) == []
    beside_log(jobs[0].record, ".progress").rename(beside_log(jobs[0].record, ".log"))
    write_text(jobs[0].record, "{}")
    assert at(35, jobs[1], 0) == [
        "[2/4] job 2: timing, 0%, about 35 s left",
        "    Whole run: about 4 min left",  # 35 + 140 + 60 s
    ]
