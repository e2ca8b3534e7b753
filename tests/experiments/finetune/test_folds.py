"""Fine-tuning jobs on tiny models."""

import functools
import gc
import math
import os
import random
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from scipy.stats import binom

from jobs import TRAINING, call_here, hits, job, train_here
from nvml import Clock
from tiny import DEVICES, FAMILIES, WORDS, labelled_rows, save_model
from transformerbench.classify.methods.fine_tuned import trainer, worker
from transformerbench.classify.methods.fine_tuned.scoring import best_configuration
from transformerbench.classify.methods.fine_tuned.training import (
    checkpoint_folder,
    delete_checkpoints,
)
from transformerbench.classify.registry import METHODS
from transformerbench.errors import UserError
from transformerbench.experiments.classify.evaluate import evaluate
from transformerbench.experiments.finetune.run import choose_engine, finetune_fold
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.measure import device as devices
from transformerbench.measure.device import Device
from transformerbench.measure.timer import Timer
from transformerbench.measure.worker import Workers
from transformerbench.storage.files import MANIFEST, write_text
from transformerbench.storage.progress import Progress
from transformerbench.training.packed import PackedTrainingEngine
from transformerbench.training.padded import TrainingEngine

ENGINES = ["padded", "sorted", "packed"]
NO_DROPOUT = {
    "bert": ["hidden_dropout_prob", "attention_probs_dropout_prob"],
    "gpt2": ["resid_pdrop", "embd_pdrop", "attn_pdrop"],
}


def steady(folder, family):
    return save_model(folder / "model", family, **dict.fromkeys(NO_DROPOUT[family], 0.0))


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Each Trainer collects garbage, and scanning all that is imported outlasts a tiny fold."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def clock(monkeypatch):
    """A training batch takes a second, and a batch of scoring a hundred."""
    clock, real = Clock(), TrainingEngine.forward

    def device(*arguments):
        made = Device(*arguments)
        made.timer = Timer(clock=clock)
        return made

    def forward(self, batch):
        clock.spend(1 if self.training else 100)
        return real(self, batch)

    monkeypatch.setattr(trainer, "Device", device)
    monkeypatch.setattr(TrainingEngine, "forward", forward)
    return clock


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_a_fold_learns_in_a_process_of_its_own(here, models, device):
    fold = finetune_fold(job(models["bert"], labelled_rows(200), TRAINING, device), Progress())
    assert (fold.classes, fold.train_rows, len(fold.held_out)) == (["no", "yes"], 100, 100)
    assert fold.truth == [position % 2 for position in fold.held_out]
    assert hits(fold) >= 90
    assert fold.course.train_seconds > 0


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_the_other_families_learn_too(here, models, family):
    assert hits(train_here(job(models[family], labelled_rows(200), TRAINING), epochs=10)) >= 80


def test_a_fold_knows_the_copies_of_each_held_out_text(here, models):
    fold = train_here(job(models["bert"], labelled_rows(8) * 3, TRAINING), epochs=1)
    assert len(set(fold.clusters)) == 4
    assert fold.clusters == fold.clusters[:4] * 3


def test_transposed_weights_can_be_checkpointed(here, models, monkeypatch):
    folder = save_model(here / "old")
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    torch.save(
        {k: v.t().contiguous().t() for k, v in weights.items()}, folder / "pytorch_model.bin"
    )
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    assert train_here(job(folder, labelled_rows(8), TRAINING), epochs=2).status == "ok"


@pytest.mark.parametrize("engine", ENGINES)
def test_the_same_seed_gives_the_same_fold(here, models, engine):
    spec = job(models["distilbert"], labelled_rows(40), TRAINING | {"engine": engine})
    first, second = train_here(spec, epochs=1), train_here(spec, epochs=1)
    assert (first.predicted, first.loss) == (second.predicted, second.loss)


def test_loss_is_the_mean_over_held_out_rows(here, models, monkeypatch):
    logits = torch.tensor([[0.0, math.log(3)]] * 20)  # says "yes" with probability 3/4
    monkeypatch.setattr(trainer.Trainable, "predict", lambda *_: logits)
    fold = train_here(job(models["bert"], labelled_rows(40), TRAINING))
    assert fold.loss == pytest.approx((math.log(4) + math.log(4 / 3)) / 2)


