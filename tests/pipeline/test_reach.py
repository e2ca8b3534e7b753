"""A job's key covers every module that it reaches, so training and inference must stay apart."""

import subprocess
import sys
from pathlib import Path

import pytest

from transformerbench.engines.generation_traits import GENERATOR_TRAITS
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.jobs.keys import reachable
from transformerbench.storage.files import PACKAGE
from transformerbench.training.traits import TRAINING_TRAITS

SCRIPTS = Path(__file__).parents[2] / "scripts"
# Any other module of engines/, such as a new inference engine, is out of training's reach.
SHARED = {"__init__", "agreement", "forward", "garbage", "graphs", "layouts", "private_ops"}


def modules_of(step):
    files = reachable(SCRIPTS / f"run_{step}.py")
    return {path.relative_to(PACKAGE) for path in files if path.is_relative_to(PACKAGE)}


def names_in(folder, modules):
    return {path.stem for path in modules if path.is_relative_to(folder)}


@pytest.mark.parametrize("step", ["finetune", "choose", "save"])
def test_training_reaches_no_inference_engine(step):
    modules = modules_of(step)
    assert names_in("engines", modules) == SHARED
    assert {"packed", "grouped_attention", "padded"} <= names_in("training", modules)
    assert not names_in("kernels", modules)


@pytest.mark.parametrize("step", ["finetune", "choose", "save"])
def test_training_reaches_no_reader_of_tables(step):
    modules = modules_of(step)
    assert "tokens" in names_in("data", modules)
    assert not names_in("data", modules) & {"table", "preparing", "records"}
    assert not names_in("data/formats", modules)


@pytest.mark.parametrize("step", ["inference", "generation"])
def test_inference_reaches_no_training_engine(step):
    modules = modules_of(step)
    assert "matmul" in names_in("engines", modules)
    assert not names_in("training", modules)


@pytest.mark.parametrize(
    ("step", "declared"),
    [("inference", ENGINE_TRAITS), ("generation", GENERATOR_TRAITS), ("finetune", TRAINING_TRAITS)],
)
def test_an_engine_is_in_the_key_of_the_job_that_runs_it(step, declared):
    for traits in declared.values():
        assert Path(*traits.code.split(".")[1:-1]).with_suffix(".py") in modules_of(step)


def test_planning_imports_no_library_that_is_slow_to_load():
    code = (
        "import sys, transformerbench.pipeline.run, transformerbench.experiments.registry\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    slow = {"matplotlib", "pandas", "scipy.sparse", "scipy.special", "sklearn"}
    assert (slow | {"numpy"}) & set(loaded) == {"numpy"}
