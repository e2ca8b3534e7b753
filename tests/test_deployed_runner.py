"""What a deployed `Runner` must not do to its process, or hand to its caller."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from architectures import save_checkpoint
from tiny import DEVICES, WORDS, save_table
from transformerbench.api import Batcher, Runner, UserError
from transformerbench.cli import predict
from transformerbench.cli.main import main
from transformerbench.engines.cuda_settings import cuda_settings
from transformerbench.engines.padded import allow_graphs_in_this_thread


def test_the_cpu_needs_no_working_driver(models, monkeypatch):
    """NVML counts a GPU whose driver is too old for torch."""

    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for name in ("get_rng_state", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, too_old)
    assert Runner(models["bert"], device="cpu")(["w1"]).shape == (1, 32)


@pytest.mark.parametrize("device", DEVICES)
def test_loading_leaves_the_callers_random_numbers_alone(models, device):
    def draws(meanwhile):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(7)
        meanwhile()
        return random.random(), np.random.rand(), torch.rand(1, device=device).item()

    assert draws(lambda: Runner(models["bert"], device=device, weights="random")) == draws(int)


@pytest.mark.parametrize("engine", ["padded", "packed"])
def test_a_call_runs_with_the_switches_that_a_study_measures_with(models, engine):
    def switches():
        return torch.backends.cuda.cudnn_sdp_enabled(), torch.backends.cudnn.allow_tf32

    run, seen, before = Runner(models["bert"], engine=engine, device="cpu"), [], switches()
    run._model.engine.runs.register_forward_hook(lambda *_: seen.append(switches()))
    try:
        torch.backends.cuda.enable_cudnn_sdp(True)
        run(["w1"])
        assert (seen, switches()) == ([(False, False)], (True, before[1]))
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before[0])


def test_overlapping_calls_never_get_tf32_unasked_and_leave_the_switches_as_they_were():
    def switches():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.allow_tf32

    before, exact, quick = switches(), cuda_settings("fp32"), cuda_settings("tf32")
    seen = []
    for step in (exact.__enter__, quick.__enter__, partial(exact.__exit__, None, None, None)):
        step()
        seen.append(switches())
    quick.__exit__(None, None, None)
    assert (seen, switches()) == ([("ieee", False), ("ieee", False), ("tf32", False)], before)


def test_the_compilers_graphs_can_be_used_from_another_thread():
    """Without the call, this fails on torch 2.11 and 2.12."""
    from torch._inductor import cudagraph_trees

    with ThreadPoolExecutor(1) as pool:
        pool.submit(allow_graphs_in_this_thread).result()
        assert pool.submit(cudagraph_trees.get_container, 0).result().device_index == 0


@pytest.mark.slow
@pytest.mark.gpu
def test_a_batcher_serves_the_compiled_engine(models):
    run = Runner(models["bert"], engine="compiled", device="cuda")
    with Batcher(run) as batcher:
        vectors = [batcher.submit(" ".join(WORDS[:20])).result() for _ in range(4)]
    np.testing.assert_allclose(vectors, run([" ".join(WORDS[:20])] * 4), atol=1e-4)


def test_a_batcher_takes_the_batch_size_of_a_runner_and_of_nothing_else(models):
    class Own:
        batch_size = "auto"
        __call__ = list

    run = Runner(models["bert"], batch_size=5)
    assert [Batcher(each)._batch_size for each in (run, run.predict, Own())] == [5, 5, 32]


@pytest.fixture
def overflowing(here):
    """A classifier in which the word w7 is beyond the range of fp16."""
    folder = save_checkpoint(here / "model", "bert", "AutoModelForSequenceClassification")
    weights = load_file(folder / "model.safetensors")
    weights["bert.embeddings.word_embeddings.weight"][4 + 7, 0] = 1e5
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def test_an_overflow_is_an_error_for_its_own_text_and_never_a_label(overflowing):
    texts, given = ["w1", "w2 w7", "w3"], {"task": "classification", "device": "cpu"}
    assert len(Runner(overflowing, **given).predict(texts)) == 3
    run = Runner(overflowing, dtype="fp16", **given)
    for call in (run, run.predict):
        with pytest.raises(UserError, match=r"NaN or infinity for texts\[1\] in fp16.*use bf16"):
            call(texts)
    with Batcher(run.predict, wait_ms=50) as batcher:
        futures = list(map(batcher.submit, texts))
    assert [bool(future.exception()) for future in futures] == [False, True, False]


def test_predict_names_the_row_that_overflows_and_writes_nothing(overflowing, here, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(predict, "CHUNK_ROWS", 3)
    monkeypatch.setattr(predict, "CHUNK_BATCHES", 0)
    save_table(here / "t.csv", [(text, "x") for text in ("w1", "w2", "w3", "", "w7")])
    with pytest.raises(SystemExit, match="NaN or infinity for row 5 of the data in fp16"):
        main(["predict", "model", "t.csv", "--text", "text", "--dtype", "fp16", "-o", "o.jsonl"])
    assert not list(here.glob("o.*"))
