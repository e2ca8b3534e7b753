"""A study through profiles/slurm, on a real Slurm. `make test-tools` installs what this needs."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from project import ROOT, Project
from tiny import read_csv

PLUGINS = ROOT / ".venv" / "slurm"
ISOLATED = ["unshare", "--net", "--mount"]
# The first try of a job dies as one does that is killed for its memory.
KILL_ONCE = """
import os, sys
from pathlib import Path
if any(part.endswith("run_tokenize.py") for part in sys.orig_argv) and not Path("killed").exists():
    Path("killed").touch()
    os.kill(os.getpid(), 9)
"""
# Snakemake, but without waiting ten seconds longer each time that it finds no job finished.
IMPATIENT = """
from snakemake.cli import main
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
RemoteExecutor.next_seconds_between_status_checks = property(lambda _: 0.5, lambda *_: None)
main()
"""


@pytest.fixture
def programs():
    path = f"{os.environ['PATH']}:/usr/sbin"
    needed = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare")
    ready = PLUGINS.exists() and all(shutil.which(name, path=path) for name in needed)
    if not (ready and os.geteuid() == 0 and subprocess.call([*ISOLATED, "true"]) == 0):
        assert "REQUIRE_TOOLS" not in os.environ
        pytest.skip("needs root, network namespaces and `make test-tools`")
    return path


def run_on_slurm(project, script, programs):
    """The script gets Python as $0, the product's folder as $1, and `IMPATIENT` as $2."""
    path = os.pathsep.join(map(str, [project.top / "site", project.with_bytecode(), PLUGINS]))
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        inside = [*ISOLATED, sys.executable, ROOT / "tests" / "support" / "slurm.py", name]
        status = subprocess.call(
            [*inside, "sh", "-c", script, sys.executable, project.tool, IMPATIENT],
            cwd=project.folder,
            env=os.environ | {"PYTHONPATH": path, "PATH": programs},
        )
        logs = [*Path(name).glob("*.out"), *project.folder.glob("**/*.log")]
        assert status == 0, "\n".join(f"{log}\n{log.read_text()[-3000:]}" for log in logs)
        assert not any(
            psutil.pid_exists(int(pid)) for pid in Path(name, "pids").read_text().split()
        )


@pytest.mark.slow
def test_a_study_on_two_machines_reaches_its_pdf_and_a_rerun_submits_nothing(
    programs, tmp_path, models
):
    project = Project.create(
        tmp_path,
        models,
        datasets=[{"path": "two.csv", "text": "text"}],
        machines=[
            {"name": "first"},
            {"name": "second", "threads": 2, "resources": {"slurm_partition": "other"}},
        ],
        profile=None,
        finetune=None,
    )
    project.on_every_start(KILL_ONCE)
    project.edit("the tool/profiles/slurm/config.yaml", "# slurm_partition:", "slurm_partition:")
    script = """
        for log in first second; do
            "$0" -P -c "$2" -s "$1/Snakefile" --profile "$1/profiles/slurm" \
                --slurm-status-command squeue --slurm-init-seconds-before-status-checks 1 \
                --seconds-between-status-checks 1 >$log.log 2>&1 || exit 1
            squeue --states=all --sort=i -ho '%P %c %m %l %T %k' >$log.jobs
        done"""
    run_on_slurm(project, script, programs)

    assert (project.results / "report.pdf").read_bytes().startswith(b"%PDF")
    rows = read_csv(project.results / "tables" / "inference.csv")
    assert {(r["machine"], r["threads"], r["status"]) for r in rows} == {
        ("first", "1", "ok"),
        ("second", "2", "ok"),
    }
    assert len(read_csv(project.results / "tables" / "speedups.csv")) == 2
    first, second = ((project.folder / f"{log}.jobs").read_text() for log in ("first", "second"))
    assert second == first
    assert "Nothing to be done" in (project.folder / "second.log").read_text()
    jobs = [line.split() for line in first.splitlines()]
    of = {s: [j for j in jobs if f"rule_{s}" in j[-1]] for s in ("tokenize", "inference", "render")}
    assert sorted(job[:2] for job in of["inference"]) == [["other", "2"], ["short", "1"]]
    assert not of["render"]
    killed, again = of["tokenize"]
    assert (killed[4], again[4]) == ("FAILED", "COMPLETED")
    for column in (2, 3):  # memory and time
        before, after = (int(re.match(r"\d+", job[column])[0]) for job in (killed, again))
        assert after == 2 * before


@pytest.mark.slow
def test_slurm_accepts_a_gpu_job_that_asks_for_one_node(programs, tmp_path, models):
    """The node's GPU is only a file, so the job starts and then fails."""
    machine = {"name": "gpu", "device": "cuda", "resources": {"gpu_model": "t4"}}
    only = {"kernels": {"feedforward": {}}, "machines": [machine]}
    project = Project.create(tmp_path, models, inference=None, profile=None, finetune=None, **only)
    script = """
        "$0" -P -c "$2" -s "$1/Snakefile" --profile "$1/profiles/slurm" --retries 0 --verbose \
            --slurm-status-command squeue --slurm-init-seconds-before-status-checks 1 \
            --seconds-between-status-checks 1 --until feedforward >run.log 2>&1 || true"""
    run_on_slurm(project, script, programs)
    log = (project.folder / "run.log").read_text()
    (call,) = re.findall(r"sbatch call: (.*)", log)
    assert {"--nodes=1", "--gpus=t4:1"} <= set(call.split())
    assert "This job needs 1 NVIDIA GPU(s), but sees 0" in log
