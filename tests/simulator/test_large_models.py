"""LoRA, 4-bit weights, generation and deep models, against sums done by hand and real steps."""

import json
from argparse import Namespace

import numpy as np
import pytest
import torch
from transformers import AutoConfig

from lora_memory import peak_bytes_of
from tiny import read_csv, shared
from transformerbench.cli.fit import _gpu, show_fit
from transformerbench.cli.main import main
from transformerbench.errors import UserError
from transformerbench.simulator import tracer
from transformerbench.simulator.catalogue import catalogue, find_gpu
from transformerbench.simulator.memory import MIB, memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.recorded_step import Stage
from transformerbench.simulator.records import Workload
from transformerbench.simulator.workload_step import build_model
from transformerbench.wording import figure

WIDTH, WIDE, WORDS, HEADS = 128, 256, 1000, 4
A100 = find_gpu("A100 80GB")
LORA = Workload(dtype="bf16", weights="bf16", head="causal-lm", lora_rank=8)
GENERATING = Workload(mode="inference", optimizer="none", head="causal-lm", new_tokens=50)


def llama(layers=1, family="llama", **changes):
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDE, "vocab_size": WORDS}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": HEADS // 2}
    sizes |= {"num_hidden_layers": layers, "max_position_embeddings": 512}
    return AutoConfig.for_model(family, **sizes | changes)


