"""Predicted memory and time, against real steps, published tables and sums done by hand."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoConfig

from lora_memory import real_peak_bytes
from tiny import read_csv, shared
from transformerbench.cli.main import main
from transformerbench.errors import UnsupportedModelError
from transformerbench.measure.device import Device
from transformerbench.measure.worker import Workers
from transformerbench.simulator import timing
from transformerbench.simulator.catalogue import GpuSpec, find_gpu
from transformerbench.simulator.changes import changes
from transformerbench.simulator.memory import MIB, memory_on, partial_sums_bytes
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.recorded_step import OperatorKind, Recording
from transformerbench.simulator.records import Workload
from transformerbench.simulator.workload_step import WorkloadStep, build_model

WIDTH, WIDE, HEADS, LAYERS = 64, 256, 4, 2
BARE = Workload(optimizer="none", head="masked-lm")
INFERENCE = Workload(mode="inference", optimizer="none")
T4, A100 = find_gpu("T4"), find_gpu("A100 80GB")


def small(family="bert", **changes):
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDE, "num_attention_heads": HEADS}
    sizes |= {"num_hidden_layers": LAYERS, "vocab_size": 2000, "max_position_embeddings": 256}
    return AutoConfig.for_model(family, **sizes | {"bos_token_id": 1, "eos_token_id": 2} | changes)


def one_layer(family="bert", **changes):
    """For tests that trace many steps, since a trace's cost grows with the layers."""
    return small(family, num_hidden_layers=1, **changes)


def gpu_of(mib):
    return T4.model_copy(update={"usable_mib": mib, "context_mib": 0})


@pytest.mark.parametrize(
    ("config", "workload", "rows", "length"),
    [
        (small(), Workload(), 8, 200),
        (small(), Workload(accumulates=True, attention="eager"), 1, 9),
        (small(), BARE, 4, 30),
        (small("gpt2"), Workload(head="causal-lm"), 4, 100),
        (small("gpt2"), BARE.but(head="causal-lm"), 4, 100),
        (small("opt", ffn_dim=WIDE), Workload(optimizer="sgd", gradient_checkpointing=True), 6, 77),
        (small("llama", num_key_value_heads=2), INFERENCE.but(head="causal-lm"), 8, 128),
        (small(), Workload(lora_rank=8), 8, 200),
        (small("gpt2"), Workload(head="causal-lm", lora_rank=4, lora_modules="all-linear"), 4, 100),
        (
            small("llama"),
            Workload(head="causal-lm", lora_rank=16, gradient_checkpointing=True),
            4,
            99,
        ),
    ],
)
def test_the_cpus_predicted_peak_is_the_real_one(config, workload, rows, length):
    torch.set_num_threads(1)
    predicted = Predictor(config, workload).recordings(None).trace(rows, length).peak_bytes()
    assert predicted == pytest.approx(real_peak_bytes(config, workload, rows, length), rel=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "workload",
    [Workload(attention="eager"), Workload(dtype="fp16", head="masked-lm"), BARE.but(dtype="fp16")],
)
def test_the_predicted_peak_is_the_real_one_on_cuda(workload):
    config = small(hidden_size=512, intermediate_size=2048)
    chip, allocated, reserved = Workers(__name__, "cuda").call("cuda_peaks", config, workload)
    gpu = A100.model_copy(update=chip | {"context_mib": 0})
    memory = memory_on(Predictor(config, workload).recordings(gpu).at(64, 250), gpu)
    assert memory.allocated_mib == pytest.approx(allocated, rel=0.02)
    assert memory.used_mib == pytest.approx(reserved, rel=0.08)


def cuda_peaks(config, workload):
    Device("cuda", 1)
    with torch.device("cuda"):
        step = WorkloadStep(build_model(config, workload), workload)
    inputs = step.batch(64, 250)
    for _ in range(3):
        step(inputs)
    gpu = torch.cuda.get_device_properties()
    chip = {
        "capability": gpu.major + gpu.minor / 10,
        "multiprocessors": gpu.multi_processor_count,
    }
    return chip, torch.cuda.max_memory_allocated() / MIB, torch.cuda.max_memory_reserved() / MIB


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_distilberts_published_peaks_are_met(attention):
    gpu, workload = find_gpu("RTX 2060"), BARE.but(dtype="fp16", attention=attention)
    rows = read_csv(shared("gpu/distilbert_rtx2060.csv"))
    recordings = Predictor(AutoConfig.for_model("distilbert"), workload).recordings(gpu)
    for row in (rows[0], rows[-1]):
        memory = memory_on(recordings.trace(int(row["batch_size"]), int(row["seq_len"])), gpu)
        published = float(row[f"{attention}_peak_mb"]) * 1e6 / MIB
        assert memory.allocated_mib == pytest.approx(published, rel=0.03)


