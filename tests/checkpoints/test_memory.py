"""A loaded model has its weights in memory of its own, whatever happens to its files."""

import shutil
import sys

import numpy as np
import psutil
import pytest
import torch
from transformers import AutoModel

from recipes import dense, save_recipe
from tiny import save_model
from transformerbench.api import Runner
from transformerbench.checkpoints import memory

TEXTS = ["w1 w2", "w7 w8 w9 w100"]


def mapped_files(folder):
    maps = psutil.Process().memory_maps() if sys.platform == "linux" else []
    return [each.path for each in maps if each.path.startswith(str(folder))]


@pytest.mark.parametrize(
    ("engine", "dtype"),
    [
        ("auto", "fp32"),
        ("auto", "int8"),
        ("packed", "fp32"),
        ("packed", "int8"),
        ("sorted", "bf16"),
    ],
)
def test_another_model_copied_over_the_folder_changes_no_answer(tmp_path, engine, dtype):
    live, other = (save_model(tmp_path / str(seed), seed=seed) for seed in (0, 1))
    run = Runner(live, engine=engine, dtype=dtype, device="cpu")
    before = run(TEXTS)
    shutil.copytree(other, live, dirs_exist_ok=True)
    assert np.array_equal(run(TEXTS), before)
    assert not mapped_files(live)


def test_a_recipe_and_an_old_weights_file_can_be_deleted_too(tmp_path):
    folder = save_recipe(tmp_path / "model", after=[dense(32, 8)])
    torch.save(AutoModel.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    run = Runner(folder, task="embeddings", engine="sorted", device="cpu")
    before = run(TEXTS)
    assert not mapped_files(folder / "pytorch_model.bin") + mapped_files(folder / "2_Dense")
    shutil.rmtree(folder)
    assert np.array_equal(run(TEXTS), before)


@pytest.mark.parametrize("changed", [False, True])
def test_copying_loses_no_weight_even_one_that_was_changed_in_place(tmp_path, monkeypatch, changed):
    monkeypatch.setattr(memory, "COPIED_VALUES", 1000)
    model = AutoModel.from_pretrained(save_model(tmp_path)).requires_grad_(False)
    if changed:  # as when an adapter is merged
        model.encoder.layer[1].output.dense.weight += 1
    model.pooler.dense.weight.t_()
    before = [weight.clone() for weight in model.parameters()]
    memory.detach_from_files(model)
    assert all(map(torch.equal, before, model.parameters()))
    assert not mapped_files(tmp_path)
