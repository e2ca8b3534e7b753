"""Telemetry and energy, on a scripted NVML, RAPL and clock."""

import os
from collections import namedtuple
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from nvml import Clock, card
from transformerbench.measure import gpu, host, telemetry
from transformerbench.measure.exclusive import claim
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.timer import Timer
from transformerbench.reporting.telemetry import (
    MonitoredJob,
    _timeline,
    energy_of,
    summarise_telemetry,
)
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import TelemetrySample

Times = namedtuple("Times", "user idle")
READ = {
    "gpu_busy_share": 0.8,
    "gpu_memory_mib": 3072,
    "gpu_power_w": 250,
    "gpu_energy_j": 7000,
    "gpu_temperature_c": 61,
    "gpu_clock_mhz": 1980,
    "gpu_memory_clock_mhz": 2619,
    "gpu_throttling": [],
    "gpu_processes": 1,
}


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """The sampler reads on entry and exit only, and finds no RAPL."""
    clock = Clock()
    monkeypatch.setattr(telemetry, "time", SimpleNamespace(perf_counter=clock))
    monkeypatch.setattr(telemetry, "INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(host, "POWERCAP", tmp_path)
    return clock


def first_reading():
    with telemetry.Telemetry(visible_gpu()) as sampled:
        return sampled.readings[0].model_dump(include=set(READ))


def readings(**series):
    series.setdefault("host_memory_mib", [1] * len(series["seconds"]))
    return [
        TelemetrySample(**dict(zip(series, row, strict=True)))
        for row in zip(*series.values(), strict=True)
    ]


def test_the_host_is_read(clock, monkeypatch):
    cores, memory = [Times(0, 0)], SimpleNamespace(total=8 * 2**30, available=6 * 2**30)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: cores)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with telemetry.Telemetry(None) as sampled:
        clock.spend(4)
        cores[0] = Times(1, 3)
    assert [reading.model_dump(exclude_none=True) for reading in sampled.readings] == [
        {"seconds": 0, "host_memory_mib": 2048},
        {"seconds": 4, "host_cpu_share": 0.25, "host_memory_mib": 2048},
    ]


@pytest.mark.parametrize("old_driver", [False, True])
def test_every_field_arrives_in_its_unit(nvml, clock, old_driver):
    nvml(card("H100", "GPU-a"), old_driver=old_driver)
    assert first_reading() == READ


@pytest.mark.parametrize(
    ("field", "lost"),
    [
        ("busy", ["gpu_busy_share"]),
        ("used", ["gpu_memory_mib"]),
        ("milliwatts", ["gpu_power_w"]),
        ("millijoules", ["gpu_energy_j"]),
        ("degrees", ["gpu_temperature_c"]),
        ("clocks", ["gpu_clock_mhz", "gpu_memory_clock_mhz"]),
        ("reasons", ["gpu_throttling"]),
        ("processes", ["gpu_processes"]),
    ],
)
def test_an_unsupported_field_is_empty_and_costs_no_other(nvml, clock, field, lost):
    nvml(card("Laptop", "GPU-a", **{field: None}))
    assert first_reading() == READ | dict.fromkeys(lost)


