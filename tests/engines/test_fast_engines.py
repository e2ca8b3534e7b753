"""Dtypes, heads, fused layers, the routes of packed attention, and the engines that compile."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import BertConfig

from engine_checks import Calls, GpuKernels, error_of, plain_outputs, rows_of
from tiny import DEVICES, FAMILIES, save_model
from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.engines import matmul, onnx
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import cosines, relative_error, same_labels
from transformerbench.engines.registry import ENGINES
from transformerbench.engines.varlen import best_route
from transformerbench.errors import UnsupportedModelError
from transformerbench.measure.device import lacking

SPECIAL_IDS = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
OTHERS = {
    "modernbert": {"local_attention": 6, "classifier_pooling": "mean", **SPECIAL_IDS},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 4},
    "llama": {"num_key_value_heads": 1},
    "albert": {"embedding_size": 16},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", [*FAMILIES, *OTHERS])
def test_every_kind_of_head_gives_its_own_logits_when_packed(tmp_path, family, device):
    folder = save_model(tmp_path, family, **OTHERS.get(family, {}))
    model = load_classifier(folder, False, 0, device, 3).eval()
    for name in ("sorted", "packed"):
        assert error_of(model, rows_of(folder), name) < 1e-4


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["sorted", "packed"])
@pytest.mark.parametrize(
    ("dtype", "most"), [("tf32", 2e-3), ("fp16", 2e-3), ("bf16", 2e-2), ("int8", 4e-2)]
)
def test_a_lossy_dtype_is_near_fp32_and_leaves_the_model_alone(models, device, name, dtype, most):
    if dtype == "tf32" and (lack := lacking(device, dtype)):
        pytest.skip(lack)
    for family in ("bert", "gpt2"):
        model, rows = load_encoder(models[family], False, 0, device), rows_of(models[family])
        before = plain_outputs(model, rows)
        assert 1e-5 < error_of(model, rows, name, dtype=dtype) < most
        assert torch.equal(plain_outputs(model, rows), before)


@pytest.mark.parametrize("quicker", [True, False])
def test_either_matrix_library_gives_the_same_fused_layers(models, monkeypatch, quicker):
    monkeypatch.setattr(matmul, "onednn_is_quicker", lambda _: quicker)
    for family in FAMILIES:
        model = load_encoder(models[family], False, 0, "cpu")
        assert error_of(model, rows_of(models[family]), "packed") < 1e-5


@pytest.mark.parametrize("device", DEVICES)
def test_int8_keeps_a_small_token_beside_a_huge_one(device):
    torch.manual_seed(0)
    weight, bias = torch.randn(24, 64, device=device), torch.zeros(24, device=device)
    activations = torch.randn(3, 64, device=device) * torch.tensor(
        [[1e-3], [1e4], [0]], device=device
    )
    output, exact = (
        matmul.Int8Linear(weight, bias, None)(activations).cpu(),
        (activations @ weight.T).cpu(),
    )
    assert max(map(relative_error, output[:2].numpy(), exact[:2].numpy())) < 0.03
    assert not output[2].any()


@pytest.fixture
def two_threads():
    """Put back afterwards, since idle threads spin and slow every later test."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_eager_attention_and_threads_hold_only_for_their_engine(models, two_threads):
    model, rows = load_encoder(models["bert"], False, 0, "cpu"), rows_of(models["bert"])
    engine, seen = ENGINES["sorted"](model, 32, Options(attention="eager", threads=1)), []
    engine.runs.register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    with Calls() as calls:
        engine(rows)
    assert (seen, torch.get_num_threads()) == ([1], 2)
    assert not any("attention" in name for name in calls.names)
    assert model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("route", ["flash", "efficient"])
@pytest.mark.parametrize("family", ["bert", "gpt2", "modernbert", "mistral", "llama"])
def test_the_gpus_routes_get_the_right_arguments(tmp_path, family, route):
    folder = save_model(tmp_path, family, **OTHERS.get(family, {}))
    with GpuKernels() as calls:
        assert (
            error_of(load_encoder(folder, False, 0, "cpu"), rows_of(folder), "packed", route=route)
            < 1e-5
        )
    assert f"_{route}_attention_forward" in calls.names


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["flash", "efficient", "runs"])
@pytest.mark.parametrize("family", ["bert", "gpt2", "modernbert", "mistral", "llama"])
def test_each_route_is_right_on_cuda(tmp_path, family, route):
    if route == "flash" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs Ampere")
    folder = save_model(tmp_path, family, **OTHERS.get(family, {}))
    model = load_encoder(folder, False, 0, "cuda")
    assert error_of(model, rows_of(folder), "packed", route=route, dtype="fp16") < 3e-3


