"""GPT-2 in C, against Transformers."""

import math
import os
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

from jobs import job, run_as_script, take_few_samples
from made_up import Run
from nvml import Clock
from tiny import labelled_rows
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.checks.agreement import relative_error
from transformerbench.engines.generation import prompt_of
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.kernels import counters, gpt2_worker
from transformerbench.experiments.kernels.config import Gpt2Settings
from transformerbench.experiments.kernels.gpt2_analysis import Gpt2Row, flops, weight_bytes
from transformerbench.experiments.kernels.records import Gpt2Kernels, Pass
from transformerbench.experiments.kernels.run import measure_gpt2_kernels
from transformerbench.kernels import building
from transformerbench.kernels.building import FUNCTIONS, VERSIONS, Gpt2Shape, open_library
from transformerbench.kernels.gpt2 import NativeGpt2, perplexities, prose, weights_of
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_failure
from transformerbench.study.models import ModelSettings
from transformerbench.study.pins import pin_model

pytestmark = pytest.mark.skipif(not building.compiler(), reason="needs a C compiler")

EXACT = [version for version in VERSIONS if version != "int8"]
TESTS = Path(__file__).parent
X86 = platform.machine() == "x86_64"
# No size is a multiple of a vector, and the wide layer takes two blocks.
ODD = {"n_embd": 45, "n_head": 3, "n_inner": 803, "n_layer": 2, "vocab_size": 211}


@pytest.fixture(scope="module")
def library(built):
    return open_library(built.with_suffix(".so"))


@pytest.fixture(scope="module")
def odd():
    torch.manual_seed(0)
    ends = {"bos_token_id": 0, "eos_token_id": 0, "tie_word_embeddings": False}
    model = GPT2LMHeadModel(GPT2Config(**ODD, **ends, n_positions=60)).eval()
    for weight in model.parameters():  # biases and gains too
        weight.data += 0.15 * torch.randn_like(weight)
    return model.requires_grad_(False)


def check_against(model, runner, prompt, most):
    runner.start(prompt)
    logits = runner.logits.copy()
    assert relative_error(logits, model(torch.tensor([prompt])).logits[0, -1].numpy()) < most


def greedy(model, prompt):
    ids = torch.tensor([prompt])
    for _ in range(32):
        ids = torch.cat([ids, model(ids, logits_to_keep=1).logits.argmax(-1)], 1)
    return ids[0, -32:].tolist()


@pytest.mark.parametrize("version", VERSIONS)
def test_each_version_gives_transformers_logits_at_odd_sizes(version, library, odd):
    runner = NativeGpt2(library, weights_of(odd), version, 3)
    for length in (1, 2, 3, 4, 5, 6, 7, 17, 60):
        check_against(
            odd, runner, list(range(210, 210 - length, -1)), 0.03 if version == "int8" else 1e-5
        )
    runner.start([5, 6, 7])
    runner.read([8, 9])  # more than one token after the cache
    if version != "int8":
        assert runner.decode(32) == greedy(odd, [5, 6, 7, 8, 9])


@pytest.mark.skipif(not X86, reason="x86 only")
@pytest.mark.parametrize(
    ("architecture", "needs"),
    [("x86-64", "sse2"), ("x86-64-v3", "avx2"), ("x86-64-v4", "avx512vl")],
)
def test_every_width_of_vector_builds_without_warnings_and_agrees(
    architecture, needs, odd, tmp_path
):
    flags = [*building.FLAGS, f"-march={architecture}", "-Wall", "-Wextra", "-Werror"]
    building.build(building.compiler(), flags, tmp_path / "k.so")
    if needs not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"it builds, but this processor lacks {needs}")
    for version in VERSIONS:
        runner = NativeGpt2(open_library(tmp_path / "k.so"), weights_of(odd), version, 2)
        for prompt in ([3], list(range(23))):
            check_against(odd, runner, prompt, 0.03 if version == "int8" else 1e-5)


def harness(compiler, flags, folder):
    sources = [
        p for p in building.sources() if p.suffix == ".c" and p.stem not in ("gpt2", "feedforward")
    ]
    command = [*compiler, *flags, "-I", sources[0].parent, TESTS / "sanitized.c", *sources, "-lm"]
    subprocess.run([*command, "-o", folder / "harness"], check=True)
    return folder / "harness"