@pytest.mark.parametrize(
    ("workload", "weights", "gradients", "optimizer"),
    [
        (Workload(), 4, 4, 8),
        (Workload(dtype="fp16"), 4, 4, 8),
        (Workload(optimizer="sgd"), 4, 4, 0),
        (Workload(dtype="fp16", optimizer="none"), 2, 2, 0),
        (INFERENCE.but(dtype="fp16"), 2, 0, 0),
    ],
)
def test_a_parameter_costs_the_bytes_that_everyone_knows(workload, weights, gradients, optimizer):
    config = one_layer(vocab_size=50_000)  # so that the gradient of the embeddings is the peak
    count = sum(weight.numel() for weight in build_model(config, workload).parameters())
    memory = memory_on(Predictor(config, workload).recordings(T4).trace(1, 2), T4)
    parts = [memory.weights_mib, memory.gradients_mib, memory.optimizer_mib]
    assert [part * MIB / count for part in parts] == pytest.approx(
        [weights, gradients, optimizer], rel=0.01
    )
    assert sum(parts) + memory.activations_mib + memory.overhead_mib == pytest.approx(
        memory.used_mib
    )
    assert memory.used_mib >= memory.allocated_mib + T4.context


@pytest.mark.parametrize(
    ("gpu", "workload", "family", "fused"),
    [
        ("K80", Workload(), "bert", False),
        ("T4", Workload(), "bert", True),
        ("T4", Workload(attention="eager"), "bert", False),
        # Without a mask, shared heads reach torch as they are, and only flash attention takes them.
        ("T4", BARE.but(head="causal-lm", dtype="fp16"), "llama", False),
        ("L4", BARE.but(head="causal-lm", dtype="fp16"), "llama", True),
    ],
)
def test_attention_is_fused_where_the_gpu_would_fuse_it(gpu, workload, family, fused):
    config = small(family, num_key_value_heads=2)
    recording = Predictor(config, workload).recordings(find_gpu(gpu)).trace(2, 256)
    assert (
        np.isin(recording.kinds, [OperatorKind.ATTENTION, OperatorKind.FLASH]).sum()
        == 2 * LAYERS * fused
    )
    assert (4 * 2 * HEADS * 256**2 in recording.sizes) != fused  # the scores, in fp32


def test_under_cudas_autocast_a_layer_keeps_seven_bytes_for_each_score():
    """The softmax in fp32, a byte of dropout's mask, and a copy in bf16 for the next matmul."""

    def kept(layers):
        workload = Workload(dtype="bf16", attention="eager")
        recordings = Predictor(small(num_hidden_layers=layers), workload).recordings(A100)
        a, b, c = (recordings.trace(64, length).peak_bytes() for length in (128, 192, 256))
        return (a - 2 * b + c) / 2 / 64**2 / (64 * HEADS)  # the parabola's square term

    assert kept(3) - kept(2) == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize(
    ("rows", "columns", "mib"),
    [(2048, 768, 12), (2048, 3072, 48), (2048, 50_368, 147.5625), (1000, 768, 0)],
)
def test_a_sum_down_a_matrix_borrows_what_an_h100_was_seen_to(rows, columns, mib):
    assert partial_sums_bytes(rows, columns, find_gpu("H100")) == mib * MIB


def test_a_single_row_has_no_padding_and_so_no_mask():
    recordings = Predictor(one_layer("gpt2"), INFERENCE.but(dtype="fp16")).recordings(A100)
    assert [250**2 * rows in recordings.trace(rows, 250).sizes for rows in (1, 2)] == [False, True]


def test_no_layer_is_dropped():
    flops = [
        Predictor(one_layer("opt", layerdrop=share), Workload())
        .recordings(T4)
        .trace(2, 8)
        .flops.sum()
        for share in (0.0, 0.99)
    ]
    assert flops[0] == flops[1]