def test_a_broken_checkpoint_is_not_taken_for_diverged_training(here, models, monkeypatch):
    model = trainer.load_classifier(models["bert"], False, 0, "cpu", 2)
    torch.nn.init.constant_(model.bert.pooler.dense.bias, math.nan)
    monkeypatch.setattr(trainer, "load_classifier", lambda *_: model)
    with pytest.raises(UserError, match="before any training"):
        train_here(job(models["bert"], labelled_rows(8), TRAINING))


def test_a_diverged_fold_has_no_score(here, models):
    fold = train_here(job(models["bert"], labelled_rows(40), TRAINING), learning_rate=1e30)
    assert (fold.status, fold.predicted, fold.loss) == ("failed", [], None)


def assert_shuffled_labels_score_chance(folder):
    """Every text occurs twice, so a duplicate across a split would show here too."""
    draw, count, folds = random.Random(0), 120, 3
    labels = ["no", "yes"] * (count // 2)
    draw.shuffle(labels)
    rows = [(" ".join(draw.choices(WORDS, k=6)), label) for label in labels] * 2
    settings = {"folds": folds, "epochs": 12, "batch_size": 80, "learning_rate": 1e-2}
    spec = job(folder, rows, TRAINING | settings)
    right = sum(hits(train_here(spec, fold=fold)) for fold in range(1, folds + 1))
    low, high = binom.interval(0.999, count, 0.5)
    assert low <= right / 2 <= high, "better or worse than chance"


def test_shuffled_labels_score_chance(here, models):
    assert_shuffled_labels_score_chance(models["bert"])


def test_carrying_weights_from_fold_to_fold_fails_that_check(here, models, monkeypatch):
    carried = functools.cache(trainer.load_classifier)
    monkeypatch.setattr(trainer, "load_classifier", carried)
    with pytest.raises(AssertionError, match="than chance"):
        assert_shuffled_labels_score_chance(models["bert"])


@pytest.mark.parametrize("family", NO_DROPOUT)
@pytest.mark.parametrize("engine", ["padded", "packed"])
@pytest.mark.parametrize("rows", [16, 14], ids=["equal batches", "a smaller last batch"])
def test_four_accumulated_batches_of_two_give_the_gradients_of_one_of_eight(
    here, monkeypatch, family, engine, rows
):
    gradients = []

    def keep(self, *_, model, **__):
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]))

    def unclipped(*given, real=trainer._arguments):
        arguments = real(*given)
        arguments.max_grad_norm = 0  # clipping would hide a wrong scale
        return arguments

    monkeypatch.setattr(trainer.MetricsCallback, "on_pre_optimizer_step", keep)
    monkeypatch.setattr(trainer, "_arguments", unclipped)
    spec = job(
        steady(here, family), labelled_rows(rows), TRAINING | {"engine": engine, "epochs": 1}
    )
    whole, parts = (
        train_here(spec, batch_size=8),
        train_here(spec, batch_size=2, accumulation_steps=4),
    )
    assert (whole.train_rows, len(gradients)) == (rows // 2, 2)
    assert (gradients[1] - gradients[0]).norm() < 1e-5 * gradients[0].norm()
    assert parts.course.step_losses == pytest.approx(whole.course.step_losses, rel=1e-5)


@pytest.mark.parametrize("family", NO_DROPOUT)
def test_without_dropout_packed_follows_padded_step_by_step(here, family):
    spec = job(
        steady(here, family), labelled_rows(80), TRAINING | {"epochs": 2, "learning_rate": 1e-4}
    )
    padded = train_here(spec)
    for changes in ({}, {"gradient_checkpointing": True}):
        packed = train_here(spec, engine="packed", **changes)
        assert packed.course.step_losses == pytest.approx(padded.course.step_losses, rel=1e-4)
        assert packed.confidence == pytest.approx(padded.confidence, abs=2e-4)


def test_checkpointing_runs_each_layer_twice(here, models, monkeypatch):
    calls, real = [], torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *a, **k: (calls.append(1), real(*a, **k))[1],
    )
    spec = job(models["bert"], labelled_rows(32), TRAINING | {"epochs": 1})
    train_here(spec)
    plain = len(calls)
    train_here(spec, gradient_checkpointing=True)
    assert len(calls) - 2 * plain == 2 * 2  # two layers, in the first call and in the one step


