"""The profiles' tables and findings, from traces whose answers are known."""

import pytest

from made_up import MACHINE, PLAIN
from tracing import launch, on_gpu, op


def test_the_top_three_operators_are_called_out(run):
    names = {"d": 1000, "a": 4000, "c": 2000, "b": 3000}
    run.profile("cpu", [op(n, i * 5000, us) for i, (n, us) in enumerate(names.items())])
    rows = run.finish()["operators"]
    assert [(r["operator"], r["self_ms"], r["share"]) for r in rows] == [
        ("a", 4, 0.4),
        ("b", 3, 0.3),
        ("c", 2, 0.2),
        ("d", 1, 0.1),
    ]
    assert "a (40.0%), b (30.0%) and c (20.0%)." in run.findings
    assert "--forcerun profile" in run.warnings
    assert "smaller one was profiled: a on d (1 row, batch 8)" in run.warnings


def test_on_a_gpu_operators_get_kernel_time_and_no_kernels_means_unavailable(run):
    *host, kernel = [op("mm", 0, 10), *launch(1, 1, 20, 5000, "sgemm")]
    run.profile("cuda", [*host, kernel])
    run.profile("cuda", host, model="blind")
    tables = run.finish()
    assert [(r["clock"], r["self_ms"]) for r in tables["operators"]] == [("gpu", 5), ("host", 0.01)]
    assert [(r["status"], r["self_ms"]) for r in tables["kernels"]] == [
        ("ok", 5),
        ("skipped", None),
    ]
    assert "sgemm" in run.html.split('id="profile"')[1]
    assert "CUPTI" in run.warnings


def test_a_profile_is_compared_with_the_measured_peaks_beside_the_advertised(run):
    run.machine = MACHINE.model_copy(update={"gpus": ["Tesla T4"]})
    run.ceilings("cuda")
    matmul = on_gpu(("aten::mm", 16_000, [3000, 3000], [3000, 1800]))  # 8 ms at the peak
    run.profile("cuda", matmul, tokenize_seconds=0.25, copy_seconds=0.5)
    tables = run.finish()
    assert [(r["measured"], r["advertised"], r["share"]) for r in tables["ceilings"]] == [
        (4050, pytest.approx(8100), pytest.approx(0.5)),
        (None, None, None),
        (160, 320, 0.5),
        (pytest.approx(5), None, None),
        (10, None, None),
    ]
    keys = ["busy_ms", "idle_ms", "padding_share", "bound_share", "ceiling_share", "most_gain"]
    assert [tables["profiles"][0][key] for key in keys] == pytest.approx(
        [16, 4, 0.25, 0.8, 0.5, 20 / 12]
    )
    stages = [(row["name"], row["ms"]) for row in tables["breakdown"][:5]]
    assert stages == [
        ("wall time", 1770),
        ("loading", 1000),
        ("tokenizing", 250),
        ("copying", 500),
        ("running", 20),
    ]
    assert "is compute-bound" in run.findings
    assert "faster than the measured peak" not in run.warnings
    assert "The measured peaks are\n4,050 GFLOP/s in fp32 and 160 GB/s." in run.html


def test_a_peak_that_a_profile_exceeds_is_flagged(run):
    run.ceilings("cuda", flops=1e12)
    run.profile(
        "cuda", on_gpu(("aten::mm", 16_000, [3000, 3000], [3000, 1800])), plain_seconds=[0.01]
    )
    assert "60.0% over a run without the profiler" in run.finish()["profiles"][0]["notes"]
    assert "faster than the measured peak" in run.warnings
    assert "--forcerun ceilings" in run.warnings


def test_a_profile_that_failed_has_a_row_with_its_settings_and_no_numbers(run):
    run.add("profile", None, mode="training", **PLAIN)
    tables = run.finish()
    (row,) = tables["profiles"]
    assert {column: cell for column, cell in row.items() if cell is not None} == {
        "machine": MACHINE.name,
        "device": "cpu",
        "model": "a",
        "dataset": "d",
        "mode": "training",
        **PLAIN,
        "status": "failed",
        "reason": "the job did not finish",
    }
    assert [(row["status"], row["self_ms"]) for row in tables["operators"]] == [("failed", None)]
    assert tables["kernels"] == tables["breakdown"] == tables["roofline"] == []
    assert "Profiling failed for a on d: the job did not finish." in run.warnings