@pytest.mark.parametrize(
    ("weights", "linear_bytes", "other_bytes"), [("bf16", 2, 2), ("fp32", 4, 4), ("nf4", 0.516, 4)]
)
def test_frozen_weights_cost_their_type_and_only_lora_has_an_optimizer(
    weights, linear_bytes, other_bytes
):
    predictor = Predictor(llama(), LORA.but(weights=weights))
    memory = memory_on(predictor.recordings(A100).trace(2, 64), A100)
    linear, other = 3 * WIDTH**2 + 3 * WIDTH * WIDE, 2 * WORDS * WIDTH + 3 * WIDTH
    lora = 8 * (2 * WIDTH + WIDTH + WIDTH // 2)  # on the query, and on the narrower value
    expected = linear * linear_bytes + other * other_bytes + 4 * lora
    assert memory.weights_mib * MIB == pytest.approx(expected, rel=1e-3)
    assert memory.optimizer_mib * MIB == pytest.approx(8 * lora, rel=1e-3)
    assert predictor.as_run().lora_modules == ("q_proj", "v_proj")


def test_the_cache_holds_keys_and_values_for_all_tokens_but_the_last():
    predictor = Predictor(llama(4), GENERATING.but(dtype="fp16", new_tokens=400))
    memory = memory_on(predictor.recordings(A100).trace(16, 10), A100)
    whole = 4 * 2 * 16 * (10 + 399) * (WIDTH // 2) * 2
    # While it grows, one layer's keys or values are there twice.
    assert whole <= memory.cache_mib * MIB <= whole * (1 + 1 / 8)


def test_generating_takes_the_textbooks_flops_and_the_sum_of_its_tokens_times():
    predictor = Predictor(llama(), GENERATING.but(attention="eager"))
    recording = predictor.recordings(A100).trace(3, 20)
    layer, head = 2 * (3 * WIDTH**2 + 3 * WIDTH * WIDE), 2 * WIDTH * WORDS
    prompt = 20 * layer + 4 * 20**2 * WIDTH + head
    tokens = sum(layer + 4 * seen * WIDTH + head for seen in range(21, 70))
    assert predictor.flops(recording) == pytest.approx(3 * (prompt + tokens), rel=1e-3)
    prefill, first, last = (predictor.stage_seconds(A100, recording, stage)[0] for stage in Stage)
    assert predictor.seconds(A100, recording)[0] == pytest.approx(prefill + 49 * (first + last) / 2)


def test_the_cpus_predicted_peak_is_that_of_a_real_generate():
    torch.set_num_threads(1)
    config = llama(6, eos_token_id=None)

    def generate():
        prompt = torch.ones(64, 2, dtype=torch.long)
        model = build_model(config, GENERATING)
        model.generate(prompt, attention_mask=prompt, max_new_tokens=50, do_sample=False)

    real = peak_bytes_of(generate)
    predicted = Predictor(config, GENERATING).recordings(None).trace(64, 2).peak_bytes()
    assert predicted == pytest.approx(real, rel=0.05)


@pytest.mark.parametrize(
    "workload",
    [Workload(), LORA.but(weights="nf4", gradient_checkpointing=True), GENERATING],
    ids=["full", "qlora", "generating"],
)
def test_a_deep_model_made_from_five_layers_is_the_traced_one(workload, monkeypatch):
    monkeypatch.setattr(tracer, "LEAST_DEEP", 8)
    own = tracer.Tracer(llama(8), workload)
    deepened, whole = own.trace("flash", 4, 300), own._whole.trace("flash", 4, 300).recording()
    assert own.checked
    assert own._shallow
    assert np.array_equal(deepened.flops, whole.flops)
    assert deepened.traffic.sum() == pytest.approx(whole.traffic.sum(), rel=0.005)
    assert dict(memory_on(deepened, A100)) == pytest.approx(dict(memory_on(whole, A100)), abs=0.02)


def test_a_model_whose_late_layers_differ_is_not_made_from_its_first():
    kinds = ["full_attention"] * 12 + ["sliding_attention"] * 2
    config = llama(14, "qwen2", layer_types=kinds, use_sliding_window=True, sliding_window=8)
    assert len(tracer.Tracer(config, GENERATING).model.model.layers) == 14


def test_mistrals_published_qlora_step_is_met():
    *_, row = read_csv(shared("gpu/mistral_7b_training_a100.csv"))
    modules = ("q_proj", "k_proj", "v_proj", "o_proj")
    workload = LORA.but(
        weights="nf4", lora_rank=16, lora_modules=modules, gradient_checkpointing=True
    )
    predictor = Predictor(AutoConfig.for_model("mistral"), workload)
    recording = predictor.recordings(A100).trace(8, 4096)
    peak = memory_on(recording, A100).allocated_mib * MIB
    assert peak == pytest.approx(int(row["peak_allocated_bytes"]), rel=0.08)
    speed = 8 * 4096 / predictor.seconds(A100, recording)[0]
    assert speed == pytest.approx(float(row["tokens_per_s"]), rel=0.15)


@pytest.fixture
def fit(here, in_this_process, capsys):
    llama(hidden_size=8192, vocab_size=200_000).save_pretrained("model")  # 3.5 billion weights

    def run(options, *more):
        main(["fit", "model", "--batch-size", "1", "--length", "16", *options.split(), *more])
        return capsys.readouterr()

    return run


def test_without_a_gpu_fit_ranks_the_catalogue_from_the_smallest_that_fits(fit):
    said = fit("--head causal-lm --json")
    found = json.loads(said.out)
    assert (found["smallest"], found["gpus"][0]["gpu"]) == ("A100 PCIe 80GB",) * 2
    fitting = [row["fits"] for row in found["gpus"]]
    assert (len(fitting), fitting) == (len(catalogue()), sorted(fitting, reverse=True))
    assert "Tracing the step" in said.err
    with_lora = fit("--head causal-lm --lora 8 --weights bf16").out
    assert "Smallest   the RTX 4060 Laptop" in with_lora
    assert "To rent    the A10G," in with_lora
    assert "T4" in with_lora.partition("Left out")[2].partition("GPU  ")[0]


def test_fit_describes_a_gpu_of_the_users_own(fit):
    gpu = "{name: Mine, memory_gb: 10, gb_per_s: 100, fp32_tflops: 10, fp16_tflops: 20}"
    found = json.loads(fit("--weights nf4 --new-tokens 11 --json --gpu", gpu).out)
    assert (found["gpu"], found["dtype"], found["capacity_mib"]) == ("Mine", "fp16", 9318)
    assert found["step_ms"] == pytest.approx(found["prefill_ms"] + 10 * found["token_ms"])
    assert found["token_ms"] > 1e3 * 2 * 8192 * 200_000 / 100e9  # it must read the head's weights


def test_fit_gives_the_cost_of_steps_and_warns_of_a_nearly_full_gpu(fit):
    options = "--inference --weights fp16 --gpu"
    found = json.loads(fit(f"--json {options} t4").out)
    gpu = f"{{name:T4,usable_mib:{found['used_mib'] + 10},price_per_hour:3600}}"
    said = fit(options, gpu).out
    assert "barely: it uses" in said
    assert f"Cost       {figure(found['step_ms'])} for 1,000 steps" in said


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        ("t4,l4", "takes one GPU"),
        ("{name: T4, memory: 20}", "Did you mean 'memory_gb'"),
        ("{name: T4, memory_gb: 24576}", "in GB, not in MiB"),
    ],
)
def test_a_mistyped_gpu_is_explained(gpu, message):
    with pytest.raises(UserError, match=message):
        show_fit(Namespace(gpu=gpu))


def test_a_colon_in_a_gpus_value_is_kept():
    gpu = _gpu("{name:T4, source:'https://example.org/t4'}")
    assert (gpu.name, gpu.source) == ("T4", "https://example.org/t4")


def test_a_step_that_needs_lora_to_fit_is_told_so(fit):
    changes = json.loads(fit("--head causal-lm --gpu l4 --json").out)["changes"]
    assert [change["words"] for change in changes] == ["LoRA of rank 16", "the A100 PCIe 80GB"]
