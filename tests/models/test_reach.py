"""A job's key covers every module that it reaches, so training and inference must stay apart."""

from pathlib import Path

import pytest

from transformerbench.pipeline.files import PACKAGE
from transformerbench.pipeline.keys import reachable

SCRIPTS = Path(__file__).parents[2] / "scripts"
# Any other module of models/, such as a new inference engine, is out of training's reach.
SHARED = {
    "__init__",
    "adapters",
    "recipe",
    "agreement",
    "batching",
    "config",
    "garbage",
    "graphs",
    "loading",
    "memory",
    "pooling",
    "private_ops",
    "sizes",
    "source",
    "tokenizing",
}


def modules_of(step):
    files = reachable(SCRIPTS / f"run_{step}.py")
    return {path.relative_to(PACKAGE) for path in files if path.is_relative_to(PACKAGE)}


def names_in(folder, modules):
    return {path.stem for path in modules if path.is_relative_to(folder)}


@pytest.mark.parametrize("step", ["finetune", "choose", "save"])
def test_training_reaches_no_inference_engine(step):
    modules = modules_of(step)
    assert {path.stem for path in modules if path.parent == Path("models")} == SHARED
    assert {"engines", "layout", "padded"} <= names_in("models/training", modules)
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
    assert "matmul" in names_in("models", modules)
    assert not names_in("models/training", modules)
    assert "parallel" not in names_in("models", modules)
