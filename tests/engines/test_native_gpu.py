"""The `native` engine's path for a GPU. On the CPU, Triton interprets its kernels."""

import copy
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gpu_kernels
from encoders import OddModel, worst_error
from engine_checks import GpuKernels
from tiny import DEVICES, labelled_rows, save_model
from transformerbench.api import Batcher, Runner, UnsupportedModelError
from transformerbench.checkpoints.loading import load_for
from transformerbench.checkpoints.recipe import POOLING_SWITCHES
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.tokens import NOT_POOLED
from transformerbench.engines import registry, varlen
from transformerbench.engines.base import Options
from transformerbench.engines.checks.reference import Reference
from transformerbench.engines.native import bert_style, gpu
from transformerbench.engines.native.gpu import (
    DTYPES,
    MOST_TOKENS,
    Bucket,
    GpuNative,
    graph_buckets,
)
from transformerbench.engines.packed import packed_groups
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.models import text_model

pytestmark = pytest.mark.skipif(
    not find_spec("triton") and "REQUIRE_TOOLS" not in os.environ, reason="needs Triton"
)
TEXTS = [text for text, _ in labelled_rows(40)]
MOST_ERROR = {"fp32": 1e-5, "fp16": 5e-3, "bf16": 4e-2}
EVEN = {"hidden_size": 48, "num_attention_heads": 2}  # a head size that one call of attention takes


def need(device, dtype="fp32"):
    if device == "cpu" and "TRITON_INTERPRET" not in os.environ:
        pytest.skip("Triton runs on the CPU only where there is no GPU")
    if (device, dtype) == ("cuda", "bf16") and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs Ampere")


@pytest.fixture
def graphs(fake_graphs, monkeypatch):
    """On the CPU, attention has stand-ins, and the kernels' quicker equals in torch run.

    The stand-ins leave NaN after the last row, and refuse a row beyond the stated longest.
    """
    from transformerbench.kernels import encoder_triton

    monkeypatch.setattr(gpu, "MOST_GRAPH_TOKENS", 256)
    with torch.library._scoped_library("aten", "IMPL") as library:
        if fake_graphs:
            for name in gpu_kernels.FUNCTIONS:
                monkeypatch.setattr(encoder_triton, name, getattr(gpu_kernels, name))
            for name in ("_flash_attention_forward", "_efficient_attention_forward"):
                operator = getattr(torch.ops.aten, name).default
                library.impl(name, partial(GpuKernels().attend, operator), "CPU")
            monkeypatch.setattr(varlen, "best_route", lambda *_: "flash")
            own = ENGINE_TRAITS["native"]
            here = replace(own, code=own.cuda_code, dtypes={"cpu": own.dtypes["cuda"]})
            monkeypatch.setitem(registry.ENGINES, "native", registry._factory(here))
        yield fake_graphs


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", MOST_ERROR)
@pytest.mark.parametrize("width", [5, 384, 1030])
def test_each_kernel_gives_what_torch_does(width, dtype, device):
    from transformerbench.kernels import encoder_triton

    need(device, dtype)
    for name, arguments in gpu_kernels.problems(width, DTYPES[dtype], device).items():
        expected = getattr(gpu_kernels, name)(*copy.deepcopy(arguments))
        rounding = 2 * torch.finfo(expected.dtype).eps
        output = getattr(encoder_triton, name)(*arguments)
        torch.testing.assert_close(output, expected, rtol=rounding, atol=1e-5)


@pytest.mark.slow
def test_every_kernel_compiles_for_turing_ampere_and_hopper_with_wide_stores(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, gpu_kernels.__file__, "75", "80", "90"]
    printed = subprocess.check_output(command, env=environment | {"TRITON_CACHE_DIR": tmp_path})
    dtypes = ("torch.float32", "torch.float16", "torch.bfloat16")
    wanted = product(("75", "80", "90"), gpu_kernels.KERNELS, dtypes, [True], [True])
    assert set(map(tuple, json.loads(printed))) == {
        each for each in wanted if (each[0], each[2]) != ("75", "torch.bfloat16")
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "classifies", "dtype"),
    [
        ("bert", True, "fp16"),
        ("distilbert", False, "bf16"),
        ("mpnet", False, "fp32"),
        ("modernbert", True, "fp16"),
    ],
)
def test_the_fused_pass_matches_the_independent_reference(
    tmp_path, family, classifies, dtype, device
):
    """With the Triton kernels themselves."""
    need(device, dtype)
    OddModel(tmp_path, family, 3 * classifies, num_hidden_layers=1).model.save_pretrained(tmp_path)
    texts = [*TEXTS[:4], (TEXTS[4], TEXTS[5])]
    expected = Reference(tmp_path, classifies, device).outputs(texts, None)
    model = load_for("classification" if classifies else "", tmp_path, False, 0, device)
    output = GpuNative(model, None, Options(dtype))(Tokenizer(tmp_path).rows(texts))
    assert worst_error(output, expected) < MOST_ERROR[dtype]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_middle_layers_mean_follows_the_vector(tmp_path, graphs, family, device):
    odd = OddModel(tmp_path, family, 0, device, **EVEN)
    engine = GpuNative(odd.model, 5, Options(middle_layers=(1,)))
    assert worst_error(engine(odd.rows), odd.expected(middle_layers=(1,))) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("classes", [0, 3], ids=["vectors", "logits"])
