"""The profile job, on tiny models."""

import pytest

from jobs import PROFILE, job
from nvml import Clock
from tiny import DEVICES, labelled_rows
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.methods.fine_tuned import trainer
from transformerbench.engines.padded import Padded
from transformerbench.experiments.profile import worker
from transformerbench.experiments.profile.run import record_profile
from transformerbench.measure.device import Device
from transformerbench.measure.timer import Timer
from transformerbench.storage.files import TRACE
from transformerbench.storage.progress import Progress
from transformerbench.traces.summary import summarise


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("mode", "rows", "times"), [("inference", 40, 1), ("training", 16, 3)])
def test_the_trace_holds_exactly_one_pass_or_step(here, models, device, mode, rows, times, request):
    if device == "cpu":
        request.getfixturevalue("in_this_process")
    settings = PROFILE | {"mode": mode, "max_rows": rows}
    spec = job(models["bert"], [("w1 w2 w3", None)] * 40, settings, device)
    result = record_profile(spec, Progress())
    assert (result.status, result.rows, result.tokens, result.positions) == (
        "ok",
        rows,
        *[5 * rows] * 2,
    )
    assert (result.copy_seconds is None) == (device == "cpu")
    found = summarise(spec.record.with_suffix(TRACE), "")
    assert found.clock == ("gpu" if device == "cuda" else "host")
    lines = [line for line in found.lines if line.group == "feed-forward" and line.matrix_dtype]
    # Two layers, each with two matmuls of 32 by 64 for every token.
    assert sum(line.flops for line in lines) == times * 5 * rows * 2 * 2 * 2 * 32 * 64
    updates = [line.bytes for line in found.lines if line.operator == "aten::_fused_adamw_"]
    weights = trainer.load_classifier(models["bert"], False, 0, "cpu", 2).num_parameters()
    assert updates == ([7 * 4 * weights] if mode == "training" else [])


def test_a_profiles_stages_are_timed_apart(here, models, in_this_process, monkeypatch):
    clock = Clock()

    def taking(seconds, real):
        return lambda *arguments: (clock.spend(seconds), real(*arguments))[1]

    def device(*arguments):
        made = Device(*arguments)
        made.timer = Timer(clock=clock)
        return made

    spec = job(models["bert"], labelled_rows(20), PROFILE)
    monkeypatch.setattr(worker, "Device", device)
    monkeypatch.setattr(worker, "load_encoder", taking(100, worker.load_encoder))
    monkeypatch.setattr(Tokenizer, "encode", taking(10, Tokenizer.encode))
    monkeypatch.setattr(Padded, "__call__", taking(0.5, Padded.__call__))
    result = record_profile(spec, Progress())
    assert (result.load_seconds, result.tokenize_seconds) == (100, 10)
    assert (result.traced_seconds, result.plain_seconds) == (0.5, [0.5, 0.5])
    assert (result.tokens, result.positions) == (190, 16 * 14 + 4 * 14)
