"""One copy of the weights: a converted checkpoint's pages are given back, and nothing is lost."""

import gc
import sys

import psutil
import pytest
import torch

from tiny import save_model
from transformerbench.api import Runner
from transformerbench.models import matmul
from transformerbench.models.loading import load_encoder
from transformerbench.models.mapped import MappedPages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives pages back")


@pytest.fixture
def folder(tmp_path):
    return save_model(tmp_path, hidden_size=256, intermediate_size=2048, num_hidden_layers=6)


def resident_share(folder):
    file = folder / "model.safetensors"
    maps = [each for each in psutil.Process().memory_maps() if each.path == str(file)]
    return sum(each.rss for each in maps) / file.stat().st_size


@pytest.mark.parametrize(
    ("engine", "dtype", "resident"),
    [("sorted", "fp32", True), ("packed", "fp32", False), ("packed", "int8", False)],
)
def test_converted_weights_leave_no_second_copy(folder, monkeypatch, engine, dtype, resident):
    monkeypatch.setattr(matmul, "onednn_is_quicker", lambda _: True)
    run = Runner(folder, engine=engine, dtype=dtype, device="cpu")
    run(["w1 w2"])
    assert (resident_share(folder) > 0.9) if resident else (resident_share(folder) < 0.5)


@pytest.mark.parametrize("changed", [False, True])
def test_releasing_loses_no_weight_even_one_that_was_changed_in_place(folder, changed):
    model = load_encoder(folder, False, 0, "cpu").requires_grad_(False)
    if changed:  # as when an adapter is merged
        model.encoder.layer[2].output.dense.weight += 1
    before = [weight.clone() for weight in model.parameters()]
    MappedPages(model, alone=True).release()
    assert (resident_share(folder) < 0.1) != changed
    assert all(map(torch.equal, before, model.parameters()))


def test_a_file_stays_mapped_for_as_long_as_its_pages_can_be_released(folder):
    """Or releasing would wipe the memory that came to lie in its place."""

    def is_mapped():
        return any(each.path.startswith(str(folder)) for each in psutil.Process().memory_maps())

    model = load_encoder(folder, False, 0, "cpu")
    mapped = MappedPages(model, alone=True)
    model.bfloat16()
    gc.collect()
    assert is_mapped()
    del mapped
    assert not is_mapped()