@pytest.mark.parametrize("family", bert_style.MODULES)
def test_each_family_gives_its_own_outputs_from_graphs(tmp_path, graphs, family, classes, device):
    odd = OddModel(tmp_path, family, classes, device, **EVEN)
    engine, expected = GpuNative(odd.model, 5), odd.expected()
    assert worst_error(engine(odd.rows), expected) < 1e-5  # the first batch is beyond all graphs
    assert worst_error(np.concatenate([engine([row]) for row in odd.rows]), expected) < 1e-5


@pytest.mark.parametrize("classes", [0, 3], ids=["vectors", "logits"])
@pytest.mark.parametrize("route", ["efficient", None], ids=["as on a T4", "padded"])
def test_the_other_routes_of_attention_give_the_same(tmp_path, graphs, route, classes):
    odd = OddModel(tmp_path, "roberta", classes, **EVEN)
    engine = GpuNative(odd.model, 5)
    engine.route = route
    assert worst_error(engine(odd.rows), odd.expected()) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", MOST_ERROR)
@pytest.mark.parametrize("route", ["flash", "efficient", None])
def test_each_route_is_right_in_each_dtype_and_never_waits(tmp_path, route, dtype):
    need("cuda", "bf16" if route == "flash" else dtype)
    if (route, dtype) == ("flash", "fp32"):
        pytest.skip("flash attention has no fp32")
    odd = OddModel(tmp_path, device="cuda", **EVEN)
    engine = GpuNative(odd.model, 5, Options(dtype))
    engine.route, engine.batch_size = route, 1024
    rows = odd.rows * 8  # beyond all graphs
    engine(rows)
    torch.cuda.set_sync_debug_mode("error")
    try:
        fetches = [engine.start(each) for each in (rows, odd.rows, odd.rows[:1])]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = np.tile(odd.expected(), (8, 1))
    for output in (fetch() for fetch in fetches):
        assert worst_error(output, expected[: len(output)]) < MOST_ERROR[dtype]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("pooling", [*((m,) for m in POOLING_SWITCHES.values()), ("cls", "mean")])
def test_each_pooling_leaves_out_the_prompt_and_the_padding(tmp_path, graphs, pooling, device):
    odd = OddModel(tmp_path, device=device, **EVEN)
    rows = [row.copy() for row in odd.rows[3:10]]
    for row in rows:
        row[:2] |= NOT_POOLED
    output = GpuNative(odd.model, None, Options(pooling=pooling))(rows)
    assert worst_error(output, odd.expected(rows, pooling=pooling)) < 1e-5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_a_rows_output_depends_on_neither_its_bucket_nor_the_batch_before(
    tmp_path, graphs, family, device
):
    odd = OddModel(tmp_path, family, device=device, **EVEN)
    odd.model.embeddings.word_embeddings.weight.data[0] = torch.nan  # no other row has this id
    engine, row, long = GpuNative(odd.model, None), odd.rows[6], odd.rows[0]
    expected, broken = odd.expected([row]), np.zeros(9, np.int32)
    # The second and the third have as many tokens and rows, but another longest row.
    others = [[], [long[:80]] * 2, [long[:159], long[:1]], [broken], [long[:1]] * 30, odd.rows]
    assert len({engine.size_of([*map(len, rows), len(row)]) for rows in others}) >= 5
    for rows in [*others, *reversed(others)]:
        output = engine([*rows, row])
        assert worst_error(output[-1:], expected) < 1e-5
        assert output.isnan().any(1).sum() == (bool(rows) and rows[0] is broken)


def test_all_graphs_are_captured_beforehand_and_then_only_replayed(tmp_path, graphs):
    odd = OddModel(tmp_path, **EVEN)
    engine = GpuNative(odd.model, 5)
    engine.prepare([])
    assert list(engine.captured) == [
        *(Bucket(256, 16, 256), Bucket(256, 32, 128), Bucket(192, 12, 192)),
        *(Bucket(192, 24, 128), Bucket(128, 16, 128), Bucket(64, 8, 64)),
    ]
    engine._forward = None
    engine(odd.rows[1:-1])  # batches of 244, 55 and 11 tokens
    assert [graph.replays for graph in graphs.made] == [0, 1, 0, 0, 0, 2]
    assert engine.positions([len(row) for row in odd.rows[1:-1]]) == 256 + 64 + 64