def test_flops_are_those_of_the_textbook():
    rows, length = 3, 40
    layer = 2 * rows * length * (4 * WIDTH**2 + 2 * WIDTH * WIDE) + 4 * rows * length**2 * WIDTH
    forward = LAYERS * layer + 2 * rows * (WIDTH**2 + 2 * WIDTH)
    recomputed = LAYERS * 2 * rows * length**2 * WIDTH  # by fused attention's backward pass
    for workload, flops in (
        (INFERENCE, forward),
        (Workload(attention="eager"), 3 * forward),
        (Workload(), 3 * forward + recomputed),
    ):
        assert Predictor(small(), workload).recordings(T4).trace(rows, length).flops.sum() == flops


@pytest.mark.parametrize("rows", [1, 13])
def test_an_interpolated_recording_is_the_traced_one(rows):
    recordings = Predictor(one_layer(), Workload(attention="eager", dtype="fp16")).recordings(T4)
    interpolated, traced = recordings.at(rows, 72), recordings.trace(rows, 72)
    assert recordings.interpolates(rows)
    assert interpolated.same_structure(traced)
    for amount in ("sizes", "flops", "traffic"):
        assert getattr(interpolated, amount) == pytest.approx(getattr(traced, amount))


def test_a_model_whose_step_changes_with_the_length_is_traced_at_each_point():
    config = one_layer("mistral", sliding_window=100, num_key_value_heads=HEADS)
    recordings = Predictor(config, BARE.but(head="causal-lm")).recordings(T4)
    assert not recordings.interpolates(4)
    assert recordings.at(4, 50) is recordings.trace(4, 50)


@pytest.mark.parametrize(
    "config",
    [
        one_layer("mixtral", num_key_value_heads=2),
        one_layer("bart", decoder_layers=1, decoder_attention_heads=2),
        one_layer("longformer", attention_window=16),
    ],
    ids=lambda config: config.model_type,
)
def test_experts_decoders_and_models_that_read_their_masks_are_traced(config):
    predicted = Predictor(config, Workload()).recordings(None).trace(4, 64).peak_bytes()
    assert predicted == pytest.approx(real_peak_bytes(config, Workload(), 4, 64), rel=0.02)


def test_a_head_that_the_model_lacks_is_named():
    with pytest.raises(UnsupportedModelError, match="gpt2 models have no masked-lm head"):
        Predictor(small("gpt2"), BARE)


@pytest.fixture(scope="module")
def eager():
    return Predictor(one_layer(), Workload(attention="eager"))


def test_the_frontier_lies_between_a_fit_and_a_failure(eager):
    gpu, at = gpu_of(200), eager.recordings(T4).trace
    found = eager.frontier(gpu, 64)
    assert found.shortest_failure == found.longest_fit + 1
    assert memory_on(at(64, found.longest_fit), gpu).used_mib <= 200
    assert memory_on(at(64, found.shortest_failure), gpu).used_mib > 200
    ends = [eager.frontier(gpu_of(mib), 64) for mib in (10, 10_000)]
    assert [(end.longest_fit, end.shortest_failure) for end in ends] == [(0, 1), (256, None)]


def test_changes_fit_and_go_from_the_most_harmless(eager):
    gpu = gpu_of(250)
    found = list(changes(eager, gpu, 64, 256))
    words = [change.words for change in found]
    assert words[:2] == ["fused attention", "batch 32, accumulating 2 times"]
    assert words[-2:] == [f"length {eager.frontier(gpu, 64, 256).longest_fit}", "the RTX 2060"]
    assert all(change.used_mib <= 250 for change in found[:-1])


def test_settings_change_together_only_where_no_one_is_enough():
    predictor = Predictor(one_layer(max_position_embeddings=2048), Workload(attention="eager"))
    first = next(changes(predictor, gpu_of(70), 2, 2048))
    assert first.words.startswith("fused attention + batch ")
    assert first.used_mib <= 70


def recording_of(*operators):
    kinds, halved, flops, traffic = map(np.array, zip(*operators, strict=True))
    none = np.array([])
    return Recording([], none, none, kinds, halved, 1.0 * flops, 1.0 * traffic, none, none)


