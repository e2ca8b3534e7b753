"""Generation: its checks, its clock, and its table."""

import pytest

from jobs import job, take_few_samples
from made_up import Run
from nvml import Clock
from tiny import DEVICES, labelled_rows, save_model
from transformerbench.engines.generation import Generator
from transformerbench.experiments.generation import worker
from transformerbench.experiments.generation.run import measure_generation
from transformerbench.measure.device import Device
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress

SETTINGS = {"prompt_tokens": [4, 20], "new_tokens": 5, "repeats": 1}


@pytest.fixture(autouse=True)
def quick_workers(here, in_this_process, monkeypatch):
    take_few_samples(monkeypatch)


def generated(folder, device="cpu", **changes):
    return measure_generation(
        job(folder, labelled_rows(2), SETTINGS | changes, device), Progress()
    ).trials


@pytest.mark.parametrize("device", DEVICES)
def test_each_trial_matches_the_plain_model_and_counts_its_weights(models, device):
    trials = generated(models["gpt2"], device, dtypes=["fp32", "int8"], prompt_tokens=[20, 30])
    assert [trial.status for trial in trials] == ["ok", "skipped"] * 6  # 35 tokens are too many
    exact, lossy = trials[0], trials[2]
    assert exact.relative_error < 1e-5 < lossy.relative_error < 0.1
    assert (exact.agreement, 0 <= lossy.agreement <= 1) == (None, True)
    matrices, biases, norms, head = 2 * 12 * 32 * 32, 2 * 9 * 32, 5 * 2 * 32, 204 * 32
    assert exact.weight_bytes == 4 * (matrices + biases + norms + head)
    assert lossy.weight_bytes == matrices + 4 * (norms + head)


def test_the_first_token_pays_for_the_prompt_and_only_uncached_ones_do_so_again(
    models, monkeypatch
):
    """On a clock that gains a second for each token that the model reads."""
    clock, load = Clock(), worker.load_trained

    def device(*arguments):
        made = Device(*arguments)
        made.timer = Timer(clock=clock)
        return made

    def loaded(*arguments):
        model = load(*arguments)
        model.transformer.wte.register_forward_hook(lambda _, ids, __: clock.spend(ids[0].numel()))
        return model

    monkeypatch.setattr(worker, "Device", device)
    monkeypatch.setattr(worker, "load_trained", loaded)
    found = [(t.first_token_seconds, t.token_seconds) for t in generated(models["gpt2"])]
    cached, uncached = [([[4]], [[1]]), ([[20]], [[1]])], [([[4]], [[6.5]]), ([[20]], [[22.5]])]
    assert found == [*cached, *uncached, *cached]


def test_wrong_logits_are_never_timed(models, monkeypatch):
    honest = Generator.logits

    def logits(self, *arguments):
        ids, values = honest(self, *arguments)
        return ids, values * (1.01 if self.cached else 1)

    monkeypatch.setattr(Generator, "logits", logits)
    cached, uncached = generated(models["gpt2"], prompt_tokens=[4])[:2]
    assert (cached.status, cached.token_seconds, uncached.status) == ("failed", [], "ok")


def test_a_checkpoints_end_of_text_does_not_end_the_run_early(here):
    folder = save_model(here / "model", "gpt2", eos_token_id=list(range(204)))
    assert {trial.status for trial in generated(folder)} == {"ok"}


def test_an_encoder_is_skipped(models):
    reasons = {(trial.status, trial.reason) for trial in generated(models["bert"])}
    assert reasons == {("skipped", "the checkpoint has no head for generating text")}


def test_a_job_that_failed_has_a_row_without_times_for_each_trial():
    run = Run()
    run.add("generation", None, dataset=None, engines=["cached"], dtypes=["fp32"], **SETTINGS)
    rows = run.finish()["generation"]
    assert [(row["prompt_tokens"], row["status"]) for row in rows] == [
        (4, "failed"),
        (20, "failed"),
    ]
    assert [(row["first_token_seconds"], row["tokens_per_s"]) for row in rows] == [(None, None)] * 2
