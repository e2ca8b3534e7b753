"""The encoder's C code under the sanitizers, and for each instruction set that it knows."""

import os
import platform
import shutil
from pathlib import Path

import pytest

from encoders import MOST_ERROR, OddModel, Program, worst_error
from transformerbench.kernels import building

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        platform.machine() != "x86_64", reason="it builds for x86, and emulates Arm"
    ),
    pytest.mark.skipif(not building.compiler(), reason="needs a C compiler"),
]
STRICT = [*building.FLAGS, "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """MPNet has the bias by distance, and a classifier's last layer is for one token."""
    return [OddModel(tmp_path_factory.mktemp("odd"), *each) for each in [("mpnet", 0), ("bert", 3)]]


@pytest.fixture(autouse=True)
def threads_that_sleep(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


def check(odd, dtype, rows=slice(None)):
    """One thread, threads with chunks of their own, and a team."""
    for each, pooling in [(odd[0], ("mean",)), (odd[0], ("max",)), (odd[1], ("mean",))]:
        expected = each.expected(each.rows[rows], pooling=pooling)
        for threads in (1, 2, 7) if pooling == ("mean",) else (2,):
            output = each.engine(dtype, threads=threads, pooling=pooling)(each.rows[rows])
            assert worst_error(output, expected) < 2 * MOST_ERROR[dtype]


@pytest.mark.parametrize("dtype", MOST_ERROR)
@pytest.mark.parametrize("architecture", ["native", "x86-64"])
def test_the_sanitizers_find_nothing(odd, dtype, architecture, monkeypatch, tmp_path):
    compiler = [*building.compiler(), *building.FLAGS, f"-march={architecture}", *SANITIZERS]
    Program(monkeypatch, tmp_path, compiler, dtype)
    check(odd, dtype)


@pytest.mark.parametrize(
    ("architecture", "needs", "dtype"),
    [
        *(("haswell", "avx2", dtype) for dtype in MOST_ERROR),
        ("alderlake", "avx_vnni", "int8"),
        ("skylake-avx512", "avx512bw", "int8"),
        ("cascadelake", "avx512_vnni", "int8"),
        ("cooperlake", "avx512_bf16", "bf16"),
    ],
)
def test_each_x86_path_builds_without_warnings_and_agrees(
    odd, architecture, needs, dtype, monkeypatch, tmp_path
):
    Program(monkeypatch, tmp_path, [*building.compiler(), *STRICT, f"-march={architecture}"], dtype)
    if needs not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"it builds, but this processor lacks {needs}")
    check(odd, dtype)


@pytest.mark.parametrize(
    ("architecture", "dtype"),
    [("armv8-a", "fp32"), ("armv8-a", "int8"), ("armv8.6-a", "int8"), ("armv8.6-a", "bf16")],
)
def test_neon_builds_and_agrees_under_emulation(odd, architecture, dtype, monkeypatch, tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        assert "REQUIRE_TOOLS" not in os.environ
        pytest.skip("needs `make test-tools`")
    compiler = ["aarch64-linux-gnu-gcc", *STRICT, f"-march={architecture}"]
    emulator = ["qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"]
    Program(monkeypatch, tmp_path, compiler, dtype, emulator)
    check(odd, dtype, slice(1, 10))
