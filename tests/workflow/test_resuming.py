"""Runs that are killed, moved, or started twice."""

import contextlib
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from project import REPORT, STUDY, Project, wait_for
from tiny import labelled_rows, save_table
from transformerbench.data.examples import Examples
from transformerbench.data.tokens import Tokens

ANOTHER_HOST = """
import os, platform, socket
socket.gethostname = platform.node = lambda: "another-host"
real = os.uname()
os.uname = lambda: os.uname_result((real[0], "another-host", *real[2:]))
"""


def kill(process):
    """As a power cut would: nothing gets to clean up."""
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.communicate()


def assert_all_whole(results):
    """Returns the endings of the files that it checked."""
    readers = {
        ".json": lambda path: json.loads(path.read_bytes()),
        ".gz": lambda path: gzip.decompress(path.read_bytes()),
        ".bin": lambda path: Tokens.load(path).lengths.sum() == len(Tokens.load(path).ids) > 0,
        ".jsonl": lambda path: (
            len(Examples.load(path).texts) == len(Examples.load(path).labels) > 0
        ),
    }
    found = [path for path in results.rglob("[!.]*") if path.suffix in readers]
    for path in found:
        assert readers[path.suffix](path), path
    return {path.suffix for path in found}


def assert_ends(processes):
    assert processes
    _, alive = psutil.wait_procs(processes, timeout=30)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, models):
    """A study whose folds come next, and would take days."""
    endless = STUDY["finetune"] | {"epochs": [10**6]}
    only = {"datasets": STUDY["datasets"][:1], "inference": None, "profile": None}
    project = Project.create(tmp_path_factory.mktemp("prepared"), models, **only)
    project.execute(until="score")
    project.study(finetune=endless, **only)
    return project


@pytest.fixture
def training(prepared, tmp_path):
    """A run in the middle of such a fold."""
    project = prepared.copy(tmp_path / "copy")
    process = project.start()
    wait_for(process, project.results, "logs/finetune/*/*.progress", "training, step")
    family = psutil.Process(process.pid).children(recursive=True)
    yield project, process, family
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_killing_only_the_main_process_ends_its_job(training, number):
    _, process, family = training
    process.send_signal(number)
    assert_ends(family)
    output = process.communicate(timeout=60)[0]
    assert process.returncode
    assert "memory" not in output
    assert number == signal.SIGKILL or "stopped by SIGTERM" in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [("size=4k", "No space left"), ("size=100k", "No space left"), ("ro", "Read-only file system")],
)
def test_a_full_or_read_only_folder_gives_a_message(tmp_path, models, options, message):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*private, "true"]):
        pytest.skip("needs mount namespaces")
    project = Project.create(tmp_path, models, inference=None, profile=None, finetune=None)
    save_table(project.folder / "one.csv", labelled_rows(5000))
    project.results.mkdir()
    mounting = f'mount -t tmpfs -o {options} tmpfs results && exec "$@"'
    process = project.start(under=[*private, "sh", "-c", mounting, "sh"])
    output = process.communicate()[0]
    assert process.returncode
    assert re.search(f"Cannot write results.*{message}", output), output
    assert "Traceback" not in output


@pytest.mark.slow
def test_a_run_killed_again_and_again_resumes_elsewhere_and_loses_nothing(tmp_path, models):
    project = Project.create(
        tmp_path / "first", models, datasets=STUDY["datasets"][:1], profile=None
    )
    kept, checked = {}, set()

    def kill_when(pattern, containing=""):
        process = project.start()
        wait_for(process, project.results, pattern, containing)
        kill(process)
        checked.update(assert_all_whole(project.results))
        assert kept.items() <= project.records().items()
        kept.update(project.records())

    kill_when("logs/tokenize/*.progress")
    kill_when("logs/finetune/*/*.progress")
    kill_when("runs/*/finetune/*.json")  # finished, but Snakemake has not yet heard of it
    # Copied without file times, like a folder that comes back from a drive.
    project = project.copy(tmp_path / "second", copy_function=shutil.copyfile)
    project.on_every_start(ANOTHER_HOST)
    kill_when("logs/render/*.progress")
    assert len(kept) == 8
    assert checked == {".json", ".jsonl", ".bin"}
    assert not (project.results / "report.pdf").exists()

    assert project.jobs() <= REPORT
    assert project.records() == kept
    assert (project.results / "report.pdf").read_bytes().startswith(b"%PDF")
    assert not list(project.results.rglob("*.partial"))


def test_a_kill_in_the_middle_of_writing_leaves_the_old_file(tmp_path):
    (tmp_path / "result").write_text("old")
    code = (
        "import os, pathlib; from transformerbench.storage.files import replacing\n"
        "with replacing(pathlib.Path('result')) as path: path.write_text('ne'); os._exit(9)"
    )
    assert subprocess.call([sys.executable, "-c", code], cwd=tmp_path) == 9
    assert (tmp_path / "result").read_text() == "old"


@pytest.mark.slow
def test_a_second_run_in_the_same_folder_is_turned_away(tmp_path, models):
    project = Project.create(tmp_path, models)
    first = project.start()
    try:
        wait_for(first, project.results, "manifest.json")
        os.killpg(first.pid, signal.SIGSTOP)
        output = project.run(fails=True)
    finally:
        kill(first)
    assert "Another run is using" in output
    assert "Traceback" not in output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "reason"),
    [(signal.SIGTERM, "stopped by SIGTERM"), (signal.SIGKILL, "crashed or was killed")],
)
def test_a_job_that_is_stopped_is_not_said_to_lack_memory(training, number, reason):
    project, process, family = training

    script = project.tool / "scripts" / "run_finetune.py"

    def stop_the_job():
        running = psutil.Process(process.pid).children(recursive=True)
        (job,) = (each for each in running if each.cmdline()[1:3] == ["-P", str(script)])
        job.send_signal(number)

    (first,) = project.results.glob("logs/finetune/*/*.progress")
    own = psutil.Process(process.pid).children()  # one of them holds torch for the whole run
    lasting = [each for each in own if "shared_imports.py" in str(each.cmdline())]
    stop_the_job()
    assert_ends(set(family) - set(lasting))
    while not set(project.results.glob("logs/finetune/*/*.progress")) - {first}:
        assert process.poll() is None
        time.sleep(0.05)
    stop_the_job()  # the study's other fold
    failed = re.findall("FAILED finetune.*", process.communicate()[0])
    assert [reason in line and "memory" not in line for line in failed] == [True, True]
