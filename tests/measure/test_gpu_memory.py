"""What counts towards a peak on a GPU, and which errors mean that memory ran out."""

import gc
import weakref

import numpy as np
import pytest
import torch

from fake_cuda import CONTEXT, OTHER_PROGRAMS, TOTAL, FakeCuda
from jobs import call_here, job, run_as_script, take_few_samples
from tiny import labelled_rows, save_model
from transformerbench import api
from transformerbench.engines import matmul
from transformerbench.engines.padded import Padded
from transformerbench.errors import UserError
from transformerbench.experiments.inference import worker as inference_worker
from transformerbench.experiments.inference.run import measure_inference
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.device import CudaMemory, Device
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.worker import Workers
from transformerbench.models import text_model
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome, read_failure

# As torch 2.11 words them.
ASSERTION = (
    'NVML_SUCCESS == {} INTERNAL ASSERT FAILED at "/pytorch/c10/cuda/{}.cpp":1165, '
    "please report a bug to PyTorch. "
)
ON_MIG = ASSERTION.format("r", "CUDACachingAllocator")


def test_the_peak_holds_the_context_torchs_pools_and_other_libraries(monkeypatch, nvml):
    cuda = FakeCuda(monkeypatch, nvml)
    memory = CudaMemory(visible_gpu())
    cuda.reserve(900)
    cuda.reserve(-600)
    cuda.outside_torch = 50
    assert memory.peak_mib() == CONTEXT + 900 + 50
    assert (memory.context_mib, memory.room_mib) == (CONTEXT, TOTAL - OTHER_PROGRAMS)


def test_without_nvmls_memory_the_peak_errs_on_the_high_side(monkeypatch, nvml):
    cuda = FakeCuda(monkeypatch, nvml, nvml_knows_memory=False)
    memory = CudaMemory(visible_gpu())
    cuda.reserve(900)
    assert memory.peak_mib() == OTHER_PROGRAMS + CONTEXT + 900


@pytest.mark.parametrize(
    ("reserving", "outside_torch", "peak"),
    [([220, -440], 0, 660), ([300], 0, 740), ([], 1024, 1464)],
    ids=["converting the weights", "recording CUDA graphs", "ONNX Runtime's arena"],
)
def test_an_engines_peak_includes_setting_it_up(
    here, models, monkeypatch, nvml, reserving, outside_torch, peak
):
    """The fp32 weights take 440 MiB."""
    cuda = FakeCuda(monkeypatch, nvml)

    def on_the_stand_in(*arguments):
        device = Device(*arguments)
        cuda.context = cuda.reserved = cuda.peak_reserved = cuda.outside_torch = 0
        device.cuda_memory = CudaMemory(gpu)
        device.forget_peak = torch.cuda.reset_peak_memory_stats
        cuda.reserve(440)
        return device

    def prepare(*_):
        cuda.outside_torch = outside_torch
        for mib in reserving:
            cuda.reserve(mib)

    gpu = visible_gpu()
    take_few_samples(monkeypatch)
    monkeypatch.setattr(Workers, "call", call_here)
    monkeypatch.setattr(inference_worker, "Device", on_the_stand_in)
    monkeypatch.setattr(Padded, "prepare", prepare)
    settings = {"engines": ["padded"], "repeats": 1, "requests": 0}
    spec = job(models["bert"], labelled_rows(4), settings)
    assert measure_inference(spec, Progress()).candidates[0].peak_mib == CONTEXT + peak


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
def test_a_runner_frees_the_fp32_weights_that_it_has_converted(models, monkeypatch, dtype):
    loaded = []

    def load(*arguments, real=text_model.load_for):
        monkeypatch.setattr(matmul, "onednn_is_quicker", lambda _: False)  # as on a GPU
        model = real(*arguments)
        weight = model.encoder.layer[0].output.dense.weight
        loaded.append(weakref.ref(weight.untyped_storage()))
        return model

    monkeypatch.setattr(text_model, "load_for", load)
    runner = api.Runner(models["bert"], dtype=dtype, device="cpu", weights="random")
    gc.collect()
    assert loaded[0]() is None
    assert runner(["w1"]).shape == (1, 32)


def peak_and_drivers_count(folder, engine):
    gpu = visible_gpu()
    before, device = gpu.memory_used_mib(), Device("cuda", 1)
    runner = api.Runner(folder, engine=engine, dtype="fp16", batch_size=4096)
    for _ in range(3):  # the third call replays a CUDA graph
        runner([text for text, _ in labelled_rows(4096)])
    return device.peak_mib(), gpu.memory_used_mib() - before


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["packed", "compiled"])
def test_the_peak_on_cuda_covers_what_the_driver_counts(tmp_path, engine):
    folder = save_model(tmp_path, num_hidden_layers=1, hidden_size=512, intermediate_size=4096)
    peak, held = Workers(__name__, "cuda").call("peak_and_drivers_count", folder, engine)
    assert 0.98 * held <= peak <= 1.5 * held


def outcome_of(error):
    with recording_status(outcome := Outcome()):
        raise error
    return outcome


@pytest.mark.parametrize("call", ["r", "DriverAPI::get()->nvmlInit_v2_()"])
def test_the_allocators_assertion_on_mig_means_out_of_memory(call):
    outcome = outcome_of(RuntimeError(ASSERTION.format(call, "CUDACachingAllocator")))
    assert outcome.status == "out_of_memory"
    assert outcome.reason.startswith("CUDA out of memory")


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(ASSERTION.format("DriverAPI::get()->nvmlInit_v2_()", "PeerToPeerAccess")),
        UserError("The text 'out of memory' gives no tokens."),
    ],
)
def test_other_errors_are_not_taken_for_a_lack_of_memory(error):
    with pytest.raises(type(error)):
        outcome_of(error)


def test_onnx_runtimes_own_error_means_out_of_memory():
    onnx, onnxruntime = map(pytest.importorskip, ("onnx", "onnxruntime"))
    make, kinds = onnx.helper, onnx.TensorProto
    graph = make.make_graph(
        [make.make_node("ConstantOfShape", ["shape"], ["zeros"])],
        "zeros",
        [make.make_tensor_value_info("shape", kinds.INT64, [1])],
        [make.make_tensor_value_info("zeros", kinds.FLOAT, None)],
    )
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", 18)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    with recording_status(outcome := Outcome()):
        session.run(None, {"shape": np.array([2**48])})
    assert outcome.status == "out_of_memory"
    assert outcome.reason == (
        "ONNX Runtime ran out of memory: Failed to allocate memory for requested buffer of size "
        f"{4 * 2**48}"
    )


def test_a_job_that_dies_of_a_lack_of_memory_says_so(here, models, monkeypatch):
    def work(*_):
        raise RuntimeError(ON_MIG)

    spec = job(models["bert"], labelled_rows(2), {})
    with pytest.raises(RuntimeError):
        run_as_script(work, spec, monkeypatch)
    assert read_failure(spec.record).status == "out_of_memory"
