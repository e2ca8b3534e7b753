"""Runs that are killed, moved, or started twice."""

import contextlib
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil

from project import REPORT, STUDY, Project

ANOTHER_HOST = """
import os, platform, socket
socket.gethostname = platform.node = lambda: "another-host"
real = os.uname()
os.uname = lambda: os.uname_result((real[0], "another-host", *real[2:]))
"""


def wait_for(process, results, pattern, containing=""):
    while True:
        assert process.poll() is None, process.communicate()[0]
        with contextlib.suppress(FileNotFoundError):
            if any(containing in path.read_text() for path in results.glob(pattern)):
                return
        time.sleep(0.005)


def kill(process):
    """As a power cut would: nothing gets to clean up."""
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGKILL)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.communicate()


def assert_all_whole(results):
    readers = {".json": json.loads, ".gz": gzip.decompress}
    for path in results.rglob("[!.]*"):
        if path.suffix == ".npz":
            assert len(np.load(path)["ids"])
        elif path.suffix in readers:
            assert readers[path.suffix](path.read_bytes())


def test_a_run_killed_again_and_again_resumes_elsewhere_and_loses_nothing(tmp_path, models):
    project = Project.create(
        tmp_path / "first", models, datasets=STUDY["datasets"][:1], profile=None
    )
    kept = {}

    def kill_when(pattern, containing=""):
        process = project.start()
        wait_for(process, project.results, pattern, containing)
        kill(process)
        assert_all_whole(project.results)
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
    assert not (project.results / "report.pdf").exists()

    assert project.jobs() <= REPORT
    assert project.records() == kept
    assert (project.results / "report.pdf").read_bytes().startswith(b"%PDF")
    assert not list(project.results.rglob("*.partial"))


def test_a_kill_in_the_middle_of_writing_leaves_the_old_file(tmp_path):
    (tmp_path / "result").write_text("old")
    code = (
        "import os, pathlib; from transformerbench.pipeline.files import replacing\n"
        "with replacing(pathlib.Path('result')) as path: path.write_text('ne'); os._exit(9)"
    )
    assert subprocess.call([sys.executable, "-c", code], cwd=tmp_path) == 9
    assert (tmp_path / "result").read_text() == "old"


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