def test_without_a_driver_the_gpus_columns_are_empty(nvml, clock, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "DRIVER_NODE", tmp_path / "node")
    nvml(broken=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    with telemetry.Telemetry(visible_gpu()) as sampled:
        clock.spend(5)
    row = vars(summarise_telemetry(sampled.readings))
    assert {value for column, value in row.items() if "gpu" in column} == {None}
    assert row["host_memory_peak_mib"] > 0
    assert not telemetry.senses_energy(None)


def test_a_worker_watches_its_gpu_however_the_list_is_ordered(nvml, clock, monkeypatch):
    other, ours = (card("H100", f"GPU-{c * 36}", degrees=d) for c, d in [("a", 30), ("b", 70)])
    nvml(other, ours)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with claim("cuda", 1, Progress()):
        pinned = os.environ["CUDA_VISIBLE_DEVICES"]
    other.forbidden = True
    for order in ([other, ours], [ours, other]):
        nvml(*order)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", pinned)
        assert first_reading()["gpu_temperature_c"] == 70


@pytest.mark.parametrize(
    ("bits", "reasons"),
    [
        (0x1, []),
        (0x2, []),
        (0x4, ["power cap"]),
        (0x48, ["hardware slowdown", "heat"]),
        (0x20, ["heat"]),
    ],
)
def test_idling_is_no_throttling(nvml, clock, bits, reasons):
    nvml(card("H100", "GPU-a", reasons=bits))
    assert first_reading()["gpu_throttling"] == reasons


def test_a_jobs_row_weights_readings_by_time_and_keeps_both_ends():
    summary = summarise_telemetry(
        readings(
            seconds=[0, 3, 4],
            host_cpu_share=[None, 1, 0],
            gpu_busy_share=[0.9, 0.3, 0.3],
            gpu_memory_mib=[5, 9, 7],
            gpu_throttling=[[], [], ["heat"]],
            gpu_processes=[0, 3, 1],
        ),
        "cuda",
    )
    row = vars(summary)
    assert [row[f"gpu_memory_{when}_mib"] for when in ("before", "peak", "after")] == [5, 9, 7]
    keys = ["host_cpu_share", "host_cpu_peak_share", "gpu_busy_share", "gpu_throttled_share"]
    assert [row[key] for key in keys] == pytest.approx([0.75, 1, 0.3, 0.25])
    assert (row["gpu_throttled_by"], row["other_gpu_processes"]) == ("heat", 2)


def test_throttling_is_a_share_of_busy_time_and_survives_thinning():
    burst = [i == 701 for i in range(1000)]
    seen = readings(
        seconds=range(1000),
        gpu_busy_share=[float(on) for on in burst],
        gpu_power_w=[70 + 630 * on for on in burst],
        gpu_throttling=[["heat"] if on else [] for on in burst],
    )
    assert summarise_telemetry(seen).gpu_throttled_share == 1
    points = _timeline(MonitoredJob(), seen)
    assert len(points) == 201
    assert [(p.seconds, p.gpu_power_w) for p in points if p.gpu_throttled] == [(705, 700)]


@pytest.mark.parametrize(
    ("counter", "expected"),
    [
        ([50, None, 1050], (1000, "counter")),
        ([None] * 3, (900, "power")),
        ([50] * 3, (900, "power")),
        ([50, 0, 70], (900, "power")),
    ],
    ids=["counter", "none", "stuck", "reset"],
)
def test_energy_is_the_counters_or_else_integrated_power(counter, expected):
    seen = readings(seconds=[0, 1, 4], gpu_energy_j=counter, gpu_power_w=[100, 200, 300])
    assert energy_of(seen) == (*expected, None, False)


def test_a_window_too_short_for_the_sensor_is_flagged_and_never_zero():
    assert energy_of(readings(seconds=[0, 1], gpu_energy_j=[0, 30])) == (30, "counter", None, True)
    assert energy_of(readings(seconds=[0, 0.05], gpu_energy_j=[9, 9])) == (None, None, None, True)
    assert energy_of(readings(seconds=[0, 1], cpu_energy_j=[0, 30])) == (None, None, 30, False)
    assert energy_of(readings(seconds=[0, 0.05])) == (None,) * 4


def test_rapl_adds_up_the_packages_across_a_wrap(tmp_path, clock):
    def zone(number, name, microjoules):
        folder = tmp_path / f"intel-rapl:{number}"
        folder.mkdir(exist_ok=True)
        values = {"name": name, "energy_uj": microjoules, "max_energy_range_uj": 10**8}
        for file, value in values.items():
            (folder / file).write_text(f"{value}\n")

    names = {"0": "package-0", "1": "package-1", "0:0": "core", "2": "psys"}
    for number, name in names.items():
        zone(number, name, 90 * 10**6)
    counters = host.Rapl()
    for (number, name), joules in zip(names.items(), [95, 20, 99, 99], strict=True):
        zone(number, name, joules * 10**6)
    assert counters.joules() == 5 + 30
    (tmp_path / "intel-rapl:1" / "energy_uj").unlink()
    assert counters.joules() is host.Rapl().joules() is None


def test_quick_work_is_repeated_until_the_sensor_can_see_it(nvml, clock):
    nvml(card("H100", "GPU-a", millijoules=lambda: 400_000 * clock.now))
    passes, seen = telemetry.run_metered(
        lambda: clock.spend(0.125), Timer(clock=clock), visible_gpu()
    )
    assert passes == 16
    assert energy_of(seen).per(passes) == (50, "counter", None, False)


@pytest.mark.parametrize(
    ("age", "cost", "wait"), [(5, 0.001, 0.5), (5, 0.03, 10), (3000, 0, 3), (10**6, 0, 20)]
)
def test_the_sampler_slows_for_a_slow_driver_and_a_long_job(age, cost, wait):
    assert telemetry.interval(age, cost) == pytest.approx(wait)


def test_the_drivers_reserve_is_not_counted_as_used(nvml):
    nvml(card("Idle", "GPU-" + "0" * 36, used=0))
    with telemetry.Telemetry(visible_gpu()) as sampler:
        pass
    assert {reading.gpu_memory_mib for reading in sampler.readings} == {0}
