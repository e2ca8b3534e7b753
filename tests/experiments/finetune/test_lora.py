"""LoRA as an axis of fine-tuning."""

import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load_file

from jobs import TRAINING, hits, job, train_here
from tiny import DEVICES, FAMILIES, labelled_rows
from transformerbench.api import Runner
from transformerbench.checkpoints.loading import load_classifier
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.methods.fine_tuned.hyperparameters import choose_hyperparameters
from transformerbench.classify.saved import SavedClassifier
from transformerbench.experiments.finetune.config import FinetuneSection
from transformerbench.storage.files import MODEL
from transformerbench.training.lora import add_lora
from transformerbench.training.packed import PackedTrainingEngine
from transformerbench.training.padded import Batch, TrainingEngine

ROWS = labelled_rows(120)
LORA = TRAINING | {"engine": "packed", "lora_rank": 4, "learning_rate": 5e-3}
KEPT = {"holdout": True, "most_seconds": 1e6}  # such a fold saves its model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("head", ["new", "probe"])
def test_the_saved_model_is_merged_and_differs_only_where_lora_was(here, models, device, head):
    spec = job(models["bert"], ROWS, LORA | KEPT | {"head": head}, device)
    spec.record.parent.mkdir()
    fold, folder = train_here(spec), spec.record.with_suffix(MODEL)
    assert hits(fold) >= 0.8 * len(fold.truth)
    # Two matrices of 4 by 32 for the query and the value of two layers, and the head.
    assert fold.trained_parameters == 8 * 4 * 32 + 66 + (32 * 32 + 32) * (head == "new")
    before = load_file(models["bert"] / "model.safetensors")
    after = {k.removeprefix("bert."): v for k, v in load_file(folder / "model.safetensors").items()}
    assert {name for name in after.keys() - before.keys() if "classifier" not in name} == set()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert {name for name in changed if "pooler" not in name} == {
        f"encoder.layer.{layer}.attention.self.{part}.weight"
        for layer in (0, 1)
        for part in ("query", "value")
    }
    assert not list(folder.glob("adapter*"))
    SavedClassifier(method="fine-tuned", labels=["no", "yes"]).write(folder)
    run = Runner(folder, engine="padded")
    logits = torch.from_numpy(run([ROWS[position][0] for position in fold.held_out]))
    assert logits.softmax(1).amax(1).tolist() == pytest.approx(fold.confidence, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_gives_the_gradients_that_padded_does(models, family):
    model = load_classifier(models[family], False, 0, "cpu", 2)
    add_lora(model, 4, ["all-linear"])
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in trained.items():
        if "lora_B" in name:  # it starts at zero, which would hide the gradient of A
            torch.nn.init.normal_(weight, std=0.02)
    rows = Tokenizer(models[family]).rows([text for text, _ in ROWS[:7]])
    gradients = []
    for kind in (TrainingEngine, PackedTrainingEngine):
        engine = kind(model, "fp32", rows).eval()
        with engine.installed():
            loss = engine(Batch(rows)).square().sum()
            gradients.append(torch.autograd.grad(loss, list(trained.values())))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_a_module_that_the_model_lacks_is_named_with_those_it_has(here, models):
    fold = train_here(job(models["bert"], ROWS, LORA | {"lora_modules": ["q_proj"]}))
    assert fold.status == "skipped"
    assert "'q_proj'" in fold.reason
    assert "query" in fold.reason


@pytest.mark.parametrize("full", [0, None, "full", "None"])
@pytest.mark.parametrize(
    ("given", "rates"), [({}, [5e-5, 5e-4]), ({"learning_rates": 1e-4}, [1e-4] * 2)]
)
def test_lora_gets_a_higher_rate_only_if_the_study_names_none(full, given, rates):
    section = FinetuneSection(lora_ranks=[full, 8], epochs=1, holdout=True, **given)
    assert [each.lora_rank for each in section.planned_folds()] == [None, 8]
    assert [each.learning_rate for each in section.planned_folds()] == pytest.approx(rates)


def test_the_automatic_rate_is_ten_times_as_high_for_lora(here, models):
    pin, jobs = (
        job(models["bert"], ROWS, {}).model,
        FinetuneSection(lora_ranks=[0, 8]).planned_folds(),
    )
    full, lora = (choose_hyperparameters(jobs[at], pin, 100)["learning_rate"] for at in (0, -1))
    assert lora == pytest.approx(10 * full)


def test_modules_without_a_rank_are_refused():
    with pytest.raises(ValidationError, match="needs `lora_ranks`"):
        FinetuneSection(lora_modules="query, value")


def test_the_report_sets_lora_beside_full_fine_tuning(run):
    for rank, seconds, peak, predicted in ((None, 10, 900, [0, 1]), (8, 6, 500, [0, 0])):
        for number in (1, 2):
            course = {"train_seconds": seconds, "peak_mib": peak}
            run.fold(number, [0, 1, 0, 1], [0, 1, *predicted], course=course)
            run.entries[-1].settings["lora_rank"] = rank
    assert [row["lora_rank"] for row in run.finish()["finetune_summary"]] == [None, 8]
    assert (
        "With LoRA of rank 8, a on d reached 75.0%, against 100% for full fine-tuning. It took "
        "6.00 s a fold, against 10.0 s, and a peak of 500 MiB, against 900."
    ) in run.findings
