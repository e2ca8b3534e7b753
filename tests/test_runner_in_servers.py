"""A `Runner` in a container, in a forking server, and in another process's pool."""

import os
import pickle
import shutil
import subprocess
import sys

import joblib
import numpy as np
import pytest
import torch

from recipes import dense, save_recipe
from tiny import save_model
from transformerbench.api import Runner, UserError

TEXTS = ["w1 w2", "w7 w8 w9 w100"]
FORKS = """
import faulthandler, multiprocessing, sys
import numpy as np, torch
from transformerbench.api import Batcher, Runner

faulthandler.dump_traceback_later(200, exit=True)
texts = [" ".join(f"w{i + j}" for j in range(30)) for i in range(64)]

def answers(run, batcher):
    same = np.allclose(batcher.submit(texts[0]).result(), expected[0], atol=1e-4)
    batcher.close()
    assert same and np.allclose(run(texts), expected, atol=1e-4)

for engine in ("auto", "packed", "onnxruntime"):
    run = Runner(sys.argv[1], engine=engine, device="cpu")
    expected, batcher = run(texts), Batcher(lambda some: run(some))
    for _ in range(3):  # each time while the batcher is at work
        futures = [batcher.submit(text) for text in texts * 3]
        futures[0].result()
        child = multiprocessing.get_context("fork").Process(target=answers, args=(run, batcher))
        child.start(), child.join(20)
        code = child.exitcode
        child.kill()
        assert code == 0, (engine, code)
        futures[-1].result()
    answers(run, batcher)
"""
WITHOUT_HOME = """
import pwd, sys

def unknown(user):
    raise KeyError(user)

pwd.getpwuid = unknown
from transformerbench.api import Batcher, Runner

run = Runner(sys.argv[1], device="cpu")
print(run.engine)
batcher = Batcher(Runner(sys.argv[1], engine="packed", device="cpu"), batch_size=2)
futures = [batcher.submit("w1 w2 w3 " * 9) for _ in range(1000)]
futures[0].result()  # and the program ends while the batcher works
"""


def python(code, *arguments, **options):
    command = [sys.executable, "-P", "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_runner_and_its_batcher_answer_on_both_sides_of_a_fork(tmp_path):
    folder = save_model(tmp_path, hidden_size=256, intermediate_size=512)
    python(FORKS, folder, env=os.environ | {"OMP_NUM_THREADS": "2"})


@pytest.mark.slow
def test_a_program_needs_no_home_folder_and_need_not_close_its_batcher(models, here):
    unset = ("HOME", "USER", "LOGNAME", "LNAME", "USERNAME", "XDG_CACHE_HOME", "HF_HOME")
    unset += ("TORCHINDUCTOR_CACHE_DIR",)
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    said = python(WITHOUT_HOME, models["bert"], env=environment)
    assert (said.strip(), list(here.iterdir())) == (Runner(models["bert"], device="cpu").engine, [])


@pytest.mark.parametrize(
    ("cores", "torchs", "asked", "used"),
    [(1, 2, None, 1), (2, 1, 8, 2), (4, 2, None, 2), (4, 2, 1, 1)],
)
def test_no_more_threads_run_than_the_quota_allows(models, monkeypatch, cores, torchs, asked, used):
    monkeypatch.setattr(joblib, "cpu_count", lambda: cores)
    torch.set_num_threads(torchs)
    run, seen = Runner(models["bert"], engine="sorted", threads=asked, device="cpu"), []
    run._model.engine.runs.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    run(TEXTS)
    assert (seen, torch.get_num_threads()) == ([used], torchs)


def test_a_pickle_holds_the_model_and_how_it_runs(tmp_path):
    folder = save_recipe(tmp_path / "model", "cls", [dense(32, 8)])
    run = Runner(folder, task="embeddings", engine="packed", max_length=4, batch_size=3)
    stored = pickle.dumps(run)
    shutil.rmtree(folder)
    again = pickle.loads(pickle.dumps(pickle.loads(stored)))
    assert (again.engine, again.batch_size) == ("packed", 3)
    assert np.array_equal(again(TEXTS), run(TEXTS))


@pytest.mark.parametrize("change", [shutil.rmtree, lambda folder: save_model(folder, seed=1)])
def test_a_pickle_never_holds_another_model_than_the_one_that_runs(tmp_path, change):
    run = Runner(save_model(tmp_path / "model"))
    change(tmp_path / "model")
    with pytest.raises(UserError, match="have changed or gone"):
        pickle.dumps(run)
