"""What makes `packed` train quickly on a CPU changes no gradient and no weight."""

import copy
import json

import numpy as np
import pytest
import torch

from tiny import save_model
from transformerbench.checkpoints.loading import load_classifier
from transformerbench.training import linear
from transformerbench.training.clipping import clip_in_next_step
from transformerbench.training.packed import PackedTrainingEngine
from transformerbench.training.padded import backward_pass

ROWS = [np.random.default_rng(n).integers(4, 60, n).astype(np.int32) for n in (30, 17, 9, 4)]


@pytest.mark.parametrize("size", [1e-3, 50], ids=["small gradients", "large gradients"])
def test_clipping_in_the_step_gives_the_weights_of_torchs_clipping(size):
    torch.manual_seed(0)
    ours = torch.nn.Linear(7, 5)
    theirs = copy.deepcopy(ours)
    optimizers = [torch.optim.AdamW(m.parameters(), 0.1, fused=True) for m in (ours, theirs)]
    for step in range(1, 4):  # Adam would hide a factor that is the same in every step
        for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            own.grad = torch.randn_like(own) * size * step**2
            other.grad = own.grad.clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        assert clip_in_next_step(optimizers[0], 1) == pytest.approx(norm.item(), rel=1e-6)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("checkpointing", [False, True])
def test_onednn_gives_the_same_gradients(tmp_path, monkeypatch, checkpointing):
    folder = save_model(tmp_path, hidden_size=128, intermediate_size=192)
    gradients, calls, onednn = [], [], linear.by_onednn
    monkeypatch.setattr(linear, "by_onednn", lambda *given: calls.append(1) or onednn(*given))
    for matmul in (linear.by_default, linear.by_onednn):
        monkeypatch.setattr(linear, "fastest_matmuls", lambda matmul=matmul: [matmul] * 3)
        model = load_classifier(folder, False, 0, "cpu", 2)
        if checkpointing:
            model.gradient_checkpointing_enable()
        engine = PackedTrainingEngine(model, "fp32", ROWS)
        calls.clear()
        with engine.installed():
            backward_pass(engine, ROWS)
        gradients.append([weight.grad for weight in model.parameters()])
        assert not any("forward" in vars(module) for module in model.modules())
    # Six layers see every token in the first block, and two in the last.
    assert len(calls) == (6 + 2) * (4 if checkpointing else 3)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_the_choice_of_libraries_is_made_once_for_a_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(linear, "user_cache", lambda: tmp_path)
    choose = linear.fastest_matmuls.__wrapped__
    for wins in ({0, 2}, {1}):
        monkeypatch.setattr(linear, "_onednn_is_faster", wins.__contains__)
        assert choose() == [linear.by_onednn, linear.by_default, linear.by_onednn]
    assert [json.loads(path.read_text()) for path in tmp_path.iterdir()] == [[True, False, True]]


@pytest.mark.parametrize(
    ("seconds", "offset", "chosen"), [(0.8, 0, True), (0.95, 0, False), (0.5, 1, False)]
)
def test_onednn_needs_a_clear_lead_and_the_right_result(monkeypatch, seconds, offset, chosen):
    clock, default = [0.0], linear.by_default

    def taking(seconds, offset):
        def matmul(*given):
            clock[0] += seconds
            return default(*given) + offset

        return matmul

    monkeypatch.setattr(linear, "BENCHMARK_SHAPES", [(8, 8)] * 3)
    monkeypatch.setattr(linear.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(linear, "by_default", taking(1, 0))
    monkeypatch.setattr(linear, "by_onednn", taking(seconds, offset))
    assert [linear._onednn_is_faster(step) for step in range(3)] == [chosen] * 3