def test_a_t4_takes_the_memory_efficient_kernel():
    dtypes = (torch.float32, torch.float16, torch.bfloat16)
    assert [best_route((7, 5), dtype) for dtype in dtypes] == ["efficient", "efficient", "runs"]
    assert [best_route((8, 0), dtype) for dtype in dtypes] == ["efficient", "flash", "flash"]
    assert {best_route(old, torch.float32) for old in (None, (3, 7))} == {"runs"}


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_reads_no_value_back_between_batches(models, family):
    engine = ENGINES["packed"](load_encoder(models[family], False, 0, "cpu"), 4)
    engine.prepare(rows := rows_of(models[family]))
    with Calls() as calls:
        engine(rows)
    assert not {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal"} & set(calls.names)


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_packed_never_waits_for_cuda_between_batches(models, family):
    engine = ENGINES["packed"](load_encoder(models[family], False, 0, "cuda"), 4)
    engine(rows := sorted(rows_of(models[family]), key=len, reverse=True))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            assert len(list(engine.run([rows[:4], rows[4:]]))) == 2
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_packed_batch_keeps_to_its_rows_and_its_tokens(models):
    engine = ENGINES["packed"](load_encoder(models["bert"], False, 0, "cpu"), 3)
    engine.budget = 10
    assert engine.batches([1, 12, 1, 6, 4, 1, 1]) == [[1], [3, 4], [0, 2, 5], [6]]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_engine_compiles_once_for_all_widths(tmp_path, device):
    folder = save_model(tmp_path, num_hidden_layers=1)
    model, rows = load_encoder(folder, False, 0, device), rows_of(folder)
    engine = ENGINES["compiled"](model, 5)
    engine.prepare(rows)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert relative_error(engine(rows).numpy(), plain_outputs(model, rows).numpy()) < 1e-5
    assert [engine.width(length) for length in (1, 9, 33, 34)] == [8, 16, 34, 34]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "dtype", "most"), [("distilbert", "fp32", 1e-5), ("gpt2", "int8", 4e-2)]
)
def test_onnx_runtime_gives_the_models_outputs(models, tmp_path, family, dtype, most):
    pytest.importorskip("onnxruntime")
    model, rows = load_encoder(models[family], False, 0, "cpu"), rows_of(models[family])
    for size in (7, 1):  # the second finds the export in the cache
        assert error_of(model, rows, "onnxruntime", size, dtype=dtype, cache=tmp_path) < most


def test_an_engine_without_its_tools_says_what_to_install(models, monkeypatch):
    model, rows = load_encoder(models["bert"], False, 0, "cpu"), rows_of(models["bert"])
    monkeypatch.setattr(onnx, "NEEDED", ["not_installed"])
    monkeypatch.setenv("CXX", "no-such-compiler")
    for name, advice in {
        "onnxruntime": "pip install onnx onnxscript onnxruntime`",
        "compiled": "compiler",
    }.items():
        with pytest.raises(UnsupportedModelError, match=advice):
            ENGINES[name](model, 4)(rows)


def test_onnx_runtimes_cpu_build_is_replaced_on_a_gpu_and_not_added_to(monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    on_gpu = SimpleNamespace(device=torch.device("cuda"), config=BertConfig(), base_model=None)
    advice = "pip uninstall onnxruntime onnxruntime-gpu` and then `pip install .* onnxruntime-gpu`"
    with pytest.raises(UnsupportedModelError, match=advice):
        ENGINES["onnxruntime"](on_gpu, 4).prepare([])


def test_agreement_is_a_cosine_or_the_same_label():
    ours, theirs = np.array([[3.0, 4.0], [-1.0, 2.0]]), np.array([[4.0, 3.0], [1.0, 2.0]])
    assert cosines(ours, theirs) == pytest.approx([0.96, 0.6])
    assert same_labels(ours, theirs, several=False).tolist() == [0, 1]
    assert same_labels(ours, theirs, several=True).tolist() == [1, 0]