def test_the_clock_and_the_counts_cover_training_alone(here, models, clock):
    spec = job(models["bert"], [(f"w{i} w1 w1 w1 w1", "ab"[i % 2]) for i in range(80)], TRAINING)
    fold = train_here(spec, epochs=2, max_length=6)
    assert (fold.course.train_seconds, fold.course.evaluate_seconds) == (2 * 3, 300)
    assert (fold.first_call_seconds, fold.train_tokens, fold.cut_rows) == (1, 40 * 6, 40)
    assert (len(fold.course.step_losses), fold.course.held_out_losses[1]) == (6, fold.loss)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("killed_at", [4, 6], ids=["within an epoch", "between epochs"])
def test_a_killed_fold_resumes_to_the_same_result_and_time(
    here, models, clock, monkeypatch, engine, killed_at
):
    spec = job(models["bert"], labelled_rows(80), TRAINING | {"engine": engine, "epochs": 3})
    whole = train_here(spec)
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 2)

    def dying(self, args, state, *_, **__):
        if state.global_step > killed_at:  # one step after the checkpoint, which is lost
            raise KeyboardInterrupt
        self.start()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer.MetricsCallback, "on_step_begin", dying)
        train_here(spec)
    (kept,) = here.glob("test/*.checkpoints/*")
    assert kept.name == f"checkpoint-{killed_at}"
    kept.with_name("checkpoint-8").mkdir()  # as a kill while saving leaves it
    resumed = train_here(spec)
    assert (resumed.course.resumes, resumed.course.train_seconds) == (1, 9)
    assert resumed.course.step_losses == whole.course.step_losses
    assert (resumed.course.held_out_losses, resumed.loss) == (
        whole.course.held_out_losses,
        whole.loss,
    )
    assert [path.suffix for path in here.glob("test/*")] == [".outputs"]


def test_deleted_checkpoints_take_no_space_in_a_drives_bin(here, models, clock, monkeypatch):
    binned = []

    def to_the_bin(name, *, dir_fd=None, real=os.unlink):
        if Path(name).suffix in (".safetensors", ".pt", ".pth", ".bin"):
            binned.append((Path(name).name, os.stat(name, dir_fd=dir_fd).st_size))
        real(name, dir_fd=dir_fd)

    spec = job(models["bert"], labelled_rows(80), TRAINING | {"epochs": 3})
    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_CHECKPOINTS", 2)
    monkeypatch.setattr(os, "unlink", to_the_bin)
    train_here(spec)
    assert [name for name, _ in binned].count("optimizer.pt") == 4  # after steps 2, 4, 6 and 8
    assert sum(size for _, size in binned) == 0


def test_deleting_checkpoints_leaves_linked_files_whole(here):
    folder = here / "checkpoint-1"
    folder.mkdir()
    for name, link in {"hard": Path.hardlink_to, "soft": Path.symlink_to}.items():
        (here / name).write_text("kept")
        link(folder / name, here / name)
    delete_checkpoints(folder)
    assert {path.name: path.read_text() for path in here.iterdir()} == {
        "hard": "kept",
        "soft": "kept",
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "tf32"])
@pytest.mark.parametrize("engine", ["padded", "packed"])
def test_every_dtype_learns_and_multiplies_in_itself(
    here, models, monkeypatch, device, dtype, engine
):
    seen, real = set(), torch.nn.functional.linear

    def linear(*arguments):
        output = real(*arguments)
        seen.add("tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else output.dtype)
        return output

    monkeypatch.setattr(torch.nn.functional, "linear", linear)
    spec = job(models["bert"], labelled_rows(200), TRAINING, device)
    assert hits(train_here(spec, dtype=dtype, force_dtypes=True, engine=engine)) >= 90
    assert {"bf16": torch.bfloat16, "fp16": torch.float16}.get(dtype, dtype) in seen


def test_a_dtype_that_the_hardware_lacks_is_skipped_unless_the_study_insists(
    here, models, monkeypatch
):
    cpu = dict(torch.cpu.get_capabilities()) | dict.fromkeys(
        devices.CPU_INSTRUCTIONS["bf16"], False
    )
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    spec = job(models["bert"], labelled_rows(8), TRAINING | {"dtype": "bf16", "epochs": 1})
    skipped, forced = train_here(spec), train_here(spec, force_dtypes=True)
    assert (skipped.status, forced.status) == ("skipped", "ok")
    assert "lacks bf16" in forced.emulated in skipped.reason
    cpu["avx512_bf16"] = True
    assert train_here(spec).status == "ok"
    t4 = Device("cpu", 1)
    t4.kind = "cuda"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 5))
    assert [d for d in ("fp32", "tf32", "fp16", "bf16") if t4.lacks(d)] == ["tf32", "bf16"]