def printed(*command):
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OMP_WAIT_POLICY": "passive"}
    )
    assert (done.returncode, done.stderr) == (0, "")
    return list(map(float, done.stdout.split()))


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    flags = [*building.flags_here(), "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    return printed(harness(building.compiler(), flags, tmp_path_factory.mktemp("sanitized")))


@pytest.mark.slow
def test_the_sanitizers_find_nothing(sanitized):
    assert sanitized[:12] == pytest.approx(sanitized[:3] * 4, rel=1e-3)


@pytest.mark.slow
def test_neon_builds_and_gives_the_same_under_emulation(sanitized, tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        assert "REQUIRE_TOOLS" not in os.environ or not X86
        pytest.skip("needs `make test-tools`")
    program = harness(["aarch64-linux-gnu-gcc"], [*building.FLAGS, "-Wall", "-Werror"], tmp_path)
    found = printed("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program)
    assert found == pytest.approx(sanitized, rel=1e-3)


@pytest.mark.slow
def test_real_weights_give_the_same_tokens_and_int8_keeps_the_perplexity(library):
    folder = pin_model(ModelSettings(source="distilbert/distilgpt2"), {}).fetch(weights=True)
    model = AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
    weights, tokenizer = weights_of(model), Tokenizer(folder)
    prompt = prompt_of(tokenizer, 16)[0].tolist()
    expected = greedy(model, prompt)
    for version in EXACT:
        check_against(model, runner := NativeGpt2(library, weights, version, 1), prompt, 1e-4)
        assert runner.decode(32) == expected
    small = NativeGpt2(library, weights, "int8", 1)
    ours, plain, tokens = perplexities(small, model, prose(tokenizer.encode))
    assert tokens >= 1500
    assert ours == pytest.approx(plain, rel=0.02)
    assert ours != plain


def test_perplexity_is_the_exponential_of_transformers_loss(library, odd):
    ids = list(range(100, 160))
    loss = odd(given := torch.tensor([ids]), labels=given).loss
    found = perplexities(NativeGpt2(library, weights_of(odd), "tiled", 1), odd, ids)
    assert found == pytest.approx((math.exp(loss), math.exp(loss), 59), rel=1e-4)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, 211], "211 is not between 0 and 210"),
        ([-1], "-1 is not between"),
        ([2**32], "is not between"),
        ([1.5], "whole numbers"),
        ([], "one or more"),
        ([[1]], "a list of"),
        ([1] * 61, "61 tokens are over the model's 60"),
    ],
)
def test_bad_prompts_never_reach_the_c_code(ids, message, library, odd):
    runner = NativeGpt2(library, weights_of(odd), "tiled", 1)
    with pytest.raises(ValueError, match=message):
        runner.start(ids)
    with pytest.raises(ValueError, match="needs a prompt"):
        runner.decode(1)
    runner.start([1] * 50)
    with pytest.raises(ValueError, match="over the model's 60"):
        runner.decode(11)


def test_a_config_that_the_kernels_do_not_follow_is_refused():
    with pytest.raises(UnsupportedModelError, match="activation_function: relu"):
        weights_of(GPT2LMHeadModel(GPT2Config(**ODD, activation_function="relu")))


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_job_checks_and_times_every_version(
    family, here, models, built, in_this_process, monkeypatch
):
    take_few_samples(monkeypatch)
    monkeypatch.setattr(gpt2_worker, "TURN_SECONDS", 0)
    monkeypatch.setattr(counters, "WINDOW_SECONDS", 0.01)
    settings = Gpt2Settings(tokens=[5, 33], new_tokens=2, repeats=2).model_dump()
    spec = job(models[family], labelled_rows(2), settings)
    result = measure_gpt2_kernels(spec.model_copy(update={"inputs": {"built": built}}), Progress())
    if family == "bert":
        assert {each.reason for each in result.passes} == {
            "the kernels are for GPT-2, and this is bert"
        }
        return
    assert [each.status for each in result.passes] == ["ok"] * 6 + ["skipped"] * 6
    for each in result.passes[:6]:
        assert len(each.seconds) == len(each.token_seconds) == 2
        assert (each.relative_error < 1e-5) == (each.version != "int8")
        assert bool(each.function_seconds) == (each.version != "pytorch")
        assert all(each.function_seconds.values())


def test_a_job_in_which_every_version_is_wrong_exits_with_an_error(
    here, models, built, in_this_process, monkeypatch
):
    monkeypatch.setattr(gpt2_worker.agreement, "ROW_TOLERANCE", -1)
    settings = Gpt2Settings(versions=["simd", "tiled"], tokens=[5], new_tokens=2).model_dump()
    spec = job(models["gpt2"], labelled_rows(2), settings)
    spec = spec.model_copy(update={"inputs": {"built": built}})
    with pytest.raises(SystemExit, match="differs"):
        run_as_script(measure_gpt2_kernels, spec, monkeypatch)
    assert (read_failure(spec.record).status, spec.record.exists()) == ("failed", False)


