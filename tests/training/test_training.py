"""The training engines: the same numbers as the plain model, however they get there."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tiny import DEVICES, FAMILIES, save_model
from training_rows import LABELS, OTHERS, ROWS, without_dropout
from transformerbench.checkpoints.loading import load_classifier
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.layouts import pad
from transformerbench.errors import UnsupportedModelError
from transformerbench.training import grouped_attention
from transformerbench.training.grouped_attention import quick_dropout
from transformerbench.training.packed import (
    TRAINING_ENGINES,
    PackedTrainingEngine,
    epoch_order,
)
from transformerbench.training.padded import Batch, TrainingStep


def assert_same_gradients(model, device="cpu"):
    labels = LABELS.to(device)
    inputs = {name: t.to(device) for name, t in pad(ROWS, model.config.pad_token_id).items()}
    plain = copy.deepcopy(model)
    expected = plain(**inputs, labels=labels).loss
    expected.backward()
    engine = PackedTrainingEngine(model, "fp32", ROWS)
    with engine.installed():
        loss = torch.nn.functional.cross_entropy(engine(Batch(ROWS)), labels)
        loss.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    largest = max(p.grad.norm() for p in plain.parameters() if p.grad is not None)
    for (name, ours), theirs in zip(model.named_parameters(), plain.parameters(), strict=True):
        if theirs.grad is not None:
            # A key's bias has no gradient but for rounding.
            assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm() + 1e-7 * largest, (
                name
            )
    return engine


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("waste", [0, 300, 10**6], ids=["no padding", "groups", "one group"])
def test_packed_gives_the_plain_loss_and_gradients(models, family, device, waste, monkeypatch):
    monkeypatch.setitem(grouped_attention.CALL_SCORES, device, waste)
    model = without_dropout(load_classifier(models[family], False, 0, device, 3))
    assert assert_same_gradients(model, device)._last_layer


@pytest.mark.parametrize("family", FAMILIES)
def test_so_it_does_under_checkpointing_and_by_the_route_that_dropout_takes(models, family):
    """A probability this small drops nothing."""
    model = without_dropout(load_classifier(models[family], False, 0, "cpu", 3), 1e-9)
    model.gradient_checkpointing_enable()
    assert_same_gradients(model)


@pytest.mark.parametrize("family", OTHERS)
def test_so_it_does_with_windows_and_shared_heads(tmp_path, family):
    folder = save_model(tmp_path, family, **OTHERS[family])
    assert_same_gradients(without_dropout(load_classifier(folder, False, 0, "cpu", 3)))


def test_a_head_that_reads_every_token_is_not_packed(tmp_path):
    folder = save_model(tmp_path, "modernbert", classifier_pooling="mean", **OTHERS["modernbert"])
    with pytest.raises(UnsupportedModelError):
        PackedTrainingEngine(load_classifier(folder, False, 0, "cpu", 3), "fp32", ROWS)


@pytest.mark.parametrize("family", FAMILIES)
def test_training_only_the_used_embeddings_gives_the_same_weights(models, family):
    weights = []
    for vocabulary in (None, np.unique(np.concatenate(ROWS))):
        model = without_dropout(load_classifier(models[family], False, 0, "cpu", 2))
        engine = PackedTrainingEngine(model, "fp32", ROWS)
        with engine.installed(vocabulary):
            step = TrainingStep(engine)
            for batch in (ROWS[:4], ROWS[4:], ROWS[:4]):
                step(batch)
            updated = step.updated_parameters()
        assert (updated < model.num_parameters()) == (vocabulary is not None)
        weights.append(model.get_input_embeddings().weight)
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)


def test_quick_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = quick_dropout(torch.ones(1001, 999), 0.1)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.9], rel=1e-4)
    for lane in range(4):
        assert (dropped.flatten()[lane::4] == 0).float().mean() == pytest.approx(0.1, abs=0.002)


def test_packed_drops_out_as_much_as_the_plain_model(models):
    spreads = []
    for name in ("padded", "packed"):
        torch.manual_seed(0)
        engine = TRAINING_ENGINES[name](
            load_classifier(models["bert"], False, 0, "cpu", 3), "fp32", ROWS
        )
        with engine.installed(), torch.no_grad():
            spreads.append(engine(Batch([ROWS[1]] * 2000)).std(0).mean().item())
            assert engine.predict([ROWS[1]] * 2, 2, True).std(0).max() < 1e-6
    assert spreads[1] == pytest.approx(spreads[0], rel=0.06)


@given(st.lists(st.integers(1, 80), min_size=1, max_size=30), st.integers(0, 5000))
def test_length_groups_hold_every_row_within_their_waste(lengths, most):
    lengths.sort(reverse=True)
    for rows, longest in grouped_attention.length_groups(lengths, most):
        own, lengths = lengths[:rows], lengths[rows:]
        assert own[0] == longest
        assert sum(longest**2 - length**2 for length in own) <= most
    assert lengths == []


def test_packed_meets_the_batches_of_padded_and_sorted_groups_by_length():
    rows = [np.ones(1 + i % 40) for i in range(400)]
    padded, packed, grouped = (
        epoch_order(e, rows, 8, 0, 0) for e in ("padded", "packed", "sorted")
    )
    assert padded == packed != epoch_order("padded", rows, 8, 0, 1)
    assert sorted(grouped) == sorted(padded) == list(range(400))

    def positions(order):
        return sum(max(len(rows[i]) for i in order[b : b + 8]) for b in range(0, 400, 8))

    assert positions(grouped) < 0.7 * positions(padded)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_truncating_rows_is_what_the_tokenizer_would_do(models, family, side):
    tokenizer, texts = Tokenizer(models[family]), ["w1", "w1 w2 w3", "w1 w2 w3 w4 w5 w6 w7"]
    tokenizer.tokenizer.truncation_side = side
    truncated = tokenizer.truncate(tokenizer.rows(texts), texts, 5)
    assert [row.tolist() for row in truncated] == tokenizer.tokenizer(
        texts, truncation=True, max_length=5
    ).input_ids