@pytest.mark.parametrize(
    ("packed_seconds", "engine"), [(0.5, "packed"), (1.04, "packed"), (1.2, "padded")]
)
def test_auto_is_packed_unless_the_probe_finds_it_slower(
    here, models, clock, monkeypatch, packed_seconds, engine
):
    def taking(trained, rows):
        clock.spend(packed_seconds if isinstance(trained, PackedTrainingEngine) else 1)

    monkeypatch.setattr(Workers, "call", call_here)
    monkeypatch.setattr(worker, "backward_pass", taking)
    spec = job(models["bert"], labelled_rows(20), {"dtype": "fp32", "batch_size": 8})
    choice = choose_engine(spec, Progress())
    assert (choice.engine, f"{1 / packed_seconds:.2f} times" in choice.why) == (engine, True)


def test_a_model_that_cannot_be_packed_is_padded_by_auto_and_skipped_by_packed(here, monkeypatch):
    monkeypatch.setattr(Workers, "call", call_here)
    folder = save_model(here / "model", "mpnet")
    choice = choose_engine(
        job(folder, labelled_rows(8), {"dtype": "fp32", "batch_size": 8}), Progress()
    )
    assert (choice.engine, "mpnet" in choice.why) == ("padded", True)
    assert train_here(job(folder, labelled_rows(8), TRAINING), engine="packed").status == "skipped"


@pytest.mark.parametrize("spaces", [" ", ""], ids=["words", "no spaces"])
def test_the_baselines_learn_on_the_models_folds(here, models, spaces):
    draw = random.Random(0)
    rows = [
        (spaces.join(["好坏"[i % 4 == 0], *draw.choices("甲乙丙丁", k=20)]), "ab"[i % 4 == 0])
        for i in range(200)
    ]
    spec = job(models["bert"], rows, TRAINING)
    fold = train_here(spec, epochs=1)
    spec.settings = {"folds": 2, "max_rows": None, "seed": 0, "metric": "accuracy"}
    spec.modules = (METHODS["tfidf"].__module__,)
    found = evaluate(spec, Progress())
    majority, tfidf = found.constant[0], found.evaluation.folds[0]
    assert majority.held_out == tfidf.held_out == fold.held_out
    assert (hits(majority), hits(tfidf) >= 90) == (75, True)


def test_the_check_takes_the_best_fold_that_it_waits_for_by_the_studys_metric(run, models):
    truth = [0] * 90 + [1] * 10
    predictions = {
        "one class": [0] * 100,
        "accurate": [0] * 95 + [1] * 5,
        "balanced": [0] * 84 + [1] * 16,
        "not waited for": truth,
    }
    for number, predicted in enumerate(predictions.values()):
        run.fold(1, truth, predicted)
        run.entries[-1].settings["batch_size"] = number
    records = dict(zip(predictions, (entry.record for entry in run.entries), strict=True))
    for metric, best in (("accuracy", "accurate"), ("f1", "balanced")):
        spec = job(models["bert"], labelled_rows(8), {"metric": metric})
        own = Entry(step="score", record=spec.record, settings={}, waits=[*records.values()][:3])
        nothing = {"study": {}, "threads": 1, "models": [], "synthetic_datasets": []}
        manifest = Manifest(**nothing, machine=run.machine, entries=[*run.entries, own])
        write_text(MANIFEST, manifest.model_dump_json())
        assert best_configuration(spec, metric).record == records[best]


def test_training_never_resumes_from_a_checkpoint_on_other_tokens(here, models):
    spec = job(models["bert"], labelled_rows(40), TRAINING)
    with pytest.raises(KeyboardInterrupt), checkpoint_folder(spec) as first:
        first.mkdir(parents=True)
        raise KeyboardInterrupt
    same_key = job(models["bert"], labelled_rows(40, seed=1), TRAINING)
    with checkpoint_folder(same_key) as second:
        assert (same_key.key, first.exists(), second.exists()) == (spec.key, True, False)
    assert not first.exists()
