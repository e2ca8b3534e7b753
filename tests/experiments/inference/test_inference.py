"""The inference job, on tiny models."""

import errno
import os

import pytest
import torch

from jobs import PROFILE, job, run_as_script, take_few_samples
from tiny import DEVICES, labelled_rows, save_model
from transformerbench.engines.packed import Packed
from transformerbench.engines.padded import Padded
from transformerbench.errors import OutOfMemoryError
from transformerbench.experiments.inference import worker
from transformerbench.experiments.inference.records import Inference
from transformerbench.experiments.inference.run import measure_inference
from transformerbench.experiments.profile.run import record_profile
from transformerbench.measure.worker import KilledForMemoryError
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_failure, read_record


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    take_few_samples(monkeypatch)


@pytest.mark.parametrize(
    ("device", "real_workers"),
    [
        ("cpu", False),
        pytest.param("cpu", True, marks=pytest.mark.slow),
        pytest.param("cuda", True, marks=pytest.mark.gpu),
    ],
)
def test_inference_counts_rows_tokens_and_padding(here, models, device, real_workers, request):
    if not real_workers:
        request.getfixturevalue("in_this_process")
    # Twenty rows of 5 to 14 tokens, twice over, in batches whose longest row has 14.
    settings = {"batch_sizes": [10], "repeats": 2, "requests": 4}
    spec = job(models["bert"], labelled_rows(20), settings, device)
    result = measure_inference(spec, Progress())
    assert (result.rows, result.tokens, result.file_rows) == (20, 190, 20)
    assert [(c.engine, c.status, c.positions) for c in result.candidates] == [
        ("padded", "ok", 280),
        ("packed", "ok", 190),
    ]
    assert len(result.yardstick_seconds) == 2
    for candidate in result.candidates:
        assert candidate.relative_error < 1e-5
        assert len(candidate.pass_seconds) == 2
        assert min(candidate.peak_mib, candidate.load_seconds, candidate.first_call_seconds) > 0


def test_with_max_rows_the_sample_is_timed_and_the_file_is_sized(here, models, in_this_process):
    rows = [("w1 w2 w3", None)] * 30
    result = measure_inference(job(models["bert"], rows, {"max_rows": 4, "repeats": 1}), Progress())
    assert (result.rows, result.tokens, result.file_rows) == (4, 20, 30)
    assert {(c.positions, c.file_positions) for c in result.candidates} == {(20, 150)}


def test_an_engine_with_a_wrong_output_is_never_timed(here, models, in_this_process, monkeypatch):
    honest = Packed.__call__

    def off_on_the_sample(self, rows):
        """Not on the rows that show whether an engine suits the model."""
        return honest(self, rows) * (1.01 if len(rows) == 8 else 1)

    monkeypatch.setattr(Packed, "__call__", off_on_the_sample)
    spec = job(models["bert"], labelled_rows(8), {"repeats": 1})
    padded, packed = measure_inference(spec, Progress()).candidates
    assert (padded.status, len(padded.pass_seconds)) == ("ok", 1)
    assert (packed.status, packed.pass_seconds) == ("failed", [])
    assert packed.relative_error == pytest.approx(0.01, rel=1e-3)
    settings = PROFILE | {"engine": "packed"}
    assert (
        record_profile(job(models["bert"], labelled_rows(8), settings), Progress()).status
        == "failed"
    )


@pytest.mark.parametrize("device", DEVICES)
def test_running_out_of_memory_is_a_result(here, models, in_this_process, monkeypatch, device):
    torch.ones(1, device=device)
    monkeypatch.setattr(Padded, "prepare", lambda *_: torch.empty(2**50, device=device))
    spec = job(models["bert"], labelled_rows(8), {"repeats": 1}, device)
    padded, packed = measure_inference(spec, Progress()).candidates
    assert (padded.status, padded.peak_mib, packed.status) == ("out_of_memory", None, "ok")
    assert "allocate" in padded.reason


