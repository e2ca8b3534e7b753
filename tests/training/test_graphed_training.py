"""Training from CUDA graphs: the plain model's gradients, with dropout that keeps changing."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from jobs import TRAINING, hits, job, train_here
from tiny import DEVICES, FAMILIES, labelled_rows, save_model
from training_rows import LABELS, OTHERS, ROWS, without_dropout
from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.checkpoints.recipe import POOLING_SWITCHES, Recipe
from transformerbench.classify.methods.fine_tuned import trainer
from transformerbench.data.tokens import SEGMENT_SHIFT
from transformerbench.training import graphed
from transformerbench.training.graphed import GraphedTrainingEngine, with_graphs
from transformerbench.training.packed import PackedTrainingEngine
from transformerbench.training.padded import Batch, TrainingEngine
from transformerbench.training.probe import PackedPooledEngine, PooledEngine

pytestmark = pytest.mark.usefixtures("fake_graphs")
# The first three share a graph. The others have more tokens and rows, or fewer rows.
BATCHES = [
    ROWS,
    [row[:4] for row in ROWS],
    ROWS[::-1],
    [np.resize(ROWS[1], 32)] * 8 + ROWS[:1],
    ROWS[:3],
]


@pytest.fixture(autouse=True)
def no_silent_fallback():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training goes on")
        yield


def backward(engine, rows):
    logits = engine(Batch(rows))
    loss = cross_entropy(logits, LABELS.repeat(2)[: len(rows)].to(logits.device))
    loss.backward()
    return loss.item()


def assert_same_training(plain, packed, batches=BATCHES, most=1e-4):
    """Two batches add up in each step, and then the weights change."""
    ours = GraphedTrainingEngine(packed)
    optimizers = [torch.optim.SGD(engine.parameters(), 0.01) for engine in (plain, ours)]
    with packed.installed():
        for pair in zip(batches, [*batches[1:], batches[0]], strict=True):
            for rows in pair:
                assert backward(ours, rows) == pytest.approx(backward(plain, rows), rel=most)
            weights = list(zip(packed.parameters(), plain.parameters(), strict=True))
            largest = max(theirs.grad.norm() for _, theirs in weights if theirs.grad is not None)
            for own, theirs in weights:
                assert (own.grad is None) == (theirs.grad is None)
                if own.grad is not None:
                    allowed = most * (theirs.grad.norm() + 1e-2 * largest)
                    assert (own.grad - theirs.grad).norm() <= allowed
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
    return ours


def both_engines(folder, device="cpu", dtype="fp32"):
    model = without_dropout(load_classifier(folder, False, 0, device, 3))
    plain = TrainingEngine(copy.deepcopy(model), dtype, ROWS)
    return plain, PackedTrainingEngine(model, dtype, ROWS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", [*FAMILIES, *OTHERS])
def test_the_gradients_are_the_plain_ones_whatever_came_before(tmp_path, family, device):
    folder = save_model(tmp_path, family, **OTHERS.get(family, {}))
    ours = assert_same_training(*both_engines(folder, device))
    assert sorted((shape.tokens, *shape.runs) for shape in ours.steps) == [
        (256, (3, 128)),
        (256, (8, 128)),
        (512, (9, 128)),
    ]


def test_a_longer_row_or_a_pair_gets_a_graph_of_its_own(tmp_path):
    folder, long = save_model(tmp_path, max_position_embeddings=160), np.tile(ROWS[1], 5)
    pair = ROWS[1].copy()
    pair[9:] |= 1 << SEGMENT_SHIFT
    batches = [ROWS[:2], [ROWS[0], long], [ROWS[0], pair], [long[:128]]]
    assert len(assert_same_training(*both_engines(folder), batches).steps) == 4


@pytest.mark.parametrize("device", DEVICES)
def test_mixed_precision_follows_the_weights_under_the_trainers_autocast(models, device):
    """Autocast's cache would keep the first step's weights in a graph."""
    dtype = "bf16" if device == "cpu" else "fp16"
    _, packed = both_engines(models["bert"], device, dtype)
    ours = GraphedTrainingEngine(packed)
    with packed.installed():
        for _ in range(2):
            with torch.autocast(device):
                with torch.no_grad():
                    expected = packed(Batch(ROWS))
                torch.testing.assert_close(ours(Batch(ROWS)), expected, rtol=0.02, atol=0.02)
            packed.output_layer().weight.data.mul_(-3)


@pytest.mark.parametrize("device", DEVICES)
def test_each_pooling_under_a_probe_head_gets_its_plain_gradients(models, device):
    model = without_dropout(load_encoder(models["roberta"], False, 0, device)).train()
    recipe = Recipe(pooling=tuple(POOLING_SWITCHES.values()))
    plain = PooledEngine(copy.deepcopy(model), "fp32", ROWS, recipe, 3, False)
    packed = PackedPooledEngine(model, "fp32", ROWS, recipe, 3, False)
    packed.load_state_dict(plain.state_dict())
    assert_same_training(plain, packed, BATCHES[:3], most=1e-3)


def test_a_probe_head_stays_in_fp32_under_the_trainers_autocast(models):
    model = load_encoder(models["bert"], False, 0, "cpu")
    with torch.autocast("cpu"):
        engine = PooledEngine(model, "bf16", ROWS, Recipe(), 3, False)
        assert engine(Batch(ROWS)).dtype == torch.float32


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_differs_between_steps_and_not_with_when_a_graph_was_captured(models, device):
    engine = PackedTrainingEngine(
        load_classifier(models["bert"], False, 0, device, 3), "fp32", ROWS
    )
    ours, runs = GraphedTrainingEngine(engine), []
    with engine.installed():
        for _ in range(2):  # only the first captures
            torch.manual_seed(0)
            runs.append([backward(ours, ROWS) for _ in range(3)])
        assert ours.predict([ROWS[1]] * 2, 1, True).std(0).max() < 1e-6
    assert (len(set(runs[0])), len(ours.steps)) == (3, 1)
    assert runs[1] == pytest.approx(runs[0], rel=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_that_reads_a_value_back_trains_without_graphs(models, device):
    plain, packed = both_engines(models["bert"], device)
    packed.output_layer().register_forward_hook(
        lambda _, __, output: output + 0 * output[0, 0].item()
    )
    with pytest.warns(UserWarning, match="without CUDA graphs.*synchronizing"):
        assert not assert_same_training(plain, packed).steps
    assert torch.rand(1, device=device) < 1  # a failed capture can leave the generator unusable


def test_running_out_of_memory_within_a_step_loses_none_of_its_gradients(models, fake_graphs):
    plain, packed = both_engines(models["bert"])

    def fill_the_memory(*_):
        if len(fake_graphs.made) == 2:
            fake_graphs.error = torch.OutOfMemoryError("CUDA out of memory")

    packed.register_forward_pre_hook(fill_the_memory)
    with pytest.warns(UserWarning, match="without CUDA graphs: CUDA out of memory"):
        assert not assert_same_training(plain, packed, BATCHES[2:]).steps


def test_graphs_need_small_packed_batches_fixed_layers_and_spare_memory(models, monkeypatch):
    plain, packed = both_engines(models["bert"])
    rows, most = [ROWS[6]], graphed.MOST_TOKENS // 8
    assert with_graphs(packed, rows, most).engine is packed
    assert (with_graphs(packed, rows, most + 1), with_graphs(plain, rows, 1)) == (packed, plain)
    assert with_graphs(packed, rows, 1, checkpointing=True) is packed
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "max_memory_allocated", lambda: 2**33)  # half of all
        assert with_graphs(packed, rows, 1) is packed
    packed.model.config.layerdrop = 0.1
    assert with_graphs(packed, rows, 1) is packed


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "changes", [{"accumulation_steps": 2}, {"head": "probe", "lora_rank": 4}], ids=["new", "probe"]
)
def test_a_fold_learns_and_resumes_to_the_same_losses(here, models, monkeypatch, changes, device):
    dtype = "fp32" if device == "cpu" else "fp16"
    settings = TRAINING | {"engine": "packed", "dtype": dtype, "batch_size": 8, "epochs": 3}
    spec, replays = job(models["bert"], labelled_rows(200), settings, device), []
    replay = graphed._Replay.apply
    monkeypatch.setattr(graphed._Replay, "apply", lambda *a: replays.append(1) or replay(*a))
    whole = train_here(spec, **changes)
    assert (len(replays), hits(whole) >= 90) == (3 * 13, True)

    def dying(self, args, state, *_, **__):
        if state.global_step == 9:
            raise KeyboardInterrupt
        self.start()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(trainer.MetricsCallback, "on_step_begin", dying)
        train_here(spec, **changes)
    resumed = train_here(spec, **changes)
    assert resumed.course.resumes == 1
    most = 0 if device == "cpu" else 0.02  # a GPU adds in any order
    assert resumed.course.step_losses == pytest.approx(whole.course.step_losses, rel=0, abs=most)
