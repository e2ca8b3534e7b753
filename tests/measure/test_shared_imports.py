"""A run's jobs share one import of torch, and nothing else."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from transformerbench.measure.shared_imports import ADDRESS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux"),
]

RUN = """
import os
from transformerbench.measure import shared_imports
shared_imports.start()
print(os.environ[shared_imports.ADDRESS], flush=True)
input()
"""
JOB = """
import json, sys, time
import psutil
from transformerbench.measure.worker import Workers
workers = Workers("probe", "cpu", sys.argv[2] == "True")
if sys.argv[1] == "look with sklearn":
    import sklearn
if sys.argv[1] == "look again":
    server = psutil.Process(workers.call("fork_server"))
    server.kill()
    while server.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
print(json.dumps(workers.call(sys.argv[1].split()[0])))
"""
PROBE = """
import os, subprocess, sys
import psutil, torch, transformers.modeling_utils
from transformerbench.measure.host import peak_resident_mib

VERSION = "old"

def look():
    print("from the worker", file=sys.stderr)
    return {
        "forebear": psutil.Process().parent().ppid(),
        "interpreter": hash("differs in each"),
        "version": VERSION,
        "peak": peak_resident_mib(),
        "state": [torch.get_num_threads(), os.getcwd(), sorted(os.sched_getaffinity(0))],
    }

def fork_server():
    return os.getppid()

def swell():
    torch.kept = torch.ones(2**26)

def linger():
    child = subprocess.Popen(["sleep", "600"])
    print(os.getppid(), os.getpid(), child.pid, flush=True)
    child.wait()
"""


class Run:
    def __init__(self, folder):
        self.folder = folder
        (folder / "probe.py").write_text(PROBE)
        self.process = subprocess.Popen(
            [sys.executable, "-c", RUN], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.address = Path(self.process.stdout.readline().strip())
        (self.server,) = psutil.Process(self.process.pid).children()
        self.environment = os.environ | {
            ADDRESS: str(self.address),
            "PYTHONPATH": os.pathsep.join([str(folder), *filter(None, sys.path)]),
            "PYTHONHASHSEED": "random",
            "OMP_NUM_THREADS": "2",
        }

    def start(self, function, shared=True, under=(), folder=None, **environment):
        return subprocess.Popen(
            [*under, sys.executable, "-P", "-c", JOB, function, str(shared)],
            cwd=folder or self.folder,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def job(self, function="look", **options):
        result, log = self.start(function, **options).communicate()
        assert log.count("from the worker") == function.startswith("look"), log
        return json.loads(result)


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path)
    yield run
    run.process.communicate("\n")
    assert not run.address.parent.exists()


def assert_end(processes):
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_worker_is_what_it_would_be_without_sharing_whatever_ran_before(run):
    assert run.address.parent.stat().st_mode & 0o077 == 0
    first = run.job()
    run.job("swell")
    (run.folder / "probe.py").write_text(PROBE.replace('"old"', '"edited"'))
    later, alone = run.job("look with sklearn"), run.job(shared=False)
    assert first["forebear"] == later["forebear"] == run.server.pid != alone["forebear"]
    assert first["interpreter"] == later["interpreter"] != alone["interpreter"]
    assert (first["version"], later["version"]) == ("old", "edited")
    assert later["state"] == alone["state"]
    assert [first["peak"], later["peak"]] == pytest.approx([alone["peak"]] * 2, abs=3)

    (other := run.folder / "other").mkdir()
    core = min(os.sched_getaffinity(0))
    moved = run.job(under=["taskset", "-c", str(core)], folder=other, OMP_NUM_THREADS="1")
    assert (moved["forebear"], moved["state"]) == (run.server.pid, [1, str(other), [core]])


def test_a_job_whose_fork_server_is_killed_starts_one_of_its_own(run):
    assert run.job("look again")["forebear"] != run.server.pid


def test_a_killed_job_or_run_leaves_no_process_and_no_job_waits_for_another(run):
    def lingering():
        job = run.start("linger")
        return job, [psutil.Process(int(pid)) for pid in job.stdout.readline().split()]

    job, family = lingering()
    assert family[0].ppid() == run.server.pid != run.job()["forebear"]
    job.kill()
    assert_end(family)
    job.communicate()

    job, family = lingering()
    assert family[0].ppid() == run.server.pid
    run.process.kill()
    assert_end([run.server, *family])
    job.communicate()