def test_a_turn_times_the_prompt_and_the_decoding_apart():
    class Runner:
        def start(self, _):
            clock.spend(0.125)

        def decode(self, count):
            clock.spend(0.5 * count)

    clock, each = Clock(), Pass(version="simd", tokens=1, seconds=[[]], token_seconds=[[]])
    gpt2_worker.take_turn(Timer(clock=clock), Runner(), [1], 8, each)
    assert (each.seconds, each.token_seconds) == ([[0.125] * 3], [[0.5]])


def test_flops_and_bytes_are_those_that_torch_counts(odd):
    shape = weights_of(odd).shape
    odd.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        odd(torch.zeros(1, 10, dtype=torch.long), logits_to_keep=1)
    hidden = 2 * 4 * 45 * (10 * 9 // 2)  # the pairs that the causal mask hides, in two layers
    assert flops(shape, 10) == counter.get_total_flops() - hidden
    matrices = [
        w
        for name, w in odd.named_parameters()
        if w.ndim == 2 and name[-10:-7] not in ("wte", "wpe")
    ]
    assert weight_bytes(shape, "tiled") == sum(w.nbytes for w in matrices)


def test_rates_gains_and_shares_come_from_the_samples(here):
    def timed(version, seconds, **more):
        samples = {"seconds": [[seconds]] * 2, "token_seconds": [[seconds / 10]] * 2}
        return Pass(version=version, tokens=16, **samples, **more)

    shape = Gpt2Shape(12, 768, 12, 3072, 50257, 1024)
    parts = {"function_seconds": {"linear": 3, "gelu": 1}, "top_down": {"retiring": 0.4}}
    lossy = {"perplexity": 101, "plain_perplexity": 100, "perplexity_tokens": 1500}
    found = [timed("scalar", 4), timed("tiled", 0.1, **parts), timed("int8", 0.08, **lossy)]
    run = Run()
    run.ceilings("cpu", flops=1e11)
    result = Gpt2Kernels(passes=[*found, timed("pytorch", 0.15)], shape=shape)
    run.add("gpt2_kernels", result, dataset=None, new_tokens=4)
    _, tiled, small, _ = run.finish()["gpt2_kernels"]
    expected = {
        "gain": 40,
        "against_pytorch": 1.5,
        "decode_tokens_per_s": 100,
        "linear_share": 0.75,
    }
    expected |= {
        "gflops_per_s": 28.0,
        "matrix_share": 0.280,
        "gb_per_s": 4.94,
        "retiring_share": 0.4,
    }
    expected |= {"decode_bandwidth_share": 49.4 / 160}
    assert {key: tiled[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    assert small["decode_gb_per_s"] == pytest.approx(125 * 0.12567, rel=1e-3)
    assert "40.0 times the speed of scalar, and 1.50 times PyTorch's" in run.findings
    assert "at a 1.00% higher perplexity" in run.findings
    assert "Retiring" in run.html


def test_every_function_and_top_down_category_has_a_column():
    assert {f"{name}_share" for name in (*FUNCTIONS, *counters.NAMES.values())} <= set(
        Gpt2Row.columns()
    )


INTEL = """4677067630,,TOPDOWN.SLOTS,16029302700,100.00,60.0,%  tma_backend_bound
,,,,,10.0,%  tma_frontend_bound
,,,,,5.0,%  tma_bad_speculation
476781750,,topdown-retiring,16029302700,100.00,25.0,%  tma_retiring
"""


@pytest.mark.parametrize(
    ("group", "said", "why_not"),
    [
        ("TopdownL1", INTEL, None),
        ("PipelineL1", INTEL.replace("tma_", ""), None),
        ("TopdownL1", INTEL * 2, "finds none"),
        ("TopdownL1", "<not supported>,,slots,0,100.00,,", "finds none"),
        ("TopdownL1", "Consider adjusting /proc/sys/kernel/perf_event_paranoid", "paranoid"),
    ],
)
def test_the_top_down_split_is_read_from_perf_or_explained(group, said, why_not, here, monkeypatch):
    Path("said").write_text(said)
    Path("perf").write_text(f'#!/bin/sh\n[ "$4" = {group} ] && cat said >&2\n')
    Path("perf").chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}:{os.environ['PATH']}")
    if why_not:
        with pytest.raises(counters.NoCountersError, match=why_not):
            counters.top_down(lambda: None)
    else:
        shares = {"front_end": 0.1, "back_end": 0.6, "speculation": 0.05, "retiring": 0.25}
        assert counters.top_down(np.zeros(9).sum) == pytest.approx(shares)