def test_a_worker_that_the_kernel_kills_for_memory_is_a_result(
    here, models, in_this_process, monkeypatch
):
    def killed(*_):
        raise KilledForMemoryError("killed")

    monkeypatch.setattr(Padded, "prepare", killed)
    spec = job(models["bert"], labelled_rows(8), {"repeats": 1})
    padded, packed = measure_inference(spec, Progress()).candidates
    assert (padded.status, packed.status) == ("out_of_memory", "ok")


def test_a_full_disk_in_one_cell_fails_the_job_but_a_crash_is_stored(
    here, models, in_this_process, monkeypatch
):
    def prepare(*_):
        raise error

    monkeypatch.setattr(Packed, "prepare", prepare)
    spec = job(models["bert"], labelled_rows(8), {"repeats": 1})
    error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(SystemExit, match="No space left on device"):
        run_as_script(measure_inference, spec, monkeypatch)
    assert (read_failure(spec.record).status, spec.record.exists()) == ("failed", False)
    error = RuntimeError("shapes cannot be multiplied")
    run_as_script(measure_inference, spec, monkeypatch)
    padded, packed = read_record(spec.record, Inference).result.candidates
    assert (padded.status, packed.status) == ("ok", "failed")


def test_an_engine_that_cannot_run_a_model_is_skipped(here, in_this_process):
    spec = job(save_model(here / "model", "mpnet"), labelled_rows(8), {"repeats": 1})
    padded, packed = measure_inference(spec, Progress()).candidates
    assert (padded.status, packed.status) == ("ok", "skipped")


@pytest.mark.parametrize(
    ("family", "changes", "statuses"),
    [
        (
            "lfm2",
            {"num_key_value_heads": 1, "layer_types": ["conv", "full_attention"]},
            ["ok", "skipped"],
        ),
        ("gemma2", {"num_key_value_heads": 1, "head_dim": 16}, ["ok", "skipped"]),
        ("fnet", {}, ["skipped", "skipped"]),
    ],
)
def test_an_engine_that_would_mix_a_models_rows_is_skipped(
    here, in_this_process, family, changes, statuses
):
    spec = job(save_model(here / "model", family, **changes), labelled_rows(8), {"repeats": 1})
    candidates = measure_inference(spec, Progress()).candidates
    assert [candidate.status for candidate in candidates] == statuses
    assert candidates[1].reason
    assert candidates[1].pass_seconds == []


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_of_which_nothing_fits_has_failed(
    here, models, in_this_process, monkeypatch, device
):
    torch.ones(1, device=device)
    monkeypatch.setattr(worker, "load_for", lambda *_: torch.empty(2**50, device=device))
    with pytest.raises(OutOfMemoryError, match="allocate"):
        measure_inference(job(models["bert"], labelled_rows(8), {}, device), Progress())


def test_loading_and_the_first_call_stay_out_of_the_times(
    here, models, in_this_process, monkeypatch
):
    now, warm = [0.0], set()
    real_device, real_load, real_pass = (
        worker.Device,
        worker.load_for,
        Padded.__call__,
    )

    def device(*arguments):
        made = real_device(*arguments)
        made.timer = type(made.timer)(clock=lambda: now[0])
        return made

    def load(*arguments):
        now[0] += 100
        return real_load(*arguments)

    def run(self, rows):
        now[0] += len(rows) * 0.125 + (0 if self in warm else 10)
        warm.add(self)
        return real_pass(self, rows)

    monkeypatch.setattr(worker, "Device", device)
    monkeypatch.setattr(worker, "load_for", load)
    monkeypatch.setattr(Padded, "__call__", run)
    settings = {"engines": ["padded"], "batch_sizes": [2], "repeats": 2}
    (padded,) = measure_inference(
        job(models["bert"], labelled_rows(4), settings), Progress()
    ).candidates
    assert padded.pass_seconds == [[0.5, 0.5], [0.5, 0.5]]
    assert (padded.load_seconds, padded.first_call_seconds) == (100, 10.25)
