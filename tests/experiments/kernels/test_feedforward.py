"""Hand-written SAXPY and networks, against PyTorch."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from jobs import build_kernels, kernel_job, run_as_script, take_few_samples
from made_up import Run
from nvml import Clock
from tiny import DEVICES
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.kernels import feedforward_worker
from transformerbench.experiments.kernels.config import FeedforwardSettings
from transformerbench.experiments.kernels.records import Feedforward, KernelCase
from transformerbench.experiments.kernels.run import measure_feedforward
from transformerbench.kernels import building, feedforward
from transformerbench.kernels.nvrtc import THREADS, CudaKernels, Parameters, compile_cubin
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_failure

KERNELS = {"saxpy_plain", "saxpy_tiled", "multiply_plain", "add_bias", "relu"}
KERNELS |= {"layer_tiled", "layer_thin"}
PROBLEMS = [feedforward.network(*sizes, 0) for sizes in [(5, 1, 1), (33, 2, 3), (70, 3, 67)]]
PROBLEMS += [feedforward.saxpy(size, 0) for size in (1, 1027)]
SMALL = FeedforwardSettings(widths=[5, 70], depths=[2], batch_sizes=[1, 9], saxpy_sizes=[40_001])


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    take_few_samples(monkeypatch)


def by_torch(problem):
    if not problem.layers:
        return 2.5 * problem.inputs[0] + problem.inputs[1]
    activations = problem.inputs[0]
    for number, (weights, bias) in enumerate(problem.layers):
        activations = (activations.relu() if number else activations) @ weights.T + bias
    return activations


def test_the_smallest_network_is_4_5_1():
    assert [weights.shape for weights, _ in PROBLEMS[0].layers] == [(5, 4), (1, 5)]


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is for Linux")
@pytest.mark.parametrize("capability", [(7, 5), (9, 0)])
def test_the_source_compiles_for_a_t4_and_an_h100(capability):
    cubin = compile_cubin(capability)
    assert cubin.startswith(b"\x7fELF")
    assert all(name.encode() in cubin for name in KERNELS)
    with pytest.raises(UnsupportedModelError, match="cannot compile for this GPU"):
        compile_cubin((2, 0))


def check_kernels(launcher, device):
    used = set()

    def noting(name, *given):
        used.add(name)
        return launcher(name, *given)

    for problem in PROBLEMS:
        for tiled in (False, True):
            output = feedforward.in_cuda(problem.to(device), noting, tiled)().cpu()
            torch.testing.assert_close(output, by_torch(problem), rtol=1e-5, atol=1e-5)
    assert used == KERNELS


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_kernels_arithmetic_is_right_on_host_threads(tmp_path, monkeypatch):
    source, built = Path(__file__).with_name("cuda_on_host.cpp"), tmp_path / "host.so"
    options = ["-std=c++20", "-O1", "-shared", "-fPIC", "-pthread", "-I", building.FOLDER]
    subprocess.run(["g++", *options, source, "-o", built], check=True)
    launch = ctypes.CDLL(str(built)).launch

    def launcher(name, blocks, *arguments):
        def go():
            given = Parameters(arguments)
            assert launch(name.encode(), blocks, THREADS, ctypes.c_void_p(given.address)) == 0

        return go

    monkeypatch.setattr(feedforward, "FEWEST_TILES", 2)
    check_kernels(launcher, "cpu")


@pytest.mark.gpu
def test_the_kernels_are_right_on_cuda(monkeypatch):
    monkeypatch.setattr(feedforward, "FEWEST_TILES", 2)
    check_kernels(CudaKernels(), "cuda")


@pytest.mark.parametrize("device", DEVICES)
def test_a_job_checks_and_times_every_implementation(device, here, request):
    """Through real workers, which start quickly since they need no Transformers."""
    inputs = {}
    if device == "cpu":
        inputs["built"] = request.getfixturevalue("built")
    spec = kernel_job(here, SMALL.model_dump() | {"repeats": 2}, device, inputs)
    cases = measure_feedforward(spec, Progress()).laps
    assert len(cases) == 5 * (3 if device == "cpu" else 4)
    for case in cases:
        assert (case.status, len(case.seconds)) == ("ok", 2)
        assert case.relative_error < 1e-5
        assert bool(case.seconds_with_transfers) == bool(case.kernel_seconds) == (device == "cuda")


def test_a_kernel_that_writes_nothing_gets_no_time(here, built, in_this_process, monkeypatch):
    monkeypatch.setattr(feedforward, "in_c", lambda problem, *_: by_torch(problem).detach)
    spec = kernel_job(here, SMALL.model_dump() | {"repeats": 1}, "cpu", {"built": built})
    for case in measure_feedforward(spec, Progress()).laps:
        assert (case.status == "ok") == bool(case.seconds) == (case.implementation == "pytorch")


def test_a_job_in_which_every_kernel_fails_exits_with_an_error(
    here, built, in_this_process, monkeypatch
):
    monkeypatch.setattr(feedforward_worker, "_work", lambda _, p, *__: lambda: 2 * by_torch(p))
    spec = kernel_job(here, SMALL.model_dump(), "cpu", {"built": built})
    with pytest.raises(SystemExit, match=r"differs from fp64's by 1\.0e\+00"):
        run_as_script(measure_feedforward, spec, monkeypatch)
    assert (read_failure(spec.record).status, spec.record.exists()) == ("failed", False)


def test_without_a_compiler_every_case_is_skipped_with_advice(here, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    spec = kernel_job(here, SMALL.model_dump(), "cpu", {"built": build_kernels(here)})
    cases = measure_feedforward(spec, Progress()).laps
    assert {case.status for case in cases} == {"skipped"}
    assert "there is no C compiler. Install one, and run again: " in cases[0].reason


def test_the_builds_key_holds_the_compilers_arguments_and_whether_it_has_openmp(built, monkeypatch):
    usual = building.toolchain()
    monkeypatch.setenv("CC", "cc -nostdinc")
    assert usual["openmp"]
    assert building.toolchain() == usual | {"arguments": ["-nostdinc"], "openmp": False}


def test_a_burst_gives_the_time_of_one_call():
    clock = Clock()
    works = [lambda: clock.spend(1e-6), lambda: clock.spend(0.05)]
    quick, slow = feedforward_worker.in_bursts(Timer(clock=clock), works, 0)
    assert (quick, slow) == (pytest.approx([1e-6] * 2), pytest.approx([0.05] * 2))


def test_the_crossover_lies_between_the_sizes_that_each_side_wins(here):
    def lap(name, seconds, **problem):
        return KernelCase(implementation=name, seconds=[[seconds]] * 3, **problem)

    laps = []
    for width, ours in {5: 1, 32: 1.5, 128: 2, 512: 8}.items():
        problem = {"width": width, "depth": 1, "batch_size": 8}
        laps += [lap("c_tiled", ours, **problem), lap("pytorch", 2, **problem)]
    laps += [lap("c_tiled", 1, size=10**9), lap("pytorch", 3, size=10**9)]
    run = Run()
    run.add("feedforward", Feedforward(laps=laps), None, None, **SMALL.model_dump())
    tables = run.finish()
    network, saxpy = tables["crossovers"]
    assert (network["below"], network["above"], network["leader_below"]) == (32, 512, "c_tiled")
    assert saxpy["words"] == "no crossover is shown: c_tiled leads at every size"
    assert [row["gb_per_s"] for row in tables["saxpy"][:2]] == pytest.approx([12, 4])
    assert "c_tiled leads at width 32, and PyTorch at 512" in run.findings
    on_gpu = [row for row in tables["feedforward"] if row["device"] == "cuda"]
    assert {(row["status"], row["seconds"]) for row in on_gpu} == {("skipped", None)}
