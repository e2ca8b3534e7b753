"""The GPU catalogue, its names, and what its GPUs are taken to deliver."""

import pytest

from transformerbench.errors import UserError
from transformerbench.simulator.catalogue import USABLE_SHARE, catalogue, find_gpu
from transformerbench.simulator.efficiency import (
    CalibratedShare,
    calibrations,
    clock_share,
    efficiency_of,
)
from transformerbench.study.gpus import GpuSettings


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("T4", ["t4", "Tesla T4", " NVIDIA  t4 ", "nvidia-tesla-t4", "T4 16GB", "Tesla_T4"]),
        ("P100 PCIe 16GB", ["p100", "P100 PCIe"]),
        ("A100 SXM 80GB", ["a100-80gb", "A100 SXM 80", "A100 80 GB", "A100-SXM4-80GB"]),
        ("A100 PCIe 40GB", ["a100 pcie 40", "NVIDIA_A100-PCIE-40GB"]),
        ("A10", ["a10"]),
        ("H100 SXM", ["h100", "H100 80GB", "NVIDIA_H100_80GB_HBM3"]),
        ("RTX 4090", ["4090", "rtx4090", "GeForce RTX 4090"]),
        ("RTX 3080 10GB", ["rtx 3080"]),
        ("RTX 3080 Ti", ["3080ti", "rtx3080ti"]),
        ("RTX 4060 Laptop", ["4060 laptop", "RTX 4060 Mobile"]),
    ],
)
def test_names_match_as_people_type_them(name, typed):
    assert {find_gpu(text).name for text in typed} == {name}


@pytest.mark.parametrize(
    "typed", ["RTX 4060", "2080", "RTX 2060 Super", "RTX 2060 12GB", "T40", "", "nvidia", "80GB"]
)
def test_another_gpu_of_nearly_the_same_name_is_no_match(typed):
    with pytest.raises(UserError, match="not in the GPU catalogue"):
        find_gpu(typed)


def test_a_name_that_leaves_the_memory_open_is_refused():
    with pytest.raises(UserError, match="'V100 SXM2 16GB' or 'V100 SXM2 32GB'"):
        find_gpu("v100")


@pytest.mark.parametrize("gpu", catalogue(), ids=lambda gpu: gpu.name)
def test_every_gpu_has_a_source_and_answers_to_its_own_names(gpu):
    assert gpu.source.startswith("http")
    assert USABLE_SHARE <= gpu.usable_mib / 1024 / gpu.memory_gb <= 1
    assert {find_gpu(name) for name in [gpu.name, *gpu.reported_as.split("|")]} == {gpu}


def test_a_study_changes_a_gpus_figures_or_describes_its_own():
    larger = GpuSettings(name="rtx 2060", memory_gb=12).spec()
    assert (larger.name, larger.fp32_tflops) == ("RTX 2060", 6.5)
    assert larger.capacity_mib == round(12 * 1024 * USABLE_SHARE)
    assert GpuSettings(name="t4", price_per_hour=1).spec() == find_gpu("T4")
    own = GpuSettings(name="T4", memory_gb=4, usable_mib=4000, gb_per_s=9, fp32_tflops=1).spec()
    assert (own.capacity_mib, own.source, own.flops_per_s("fp16")) == (4000, "the study", None)


KNOWN = [
    CalibratedShare("T4", "fp32", "eager", 0.4, "a test"),
    CalibratedShare("A100 PCIe 40GB", "fp32", "eager", 0.8, "a test"),
    CalibratedShare("H100 SXM", "fp32", "eager", 0.6, "a test"),
    CalibratedShare("H100 SXM", "fp16", "sdpa", 0.75, "a test"),
]


@pytest.mark.parametrize(
    ("gpu", "dtype", "attention", "share", "basis"),
    [
        ("T4", "fp32", "eager", 0.4, "calibrated"),
        ("T4", "fp32", "sdpa", 0.4, "assumed"),
        ("A100 SXM 80GB", "fp32", "eager", 0.8, "assumed"),  # the same chip
        ("RTX 4090", "fp32", "eager", 0.6, "assumed"),  # the median
        ("H100 SXM", "bf16", "sdpa", 0.75, "assumed"),
        # Against the RTX 2080 Ti's 250 W for 13.4 TFLOPS, of which 80% would be enough.
        ("T4", "fp16", "sdpa", 0.75 * 70 / 8.1 / (250 / 13.4) / 0.8, "assumed"),
        ("P100", "fp16", "sdpa", 0.6 * 9.3 / 18.7, "assumed"),  # no tensor cores
    ],
)
def test_only_a_measured_combination_counts_as_calibrated(gpu, dtype, attention, share, basis):
    found = efficiency_of(find_gpu(gpu), dtype, attention, KNOWN)
    assert (found.share, found.basis) == (pytest.approx(share), basis)


def test_a_gpu_whose_figures_the_study_changes_is_no_longer_calibrated():
    changed = GpuSettings(name="T4", gb_per_s=100).spec()
    assert efficiency_of(changed, "fp32", "eager", KNOWN).basis == "assumed"


def test_every_calibration_is_of_a_listed_gpu_and_within_its_advertised_flops():
    assert calibrations()
    for row in calibrations():
        assert find_gpu(row.gpu).name == row.gpu
        assert 0.1 < row.share <= 1


def test_a_geforce_borrows_only_from_tensor_cores_that_are_slowed_like_its_own():
    known = [*KNOWN, CalibratedShare("RTX 2060", "fp16", "sdpa", 0.95, "a test")]
    shares = [
        efficiency_of(find_gpu(n), "bf16", "sdpa", known).share for n in ("4090", "A100 80GB")
    ]
    assert shares == [0.95, 0.75]


def test_only_a_low_power_limit_lowers_the_clock():
    assert clock_share(find_gpu("A100 80GB")) == clock_share(find_gpu("RTX 3060")) == 1
    assert clock_share(find_gpu("A100 PCIe 40GB")) == pytest.approx(250 / 400 / 0.8)


def test_the_smallest_gpu_for_55_gb_is_an_a100():
    large = [gpu for gpu in catalogue() if gpu.capacity_mib > 55 * 1024]
    assert min(large, key=lambda gpu: gpu.size).name == "A100 PCIe 80GB"


def test_only_a_gpu_of_the_same_chip_is_suggested():
    with pytest.raises(UserError, match="has the RTX 4060 Laptop, which is another GPU"):
        find_gpu("RTX 4060")