def test_a_step_takes_its_arithmetic_its_traffic_or_the_hosts_time():
    gpu = GpuSpec(
        name="x", memory_gb=1, gb_per_s=100, fp32_tflops=10, tf32_tflops=50, fp16_tflops=100
    )

    def seconds(*operators, dtype="fp16"):
        return timing.step_seconds(recording_of(*operators), gpu, dtype, (0.8, 0.5))

    matmul = (OperatorKind.MATMUL, True, 100e12, 1e9)
    assert seconds(matmul, matmul) == pytest.approx(4, rel=1e-4)
    assert seconds((OperatorKind.MATMUL, False, 8e12, 0)) == pytest.approx(1, rel=1e-4)
    assert seconds((OperatorKind.MATMUL, False, 25e12, 0), dtype="tf32") == pytest.approx(
        1, rel=1e-4
    )
    fused = seconds((OperatorKind.ATTENTION, True, 50e12, 0))
    assert fused == pytest.approx(1 / timing.FUSED_SHARE[True], rel=1e-4)
    flash = seconds((OperatorKind.FLASH, True, 50e12, 0))
    assert flash == pytest.approx(1 / timing.FLASH_SHARE, rel=1e-4)
    assert seconds((OperatorKind.UNALIGNED, True, 10e12, 0)) == pytest.approx(
        1 / timing.UNALIGNED_SPEEDUP, rel=1e-3
    )
    moving = seconds((OperatorKind.TRAFFIC, False, 0, 100e9))
    assert moving == pytest.approx(1 / timing.BANDWIDTH_SHARE, rel=1e-4)
    idle = [(OperatorKind.TRAFFIC, False, 0, 0)] * 10_000
    launching = len(idle) * timing.HOST_SECONDS
    assert seconds(*idle) == pytest.approx(launching, rel=1e-3)
    # Launches hide behind a long kernel before them, but not behind one after them.
    assert seconds(matmul, *idle) == pytest.approx(2 + len(idle) * timing.KERNEL_SECONDS, rel=1e-3)
    assert seconds(*idle, matmul) == pytest.approx(2 + launching, rel=1e-3)


@pytest.fixture
def fit(here, in_this_process, capsys):
    """The command, on a folder that holds nothing but a config."""
    one_layer().save_pretrained("my model")

    def run(options):
        main(["fit", "my model", "--gpu", "t4", *options.split()])
        return capsys.readouterr().out

    return run


def test_fit_gives_the_promised_keys(fit):
    found = json.loads(fit("--batch-size 8 --length 256 --dtype FP16 --optimizer none --json"))
    workload = Workload(dtype="fp16", optimizer="none")
    expected = memory_on(Predictor(one_layer(), workload).recordings(T4).trace(8, 256), T4)
    assert found["allocated_mib"] == pytest.approx(expected.allocated_mib, rel=1e-3)
    assert found["allocated_mib"] < found["used_mib"] < found["capacity_mib"] == 15_079
    assert (found["fits"], found["longest_fit"], found["changes"]) == (True, 256, [])
    assert found["step_ms_low"] < found["step_ms"] < found["step_ms_high"]
    assert (found["source"], found["efficiency_basis"]) == ("predicted", "assumed")


def test_fit_says_what_would_fit_instead(fit):
    said = fit("--batch-size 8192 --length 256 --attention eager --inference")
    assert "nothing here was measured" in said
    assert "no: it needs" in said
    assert "fused attention" in said
    assert "calibrated" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--length 257", "at most 256 tokens"),
        ("--length 8 --dtype bf16", "the T4 has no advertised bf16 FLOP/s"),
        ("--length 8 --gpu t5", "not in the GPU catalogue"),
        ("--length 8 --inference --optimizer adamw", "--inference cannot be combined"),
        ("--length 8 --new-tokens 4 --lora 8", "--new-tokens cannot be combined"),
        ("--length 8 --weights nf4", "only with LoRA. Add --lora"),
        ("--length 8 --weights fp16 --dtype fp32", "fp16 weights need the dtype fp16"),
        ("--length 8 --lora-modules query", "needs --lora"),
        ("--length 8 --lora 8 --lora-modules qery", "no linear layer called 'qery'.*query'[?]$"),
        ("--length 250 --new-tokens 7", "at most 249 tokens beside 7 new ones"),
        ("--length 8 --gpu {name:Mine,memory_gb:8}", "give its gb_per_s, fp32_tflops"),
    ],
)
def test_fit_refuses_what_it_cannot_answer(fit, options, message):
    with pytest.raises(SystemExit, match=message):
        fit(f"--batch-size 8 {options}")
