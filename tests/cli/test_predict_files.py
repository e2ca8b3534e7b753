"""`predict` replaces only what it may, and leaves nothing behind when it is stopped."""

import fcntl
import gzip
import os
import signal
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from labelling import predicted, save_classifier
from tiny import save_table
from transformerbench.cli import predict as predicting
from transformerbench.cli.main import main
from transformerbench.cli.outputs.scratch import FOLDER_PREFIX, temporary_folder

# It stops where the function that it is told of would be called, and says so.
PAUSED = """
import pkgutil, signal, sys, time
from transformerbench.cli.main import main
for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
    signal.signal(number, signal.SIG_DFL)
owner, _, name = sys.argv[1].rpartition(".")
setattr(pkgutil.resolve_name(owner), name, lambda *_: (print(flush=True), time.sleep(60)))
main(sys.argv[2:])
"""


@pytest.fixture(autouse=True)
def table(here):
    save_classifier(here / "model", text=["text"])
    return save_table(here / "in.csv", [("w1", "yes"), ("w0", "no")])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("nodir/../in.csv", "the input itself"),
        ("~/in.csv", "the input itself"),
        ("link.csv", "the input itself"),
        ("hard.csv", "the input itself"),
        ("model/scores.csv", "in the model's folder"),
        ("settings.csv", "in the model's folder"),
        ("locked.csv", "read-only"),
        ("pipe.csv", "not a regular file"),
        ("folder.csv", "a folder"),
        ("loop.csv", "symbolic links"),
        ("in.csv/out.csv", "Not a directory"),
    ],
)
def test_an_output_that_would_do_harm_is_refused_before_any_work(
    here, table, monkeypatch, out, message
):
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.delattr(predicting, "open_table")
    for link, target in {"link": table, "settings": "model/classifier.json"}.items():
        (here / f"{link}.csv").symlink_to(target)
    (here / "loop.csv").symlink_to("loop.csv")
    (here / "hard.csv").hardlink_to(table)
    (here / "model/scores.csv").touch()
    (here / "locked.csv").touch(0o444)
    (here / "folder.csv").mkdir()
    os.mkfifo("pipe.csv")
    before = set(here.rglob("*"))
    with pytest.raises(SystemExit, match=message):
        predicted(table, out=out)
    assert set(here.rglob("*")) == before


def test_a_private_output_stays_private_and_a_link_stays_a_link(here, table):
    (private := here / "private.csv").touch(0o600)
    (here / "out.csv").symlink_to(private)
    assert len(predicted(table)) == 2
    assert (here / "out.csv").is_symlink()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_an_output_may_be_in_a_new_folder_at_home(here, table, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    predicted(table, out="~/new/out.jsonl")
    assert (here / "new/out.jsonl").is_file()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "paused_at", "status"),
    [
        (signal.SIGINT, "transformerbench.api.Runner.assess", 130),
        (signal.SIGTERM, "transformerbench.api.Runner.assess", 143),
        (signal.SIGHUP, "os.fsync", 129),
        (signal.SIGKILL, "transformerbench.api.Runner.assess", -9),
        (signal.SIGKILL, "os.fsync", -9),
    ],
)
def test_a_stopped_command_leaves_nothing_behind(here, table, number, paused_at, status):
    (here / "in.csv.gz").write_bytes(gzip.compress(table.read_bytes()))
    (here / "out.xlsx").write_text("Earlier.")
    (here / "temporary").mkdir()
    before = set(here.rglob("*"))
    with subprocess.Popen(
        [sys.executable, "-c", PAUSED, paused_at, "predict", "model", "in.csv.gz", "-oout.xlsx"],
        env=os.environ | {"TMPDIR": str(here / "temporary")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as running:
        running.stdout.readline()
        os.killpg(running.pid, number)
        _, said = running.communicate()
    assert (running.returncode, said) == (status, "Interrupted.\n" * (number == signal.SIGINT))
    assert (set(here.rglob("*")), (here / "out.xlsx").read_text()) == (before, "Earlier.")


def test_the_next_run_removes_what_is_left_but_not_another_run_s_files(here, table):
    dead, busy, starting, old = (here / f".out.csv.{digit * 32}.partial" for digit in "0123")
    for path, content in {dead: "half", busy: "half", starting: "", old: ""}.items():
        path.write_text(content)
    os.utime(old, (time.time() - 3600,) * 2)
    with busy.open() as held, temporary_folder() as in_use:
        fcntl.flock(held, fcntl.LOCK_SH)
        abandoned = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
        for folder in (in_use, abandoned):
            (folder / "rows").touch()
        predicted(table)
        assert (in_use.exists(), abandoned.exists()) == (True, False)
    assert set(here.glob(".*")) == {busy, starting}


@pytest.mark.parametrize(
    ("arguments", "function"),
    [
        (["inspect", "in.csv"], "inspect.inspect_file"),
        (["init"], "init.init"),
        (["compare", "a", "b"], "compare.compare"),
    ],
)
def test_ctrl_c_gives_one_line_in_other_commands_too(monkeypatch, capsys, arguments, function):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"transformerbench.cli.{function}", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(arguments)
    assert capsys.readouterr().err == "Interrupted.\n"


def test_ctrl_c_gives_one_line_in_a_module_that_run_hands_over_to(here):
    (here / "stopped.py").write_text("raise KeyboardInterrupt")
    command = [sys.executable, "-m", "transformerbench.cli.interruptible", "stopped"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "Interrupted.\n")