@pytest.fixture(scope="module")
def sizing(models):
    need("cpu")
    engine = GpuNative(load_for("", models["bert"], False, 0, "cpu"), None)
    engine.buckets = graph_buckets(512, one_call=True)
    return engine


@given(st.lists(st.integers(8, 512), min_size=1, max_size=1500), st.booleans())
def test_every_batch_fits_its_size_with_little_padding(sizing, lengths, padded):
    batches = packed_groups(lengths, 1024, MOST_TOKENS, padded)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in ([lengths[index] for index in each] for each in batches):
        size, least = sizing.size_of(batch), max(sum(batch), 16 * len(batch))
        assert sum(batch) <= size.tokens < min(MOST_TOKENS + 1, 1.5 * least + 64)
        assert (len(batch) <= size.rows, max(batch) <= size.longest) == (True, True)
        assert size in sizing.buckets or least > 4096
        assert not padded or len(batch) * max(batch) <= MOST_TOKENS
    assert len(sizing.buckets) == 22


@pytest.mark.parametrize("row", [[5, 204], [5, 2 << 24], [5] * 204, []])
def test_a_row_that_does_not_fit_the_tables_is_refused(tmp_path, graphs, row):
    odd = OddModel(tmp_path, **EVEN)
    with pytest.raises(IndexError, match="a row is empty or too long"):
        GpuNative(odd.model, None)([odd.rows[2], np.array(row, np.int32)])


@pytest.mark.parametrize("device", DEVICES)
def test_runner_and_batcher_take_it_by_default_with_a_large_batch(models, graphs, device):
    expected = Reference(models["bert"], False, device).outputs(TEXTS, None)
    run = Runner(models["bert"], device=device)
    assert (run.engine, run.batch_size) == ("native", 1024)
    assert all(weight.is_meta for weight in run._model.engine.model.encoder.parameters())
    with torch.autocast(device):  # the caller's, which no graph may keep
        assert worst_error(run(TEXTS), expected) < 1e-5
    with Batcher(run) as batcher:
        assert batcher._batch_size == 1024
        vectors = [future.result() for future in list(map(batcher.submit, TEXTS))]
    assert worst_error(vectors, expected) < 1e-5


@pytest.mark.gpu
def test_two_models_run_in_threads_of_their_own(models):
    runs = [Runner(models[family], device="cuda") for family in ("bert", "roberta")]
    sizes = range(1, len(TEXTS))
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda run: [run(TEXTS[:n])[-1] for n in sizes], runs))
    for run, vectors in zip(runs, found, strict=True):
        assert worst_error(vectors, run(TEXTS[:-1])) < 1e-5


def test_the_next_texts_are_tokenized_before_the_last_outputs_are_awaited(
    models, graphs, monkeypatch
):
    run, events = Runner(models["bert"], device="cpu"), []
    expected, start, rows = run(TEXTS), GpuNative.start, Tokenizer.rows

    def starting(*arguments):
        fetch = start(*arguments)
        events.append("start")
        return lambda: events.append("wait") or fetch()

    monkeypatch.setattr(text_model, "CHUNK_CHARACTERS", 600)
    monkeypatch.setattr(GpuNative, "start", starting)
    monkeypatch.setattr(Tokenizer, "rows", lambda *a, **k: events.append("read") or rows(*a, **k))
    assert worst_error(run(TEXTS), expected) < 1e-5
    assert " ".join(events) == "read start read start wait read start wait wait"


def test_without_graphs_auto_takes_packed(models, graphs):
    graphs.error = RuntimeError("operation not permitted")
    with pytest.raises(UnsupportedModelError, match=r"cannot be captured \(operation not"):
        Runner(models["bert"], device="cpu", engine="native")
    run = Runner(models["bert"], device="cpu")
    assert (run.engine, run.batch_size) == ("packed", 32)


def test_without_a_working_triton_auto_takes_packed(models, graphs, monkeypatch):
    from transformerbench.kernels import encoder_triton

    def without_a_compiler(*_):
        raise RuntimeError("Failed to find C compiler.")

    for module, name, fault, reason in [
        (encoder_triton, "add_gelu", without_a_compiler, "Triton does not work here .Failed to"),
        (gpu, "find_spec", lambda _: None, "needs Triton"),
    ]:
        monkeypatch.setattr(module, name, fault)
        with pytest.raises(UnsupportedModelError, match=reason):
            Runner(models["bert"], device="cpu", engine="native")
        assert Runner(models["bert"], device="cpu").engine == "packed"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("family", "dtype", "reason"), [("gpt2", "fp16", "not gpt2"), ("bert", "int8", "no int8")]
)
def test_what_it_cannot_run_goes_to_packed(tmp_path, graphs, family, dtype, reason, device):
    folder = save_model(tmp_path, family)
    with pytest.raises(UnsupportedModelError, match=reason):
        Runner(folder, engine="native", dtype=dtype, device=device)
    assert Runner(folder, dtype=dtype, device=device).engine == "packed"
