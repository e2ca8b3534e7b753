"""Every kind of label trains alike with every engine, on single texts and on pairs."""

import copy

import numpy as np
import pytest
import torch

from tiny import DEVICES, labelled_rows
from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.sentence_folder import for_classifying
from transformerbench.engines.layouts import pad
from transformerbench.tasks.multi_label import MultiLabel
from transformerbench.tasks.regression import Regression
from transformerbench.tasks.single_label import SingleLabel
from transformerbench.training.objective import Objective
from transformerbench.training.packed import TRAINING_ENGINES
from transformerbench.training.padded import Batch
from transformerbench.training.probe import PackedPooledEngine, PooledEngine

TEXTS = [text for text, _ in labelled_rows(12)]
CASES = {
    "class": (SingleLabel("abc"), [0, 1, 2, 0, 0, 1]),
    "multi": (MultiLabel("abc"), [[0], [0, 2], [], [1], [0, 1, 2], [0]]),
    "number": (Regression(), [1200.0, 900.0, 1500.0, 1000.0, 1100.0, 2000.0]),
}


def engines_on(folder, head, outputs, rows, device):
    """A padded one and a packed one, with the same weights and no dropout."""
    if head == "new":
        model = load_classifier(folder, False, 0, device, outputs)
        kinds = (TRAINING_ENGINES[name] for name in ("padded", "packed"))
        return [kind(copy.deepcopy(model), "fp32", rows).eval() for kind in kinds]
    recipe = for_classifying(Recipe(), folder, False)
    padded, packed = (
        kind(load_encoder(folder, False, 0, device), "fp32", rows, recipe, outputs, False).eval()
        for kind in (PooledEngine, PackedPooledEngine)
    )
    packed.head.load_state_dict(padded.head.state_dict())
    return [padded, packed]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("family", "head"), [("bert", "new"), ("bert", "probe"), ("gpt2", "new")])
@pytest.mark.parametrize("paired", [False, True], ids=["texts", "pairs"])
@pytest.mark.parametrize("kind", CASES)
def test_packed_and_padded_give_the_same_loss_and_gradients(
    models, kind, paired, family, head, device
):
    task, truth = CASES[kind]
    tokenizer = Tokenizer(models[family])
    tokenizer.segments = family == "bert"
    rows = tokenizer.rows(list(zip(TEXTS[:6], TEXTS[6:], strict=True)) if paired else TEXTS[:6])
    assert (np.concatenate(rows).max() > 1000) == (paired and family == "bert")  # segment ids
    losses, gradients = [], []
    for engine in engines_on(models[family], head, task.outputs, rows, device):
        objective = Objective(task, truth, True, engine.output_layer())
        with engine.installed():
            loss = objective.training_loss(engine(Batch(rows)), torch.arange(6, device=device))
            loss.backward()
        losses.append(loss.item())
        gradients.append({n: p.grad for n, p in engine.named_parameters() if p.grad is not None})
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    largest = max(gradient.norm() for gradient in gradients[0].values())
    for name, padded in gradients[0].items():
        # A key's bias has no gradient but for rounding.
        assert (gradients[1][name] - padded).norm() <= 1e-4 * padded.norm() + 1e-7 * largest, name


@pytest.mark.parametrize("kind", CASES)
def test_the_loss_is_that_of_transformers(models, kind):
    task, truth = CASES[kind]
    model = load_classifier(models["bert"], False, 0, "cpu", task.outputs).eval()
    model.config.problem_type, targets = task.problem_type, torch.from_numpy(task.targets(truth))
    theirs = model(**pad(Tokenizer(models["bert"]).rows(TEXTS[:6]), 1), labels=targets)
    assert task.loss(theirs.logits, targets).item() / 6 == pytest.approx(theirs.loss.item())


def test_weights_raise_the_loss_of_rare_positives_as_torchs_do():
    task, truth = CASES["multi"]
    logits, targets = torch.linspace(-3, 3, 18).view(6, 3), torch.from_numpy(task.targets(truth))
    weights = torch.tensor([2 / 4, 4 / 2, 4 / 2]).sqrt()
    assert task.weights(truth) == pytest.approx(weights.tolist())
    theirs = torch.nn.BCEWithLogitsLoss(pos_weight=weights)(logits, targets)
    assert task.loss(logits, targets, weights).item() / 6 == pytest.approx(theirs.item())


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_after_training_the_model_itself_gives_the_labels_units(models, family):
    task, truth = CASES["number"]
    rows = Tokenizer(models[family]).rows(TEXTS[:6])
    engine, _ = engines_on(models[family], "new", 1, rows, "cpu")
    objective = Objective(task, truth, False, engine.output_layer())
    standardised = engine.predict(rows, 6, False)
    objective.restore_units()
    restored = engine.predict(rows, 6, False)[:, 0].numpy()
    error = np.mean((restored - truth) ** 2) / objective.scale**2
    assert error == pytest.approx(objective.mean_loss(standardised, truth), rel=1e-4)
    assert restored == pytest.approx(objective.in_units(standardised)[:, 0].numpy(), rel=1e-4)
