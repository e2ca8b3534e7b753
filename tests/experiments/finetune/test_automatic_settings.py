"""The settings of a study that names no learning rate, and the head that starts from the probe."""

import numpy as np
import pytest
import torch

from jobs import TRAINING, job, train_here
from tiny import DEVICES, labelled_rows, save_model
from transformerbench.checkpoints.loading import load_encoder
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.checkpoints.source import ModelPin
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.evaluation import Speed
from transformerbench.classify.finalists import Screened, ScreenedModel
from transformerbench.classify.methods.fine_tuned import trainer
from transformerbench.classify.methods.fine_tuned.hyperparameters import epochs, learning_rate
from transformerbench.classify.sentence_folder import for_classifying
from transformerbench.data.tokens import NOT_POOLED
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.finetune.config import FinetuneSection
from transformerbench.training.padded import Batch
from transformerbench.training.probe import PackedPooledEngine, PooledEngine


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (None, None, 0.1, "new")),
        ({"from_screen": 1}, (None, None, 0.1, "probe")),
        ({"learning_rates": 5e-5}, (5e-5, 2, 0, "new")),
        ({"epochs": 1}, (5e-5, 1, 0, "new")),
        ({"epochs": 1, "warmup": "20%", "head": "probe"}, (5e-5, 1, 0.2, "probe")),
    ],
)
def test_a_study_that_names_its_settings_trains_as_it_says(given, expected):
    first = FinetuneSection(**given).planned_folds()[0]
    assert (
        tuple(getattr(first, key) for key in ("learning_rate", "epochs", "warmup", "head"))
        == expected
    )


def test_small_models_get_higher_rates_and_small_files_more_epochs():
    sizes = [ModelSize(384, 6, 0), ModelSize(768, 12, 0), ModelSize(1024, 24, 0)]
    assert list(map(learning_rate, sizes)) == [1.1e-4, 4e-5, 2.1e-5]
    settings = FinetuneSection().planned_folds()[0]
    assert [epochs(settings, rows) for rows in (200, 2000, 20_000)] == [10, 6, 3]


def test_a_time_limit_is_shared_by_the_folds_and_passes_over_slow_models():
    section = FinetuneSection(from_screen=1, minutes=6, folds=3)
    assert section.most_seconds == 120  # three folds of two thirds, and once all rows
    assert FinetuneSection(from_screen=1, minutes=6, folds=3, holdout=True).most_seconds == 540
    pin = ModelPin(repository="x", folder=None, revision="r", random_weights=False)
    models = [
        ScreenedModel(
            name=str(rate),
            pin=pin,
            speed=Speed(rows_per_s=rate, latency_ms=1, peak_mib=1, engine="packed"),
        )
        for rate in (60, 200, 600)
    ]
    screened = Screened(rows=1000, models=models)
    limits = (None, 50, 20, 1)  # their epochs take 75, 23 and 8 seconds
    assert [screened.finalist(1, limit).name for limit in limits] == ["60", "200", "600", "600"]


def test_the_rate_rises_during_the_warm_up(here, models, monkeypatch):
    rates = []

    def note(*_, optimizer, **__):
        rates.append(optimizer.param_groups[0]["lr"] / TRAINING["learning_rate"])

    monkeypatch.setattr(trainer.MetricsCallback, "on_pre_optimizer_step", note)
    train_here(job(models["bert"], labelled_rows(32), TRAINING), warmup=0.34)
    assert rates == pytest.approx([0, 0.5, 1, 0.75, 0.5, 0.25])


def test_class_weights_make_the_loss_the_mean_over_the_classes(here, models, monkeypatch):
    rows = [(text, "ab"[i % 4 == 0]) for i, (text, _) in enumerate(labelled_rows(32))]
    seen, real = [], trainer.MetricsCallback.loss

    def loss(self, objective, logits, rows, **more):
        labels = objective._targets[rows]
        each = torch.nn.functional.cross_entropy(logits.detach(), labels, reduction="none")
        seen.append(float(each[labels == 0].mean() + each[labels == 1].mean()) / 2)
        return real(self, objective, logits, rows, **more)

    monkeypatch.setattr(trainer.MetricsCallback, "loss", loss)
    fold = train_here(job(models["bert"], rows, TRAINING), class_weights=True, epochs=2)
    assert fold.course.step_losses == pytest.approx(seen)


@pytest.mark.parametrize("engine", ["padded", "packed"])
def test_a_probe_head_is_right_before_any_training(here, models, engine):
    rows = [(" ".join([text[:2]] * 3 + [text]), label) for text, label in labelled_rows(200)]
    spec = job(models["bert"], rows, TRAINING | {"learning_rate": 1e-9, "epochs": 1})
    new, probe = (train_here(spec, engine=engine, head=head) for head in ("new", "probe"))
    assert np.equal(new.truth, new.predicted).mean() < 0.8
    assert np.equal(probe.truth, probe.predicted).mean() > 0.95


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_packed_and_padded_give_the_same_loss_and_gradients(models, family, device):
    folder = models[family]
    recipe = for_classifying(Recipe(pooling=("mean", "max")), folder, False)
    rows = Tokenizer(folder).rows([text for text, _ in labelled_rows(12)])
    found = []
    for kind in (PooledEngine, PackedPooledEngine):
        engine = kind(load_encoder(folder, False, 0, device), "fp32", rows, recipe, 3, False).eval()
        with engine.installed():
            loss = torch.nn.functional.cross_entropy(
                engine(Batch(rows)), torch.arange(12, device=device) % 3
            )
            loss.backward()
        gradients = [p.grad.flatten() for p in engine.parameters() if p.grad is not None]
        found.append(torch.cat([loss.detach()[None], *gradients]).cpu())
    assert torch.allclose(*found, atol=1e-5)
    assert found[0][1:].abs().max() > 1e-3


@pytest.mark.parametrize("kind", [PooledEngine, PackedPooledEngine])
def test_a_long_prompt_that_is_not_pooled_does_not_prevent_batches(models, kind):
    folder = models["bert"]
    recipe = for_classifying(Recipe(pooling=("max",)), folder, False)
    rows = [row.copy() for row in Tokenizer(folder).rows(["w7 " * 20 + "w1 w2"])]
    rows[0][:21] |= NOT_POOLED
    engine = kind(load_encoder(folder, False, 0, "cpu"), "fp32", rows, recipe, 2, False)
    assert engine.padding_side == "right"


def test_an_encoder_that_cannot_be_packed_is_refused(tmp_path):
    folder = save_model(tmp_path, "mpnet")
    rows, recipe = (
        Tokenizer(folder).rows(["w1 w2 w3 w4 w5"]),
        for_classifying(Recipe(), folder, False),
    )
    with pytest.raises(UnsupportedModelError):
        PackedPooledEngine(load_encoder(folder, False, 0, "cpu"), "fp32", rows, recipe, 2, False)
