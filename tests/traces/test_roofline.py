"""FLOPs, bytes, peaks and verdicts."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from nvml import Clock
from tiny import DEVICES, FAMILIES, read_csv
from tracing import launch, on_gpu, op, span, totals, traced
from transformerbench.checkpoints.loading import load_classifier
from transformerbench.errors import OutOfMemoryError
from transformerbench.measure import peaks_worker
from transformerbench.measure.device import Device
from transformerbench.measure.records import MeasuredPeaks, PeakProbe
from transformerbench.measure.timer import Timer
from transformerbench.measure.tracing import record
from transformerbench.storage.files import GPU_CATALOGUE
from transformerbench.storage.progress import Progress
from transformerbench.traces.advice import advice, verdict_words
from transformerbench.traces.diagnosis import Diagnosis, imported
from transformerbench.traces.roofline import Peaks, advertised_peaks, measured_peaks
from transformerbench.traces.summary import summarise
from transformerbench.traces.topdown import breakdown
from transformerbench.training.padded import TrainingEngine, TrainingStep

pytestmark = pytest.mark.usefixtures("here")
PEAKS = Peaks("measured", {"fp32": 1e12, "tf32": 8e12}, 1e11, 5e-6, 1e10)
MATMUL = ("aten::mm", 4000, [1000, 1000], [1000, 1000])  # 2 ms at the peak
ADD = ("aten::add", 1500, [10**7], [10**7])  # 1.2 ms at the peak


def recorded(work, model=None, device="cpu", parameters=None):
    work()
    record(work, Device(device, 1), model or torch.nn.Identity(), Path("t.gz"), parameters)
    return summarise(Path("t.gz"), "the trace")


def matrix_flops(found, group=None):
    return sum(x.flops for x in found.lines if x.matrix_dtype and group in (None, x.group))


@pytest.mark.parametrize("device", DEVICES)
def test_fused_attention_is_counted_forward_backward_and_causal(device):
    q = torch.randn(1, 12, 64, 64, device=device, requires_grad=True)

    def count(work):
        return matrix_flops(recorded(work, device=device))

    assert count(lambda: scaled_dot_product_attention(q, q, q)) == 12_582_912
    assert (
        count(lambda: scaled_dot_product_attention(q, q, q, is_causal=True))
        == 12_582_912 * 65 // 128
    )
    assert count(lambda: scaled_dot_product_attention(q, q, q).sum().backward()) == 12_582_912 * 3.5


@pytest.mark.parametrize("device", DEVICES)
def test_bert_bases_flops_match_the_closed_formula(device):
    with torch.device("meta"):  # the weights do not matter, and random ones take seconds to draw
        model = transformers.BertModel(transformers.BertConfig()).eval()
    model.to_empty(device=device)
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().zero_()
    rows, length, hidden = 2, 48, 768
    ids = torch.ones(rows, length, dtype=torch.long, device=device)
    with torch.inference_mode():
        found = recorded(lambda: model(input_ids=ids), model, device)
    attention = 12 * rows * (8 * length * hidden**2 + 4 * length**2 * hidden)
    feed_forward = 12 * rows * 16 * length * hidden**2
    assert imported(found).verdict().flops == pytest.approx(attention + feed_forward, rel=0.01)
    assert matrix_flops(found, "attention") == attention
    assert matrix_flops(found, "feed-forward") == feed_forward


@pytest.mark.parametrize("family", FAMILIES)
def test_a_training_step_does_three_times_the_matmuls_in_the_same_groups(models, family):
    model = load_classifier(models[family], False, 0, "cpu", 2)
    rows = [torch.arange(5, 15).numpy()] * 4
    step = TrainingStep(TrainingEngine(model, "fp32", rows))
    step(rows)
    found = recorded(lambda: step(rows), model, parameters=step.updated_parameters())
    tokens, hidden, layers = 40, 32, 2
    wide = 4 * hidden if family == "gpt2" else 64
    assert matrix_flops(found, "attention") == 3 * layers * tokens * (
        8 * hidden**2 + 4 * 10 * hidden
    )
    assert matrix_flops(found, "feed-forward") == 3 * layers * tokens * 4 * hidden * wide
    (update,) = [line for line in found.lines if line.operator == "aten::_fused_adamw_"]
    assert (update.group, update.bytes) == ("optimizer", 7 * 4 * model.num_parameters())
    groups = {line.operator: line.group for line in found.lines}
    assert groups["aten::native_layer_norm_backward"] == "normalisation"
    assert groups["aten::embedding_dense_backward"] == "embedding"
    assert groups["aten::linalg_vector_norm"] == "optimizer"


def test_matmuls_that_hand_their_work_down_count_once_as_torch_counts_them():
    image = torch.randn(2, 4, 17, 17, requires_grad=True)
    convolution = torch.nn.Conv2d(4, 6, 3, stride=2, padding=1)
    odd = torch.randn(3, 80, 80, dtype=torch.double)[:, ::2, ::2]

    def work():
        convolution(image).sum().backward()
        return odd @ odd, torch.baddbmm(odd, odd, odd)

    with FlopCounterMode(display=False) as counter:
        work()
    assert matrix_flops(recorded(work)) == counter.get_total_flops()


def test_under_autocast_a_matmul_counts_once_in_the_type_that_it_ran_in():
    matrix = torch.randn(64, 64)
    with torch.autocast("cpu", torch.bfloat16):
        found = recorded(lambda: torch.addmm(matrix, matrix, matrix))
    matmuls = [(x.matrix_dtype, x.flops, x.bytes) for x in found.lines if x.matrix_dtype]
    assert matmuls == [("bf16", 2 * 64**3, 4 * 2 * 64**2)]


def test_a_backward_pass_of_ones_own_is_unrated_and_not_overhead():
    found = Diagnosis(traced([op("CompiledFunctionBackward", 0, 900, [9])]), PEAKS, True)
    assert (found.bound, found.verdict().unrated_share) == (None, 1)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_forward_pass_that_is_run_again_keeps_its_groups(models, reentrant):
    model, rows = load_classifier(models["bert"], False, 0, "cpu", 2), [torch.arange(5, 15).numpy()]
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    step = TrainingStep(TrainingEngine(model, "fp32", rows))
    found = recorded(lambda: step(rows), model)
    assert matrix_flops(found, "normalisation") == 0
    assert matrix_flops(found, "feed-forward") == 4 * 2 * 10 * 4 * 32 * 64


def test_a_causal_mask_over_more_keys_than_queries_counts_its_triangle():
    query, key = torch.randn(1, 1, 4, 8), torch.randn(1, 1, 64, 8)
    found = recorded(lambda: scaled_dot_product_attention(query, key, key, is_causal=True))
    assert matrix_flops(found) == 4 * 8 * (1 + 2 + 3 + 4)


def test_a_graph_is_not_told_to_become_one():
    kernels = [span("kernel", "k", 100 * i, 50, 7, correlation=1) for i in range(9)]
    (said,) = advice(
        imported(traced([span("cuda_runtime", "cudaGraphLaunch", -9, 5, correlation=1), *kernels]))
    )
    assert "already launched stands still for 47.1%" in said


def test_bytes_are_each_input_once_and_the_output():
    wide, row, index = torch.ones(100, 50), torch.ones(50, dtype=torch.half), torch.arange(7)

    def work():
        return wide + wide[0].expand(100, 50), wide.sum(), wide.index_select(0, index), row > 0

    found = recorded(lambda: (*work(), wide.T @ wide, torch.cat([wide, wide])))
    moved = {x.operator: x.bytes for x in found.lines}
    assert moved["aten::add"] == 4 * (5000 + 50 + 5000)
    assert moved["aten::sum"] == 4 * 5000
    for work, passes in [(wide.mean, 1), (wide.abs, 2), (lambda: torch.zeros(100, 50), 1)]:
        assert sum(x.bytes or 0 for x in recorded(work).lines) == pytest.approx(
            passes * 20_000, abs=50
        )
    assert moved["aten::index_select"] == 2 * 4 * 7 * 50 + 8 * 7
    assert moved["aten::gt"] == 50 * (2 + 1)
    assert moved["aten::mm"] == 4 * (2 * 5000 + 2500)
    assert moved["aten::cat"] == 4 * 20_000


@pytest.fixture(scope="module", params=DEVICES)
def measured(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "cpu":  # the workloads are in fp32, and a rough peak tells them apart
            patch.setattr(peaks_worker, "DTYPES", {"fp32": torch.float32})
            patch.setattr(peaks_worker, "ROUNDS", 2)
        return request.param, measured_peaks(peaks_worker.probe(request.param, 1, Progress()))


@pytest.mark.parametrize("bound", ["compute", "memory", "overhead"])
def test_workloads_with_a_known_answer_get_it(measured, bound):
    device, peaks = measured
    on_gpu = device == "cuda"
    shapes = {
        "compute": (8192, 8192) if on_gpu else (1500, 1500),
        "memory": (2**28,) if on_gpu else (2**25,),
        "overhead": (4,),
    }
    x = torch.rand(shapes[bound], device=device)
    works = {
        "compute": lambda: x @ x,
        "memory": lambda: x + x,
        "overhead": lambda: [x + x for _ in range(500)],
    }
    assert Diagnosis(recorded(works[bound], device=device), peaks, True).bound == bound


@pytest.mark.gpu
def test_the_peaks_on_cuda_are_plausible():
    peaks, device = measured_peaks(peaks_worker.probe("cuda", 1, Progress())), Device("cuda", 1)
    assert 1e9 < peaks.copy_bytes_per_s < peaks.bytes_per_s
    assert device.lacks("tf32") or peaks.flops_per_s["tf32"] > 0.9 * peaks.flops_per_s["fp32"]
    if claimed := advertised_peaks(device.gpu.name):
        assert 0.5 < peaks.bytes_per_s / claimed.bytes_per_s <= 1
        for dtype in set(claimed.flops_per_s) - {"int8"}:
            assert 0.2 < peaks.flops_per_s[dtype] / claimed.flops_per_s[dtype] < 1.25


def test_the_copy_and_tf32_probes_do_what_they_state(monkeypatch):
    device, precisions = Device("cpu", 1), []
    monkeypatch.setattr(
        torch, "mm", lambda *_, **__: precisions.append(torch.backends.cuda.matmul.fp32_precision)
    )
    for dtype in ("tf32", "fp32"):
        peaks_worker._product(device, dtype, 8)()
    assert precisions == ["tf32", "ieee"]
    device.kind = "meta"
    ((probe, work),) = peaks_worker._copies(device)
    assert probe.amount == work().nbytes


def test_with_little_memory_the_cache_is_not_passed_off_as_memory(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**26))
    with pytest.raises(OutOfMemoryError, match="1,024 MiB"):
        peaks_worker.probe("cpu", 1, Progress())


def test_each_probe_states_the_work_that_it_does(monkeypatch):
    """On a clock that ticks with the work, every peak is the speed of that clock."""

    class Ticking(TorchDispatchMode):
        now = 0.0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            if "mm" in str(operator):
                self.now += 2 * args[0].shape[0] * args[1].numel() / 1e9
            elif "linear_pointwise" in str(operator):
                self.now += 2 * args[0].numel() * result.shape[-1] / 1e9
            elif "xor" in str(operator):  # a part of the int8 matmul
                pass
            elif args and isinstance(args[0], torch.Tensor) and args[0].numel() == 1:
                self.now += 3e-6
            elif not operator.is_view:
                read = [a for a in args if isinstance(a, torch.Tensor)]["copy_" in str(operator) :]
                self.now += sum(t.nbytes for t in [*read, result] if t.dim()) / 2e9
            return result

    def device(*arguments):
        made = Device(*arguments)
        made.timer = Timer(clock=lambda: ticking.now)
        return made

    monkeypatch.setattr(peaks_worker, "Device", device)
    monkeypatch.setattr(peaks_worker, "STREAM_BYTES", 2**22)
    with Ticking() as ticking:
        result = peaks_worker.probe("cpu", 1, Progress())
    per_second = {"matrix": 1e9, "memory": 2e9, "read": 2e9, "launch": 1 / 3e-6}
    for probe in result.probes:
        assert (probe.status == "skipped") == (probe.dtype == "tf32")
        assert [probe.amount / s for s in probe.seconds] == pytest.approx(
            [per_second[probe.quantity]] * len(probe.seconds)
        )
    assert set(measured_peaks(result).flops_per_s) == {"fp32", "fp16", "bf16", "int8"}


def test_the_quickest_of_three_recordings_is_kept():
    clock, device, calls = Clock(), Device("cpu", 1), iter([(0.3, 1), (0.1, 2), (0.2, 3)])
    device.timer = Timer(clock=clock)

    def work():
        seconds, size = next(calls)
        clock.spend(seconds)
        torch.ones(size)

    assert record(work, device, torch.nn.Identity(), Path("t.gz")) == pytest.approx(0.1)
    assert "[2] fp32" in totals(summarise(Path("t.gz"), ""), "shape")


def test_a_peak_is_the_best_call_of_any_size():
    probes = [
        PeakProbe(quantity="matrix", dtype="fp32", amount=100, seconds=[4, 2]),
        PeakProbe(quantity="matrix", dtype="fp32", amount=800, seconds=[20, 40]),
        PeakProbe(quantity="matrix", dtype="tf32", status="skipped"),
        PeakProbe(quantity="memory", amount=60, seconds=[3, 6]),
        PeakProbe(quantity="launch", amount=10, seconds=[5, 7]),
    ]
    assert measured_peaks(MeasuredPeaks(probes=probes)) == Peaks(
        "measured", {"fp32": 50}, 20, 0.5, None
    )
    probes.append(PeakProbe(quantity="read", amount=30, seconds=[2]))
    peaks = measured_peaks(MeasuredPeaks(probes=probes))
    assert (peaks.bytes_per_s, peaks.read_only_bytes_per_s) == (20, 15)


def test_a_verdict_has_its_share_of_the_peak_and_its_gain():
    found = Diagnosis(traced(on_gpu(MATMUL, ADD, ("my::own", 500, [9]))), PEAKS, True)
    keys = ["bound_share", "ceiling_share", "most_gain", "unrated_share", "flops", "bytes"]
    assert [getattr(found.verdict(), key) for key in keys] == pytest.approx(
        [4 / 6, 0.5, 6 / 4, 0.5 / 6, 2.01e9, 1.32e8]
    )
    assert verdict_words(found).startswith(
        "compute-bound: operators limited by arithmetic take 66.7%"
    )
    matmuls, rest = found.roofline()
    keys = ["flops_per_byte", "gflops_per_s", "gb_per_s", "ceiling_share", "most_gain"]
    assert [getattr(matmuls, key) for key in keys] == pytest.approx([2e9 / 12e6, 500, 3, 0.5, 1.5])
    # A quarter of this group's time is of unknown work, so it has no throughput.
    assert (rest.bound, rest.gb_per_s, rest.most_gain) == (
        "memory",
        None,
        pytest.approx(6 / 5.7),
    )
    said = " ".join(advice(found, padding_share=0.4))
    assert said.startswith("Pack the rows: 40.0%")
    assert "Try tf32, whose peak on this device is 8.00 times" in said
    assert "aten::add and others that only pass over memory take 25.0%" in said


def test_a_tf32_kernel_is_held_to_the_tf32_peak():
    events = [
        op("aten::mm", 0, 5, *MATMUL[2:]),
        *launch(1, 1, 9, 500, "sm90_xmma_gemm_f32f32_tf32f32"),
    ]
    assert Diagnosis(traced(events), PEAKS, True).verdict().ceiling_share == pytest.approx(0.5)


def test_a_cache_cannot_promise_a_slowdown():
    verdict = Diagnosis(traced(on_gpu(("aten::add", 600, *ADD[2:]))), PEAKS, True).verdict()
    assert (verdict.bound, verdict.ceiling_share, verdict.most_gain) == ("memory", 1, 1)


def test_waiting_and_copying_get_their_own_advice():
    events = [op("aten::item", 5, 1000), *launch(1, 0, 10, 990, "Memcpy HtoD", bytes=4_950_000)]
    events += [span("cuda_runtime", "cudaStreamSynchronize", 10, 991), *launch(2, 1495, 1500, 10)]
    found = Diagnosis(traced(events), PEAKS, True)
    assert (found.bound, found.verdict().ceiling_share) == ("transfer", pytest.approx(0.5))
    pinned, waiting = advice(found)
    assert "pinned" in pinned
    assert "above all in aten::item" in waiting
    assert "33.3%" in waiting


def test_without_shapes_or_peaks_only_idle_time_gives_a_verdict():
    assert "FLOPs and bytes" in verdict_words(imported(traced(on_gpu(MATMUL[:2]), "Tesla T4")))
    assert "peaks of New GPU are unknown" in verdict_words(
        imported(traced(on_gpu(MATMUL), "New GPU"))
    )
    idle = imported(traced([*launch(1, 0, 10, 100), *launch(2, 900, 910, 100)])).verdict()
    assert (idle.bound, idle.most_gain, idle.ceiling_share) == (
        "overhead",
        pytest.approx(5),
        None,
    )


def test_what_the_profiler_added_is_no_part_of_the_verdict():
    events = [op("aten::mm", 0, 4000, *MATMUL[2:]), op("aten::view", 9000, 0)]
    assert Diagnosis(traced(events), PEAKS, True).bound == "overhead"
    found = Diagnosis(traced(events), PEAKS, True, traced_ms=10, plain_ms=5)
    assert found.idle_ms == pytest.approx(
        {"between operators": 1, "the profiler itself (estimate)": 5}
    )
    assert (found.bound, found.verdict().most_gain) == ("compute", pytest.approx(5 / 3))
    rows = {row.name: row.ms for row in breakdown(found, {"loading": 30, "tokenizing": 2})}
    assert [rows[name] for name in ("wall time", "running", "idle")] == pytest.approx([42, 10, 6])
    hidden = Diagnosis(found.traced, PEAKS, True, traced_ms=10, plain_ms=3)
    assert hidden.idle_ms == pytest.approx({"the profiler, and any real gaps that it hides": 6})


@pytest.mark.parametrize(
    ("name", "gb_per_s"),
    [
        ("Tesla T4", 320),
        ("NVIDIA H100 80GB HBM3", 3350),
        ("NVIDIA H100 PCIe", 2000),
        ("A100-SXM4-40GB", 1555),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        (None, None),
    ],
)
def test_only_the_very_same_gpu_has_advertised_peaks(name, gb_per_s):
    peaks = advertised_peaks(name)
    assert (peaks and peaks.bytes_per_s / 1e9) == gb_per_s


def test_every_gpu_in_the_catalogue_has_a_source_and_names_of_its_own():
    for row in read_csv(GPU_CATALOGUE):
        assert row["source"].startswith("https://")
        for name in row["reported_as"].split("|"):
            assert advertised_peaks(name).bytes_per_s == float(row["gb_per_s"]) * 1e9
