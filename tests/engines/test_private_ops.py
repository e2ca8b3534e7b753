"""A torch whose private operators are gone or changed, and a Mac's, which lacks oneDNN."""

import multiprocessing
from functools import cache

import pytest
import torch

from engine_checks import GpuKernels, error_of, rows_of
from transformerbench.checkpoints.loading import load_encoder
from transformerbench.engines import matmul, onnx
from transformerbench.engines.packed import Packed
from transformerbench.engines.varlen import best_route, working_route
from transformerbench.errors import UnsupportedModelError
from transformerbench.measure import peaks_worker, worker
from transformerbench.measure.device import Device, lacking
from transformerbench.measure.worker import Workers

M1 = {"architecture": "arm64", "neon": True, "dot": True, "fp16_arith": True, "bf16": False}


def missing(_):
    raise AttributeError("no such operator")


def other_arguments(real):
    return real(*[None] * 9)


def other_result(real):
    output = real()
    return [2 * output[0]] if isinstance(output, tuple) else 2 * output


def change(monkeypatch, owner, name, fault):
    real = getattr(owner, name)

    def changed(*args, **kwargs):
        return fault(lambda *more: real(*args, *more, **kwargs))

    monkeypatch.setattr(owner, name, changed)


@pytest.fixture(autouse=True)
def untested_operators(monkeypatch):
    for name in ("largest_int8_weight", "onednn_is_quicker"):
        monkeypatch.setattr(matmul, name, cache(getattr(matmul, name).__wrapped__))


@pytest.fixture
def bert(models):
    return load_encoder(models["bert"], False, 0, "cpu"), rows_of(models["bert"])


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *(("_linear_pointwise", fault) for fault in (missing, other_arguments, other_result)),
        *(("_reorder_linear_weight", fault) for fault in (missing, other_arguments)),
    ],
)
def test_without_onednns_linear_layer_packed_uses_the_plain_one(bert, monkeypatch, name, fault):
    monkeypatch.setattr(matmul, "CLEAR_LEAD", float("inf"))  # so speed decides nothing
    assert matmul.onednn_is_quicker(torch.float32) == torch.backends.mkldnn.is_available()
    matmul.onednn_is_quicker.cache_clear()
    change(monkeypatch, torch.ops.mkldnn, name, fault)
    assert error_of(*bert, "packed") < 1e-5


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        *(("qlinear_pointwise", fault) for fault in (missing, other_arguments, other_result)),
        *(("qlinear_prepack", fault) for fault in (missing, other_arguments)),
    ],
)
def test_without_its_operators_int8_is_skipped(bert, monkeypatch, name, fault):
    change(monkeypatch, torch.ops.onednn, name, fault)
    with pytest.raises(
        UnsupportedModelError, match="int8 matrix multiplication of torch"
    ) as caught:
        error_of(*bert, "packed", dtype="int8")
    # What the operator raised stays in the chain, where a passing fault can be recognised.
    assert (caught.value.__cause__.__cause__ is None) == (fault is other_result)
    assert peaks_worker._laid_out("int8") is None


def test_without_its_operator_the_int8_peak_is_skipped(monkeypatch):
    monkeypatch.delattr(torch, "_int_mm")
    ((probe, work),) = peaks_worker._products(Device("cpu", 1), "int8")
    assert (probe.status, work) == ("skipped", None)


@pytest.mark.parametrize("fault", [missing, other_arguments, other_result])
def test_packed_attention_falls_back_one_route_at_a_time(bert, monkeypatch, fault):
    monkeypatch.setattr("transformerbench.engines.varlen.best_route", lambda *_: "flash")
    with GpuKernels():
        assert Packed(bert[0], 4).route == "flash"
        for broken, route in (("flash", "efficient"), ("efficient", "runs")):
            change(monkeypatch, torch.ops.aten, f"_{broken}_attention_forward", fault)
            with pytest.warns(UserWarning, match="attention of torch .* does not work here"):
                assert Packed(bert[0], 4).route == route
                assert error_of(*bert, "packed") < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_best_attention_passes_its_test_on_cuda(dtype):
    best = best_route(torch.cuda.get_device_capability(), dtype)
    assert working_route(best, torch.device("cuda"), dtype) == best


def start_method():
    return multiprocessing.get_start_method()


@pytest.mark.slow
def test_workers_are_forked_unless_torch_cannot_tell_whether_cuda_started(monkeypatch):
    assert Workers(__name__, "cuda").call("start_method") == "forkserver"
    monkeypatch.delattr(torch.cuda, "_is_in_bad_fork")
    for method, refused in (("forkserver", True), ("spawn", False)):
        monkeypatch.setattr(multiprocessing, "get_start_method", lambda *_, m=method, **__: m)
        assert worker._cuda_may_have_started() == refused


@pytest.mark.parametrize(("bf16", "lacked"), [(False, ["bf16"]), (True, [])], ids=["M1", "M2"])
def test_a_mac_has_the_half_precision_that_its_processor_has(monkeypatch, bf16, lacked):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: M1 | {"bf16": bf16})
    assert [dtype for dtype in ("fp32", "fp16", "bf16") if lacking("cpu", dtype)] == lacked


@pytest.mark.slow
def test_onnx_runtimes_int8_needs_no_onednn(bert, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    with pytest.raises(UnsupportedModelError, match="oneDNN"):
        error_of(*bert, "sorted", dtype="int8")
    assert 1e-5 < error_of(*bert, "onnxruntime", dtype="int8") < 4e-2


@pytest.mark.parametrize(
    ("cpu", "seven_bits"),
    [
        (M1, False),
        ({"architecture": "x86_64", "avx2": True, "avx_vnni": False}, True),
        ({"architecture": "x86_64", "avx512_vnni": True}, False),
    ],
)
def test_onnx_runtime_gets_seven_bit_weights_only_on_x86_without_vnni(monkeypatch, cpu, seven_bits):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert onnx.int8_sums_overflow() == seven_bits
