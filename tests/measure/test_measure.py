"""The timer and the choice of device, on scripted clocks and a scripted NVML."""

from collections import namedtuple
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from nvml import Clock, card
from transformerbench.errors import UserError
from transformerbench.measure import host
from transformerbench.measure.gpu import check_build, installed_cuda, visible_gpu
from transformerbench.measure.host import describe_machine
from transformerbench.measure.timer import MOST_ROUNDS, Timer
from transformerbench.study import lock

Times = namedtuple("Times", "user system idle iowait steal guest")


def test_the_timer_counts_queued_work_but_not_work_queued_before():
    clock, queue = Clock(), [50.0]

    def synchronise():
        clock.spend(sum(queue))
        queue.clear()

    assert Timer(synchronise, clock).once(lambda: queue.append(3.0)) == (None, 3.0)


def test_works_take_turns_and_the_lead_passes_on():
    clock, order = Clock(), []
    works = [
        lambda: (order.append("a"), clock.spend(0.25)),
        lambda: (order.append("b"), clock.spend(0.125)),
    ]
    assert Timer(clock=clock).in_turns(works, first=1) == [[0.25] * 3, [0.125] * 3]
    assert "".join(order) == "baabba"


@pytest.mark.parametrize(("seconds", "rounds"), [(60, 1), (0.001, MOST_ROUNDS)])
def test_slow_work_runs_once_and_quick_work_often(seconds, rounds):
    clock = Clock()
    assert len(Timer(clock=clock).in_turns([lambda: clock.spend(seconds)])[0]) == rounds


def test_other_load_is_what_this_process_did_not_use_of_its_cores(monkeypatch):
    wall, own, cores = Clock(), Clock(), [Times(0, 0, 0, 0, 0, 0)] * 3
    monkeypatch.setattr(host, "time", SimpleNamespace(perf_counter=wall, process_time=own))
    monkeypatch.setattr(host, "allowed_cores", lambda: [0, 1])
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: cores)
    others = host.OtherLoad()
    assert others.cores() is None
    wall.spend(10)
    own.spend(9)
    cores[:] = [Times(8, 2, 0, 0, 0, 3), Times(3, 0, 5, 1, 1, 0), Times(10, 0, 0, 0, 0, 0)]
    assert others.cores() == pytest.approx((10 + 4 - 9) / 10)


@pytest.mark.parametrize(
    ("visible", "name"),
    [
        ("1,0", "T4"),
        ("GPU-bb", "T4"),
        ("0", "H100"),
        ("MIG-c", "slice"),
        ("", None),
        ("-1", None),
        ("7", None),
    ],
)
def test_the_gpu_is_the_first_visible_one(nvml, monkeypatch, visible, name):
    nvml(card("H100", "GPU-aaa"), card("T4", "GPU-bbb"), card("slice", "MIG-c"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert getattr(visible_gpu(), "name", None) == name


def test_no_driver_means_no_gpu_but_a_broken_driver_stops_the_run(nvml, tmp_path, monkeypatch):
    monkeypatch.setattr("transformerbench.measure.gpu.DRIVER_NODE", tmp_path / "node")
    nvml(broken=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert visible_gpu() is None
    nvml(broken=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    with pytest.raises(UserError, match="driver does not answer"):
        visible_gpu()
    nvml(broken=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    (tmp_path / "node").touch()
    with pytest.raises(UserError, match="driver does not answer"):
        visible_gpu()


@pytest.mark.parametrize(
    ("capability", "driver", "build", "advice"),
    [
        ((9, 0), 13000, None, "cu130"),
        ((7, 0), 13000, "13.0", "cu126"),
        ((7, 5), 12040, "13.0", "cu126"),
        ((12, 0), 12080, "13.0", "driver 580"),
        ((3, 7), 11040, "12.6", "No current build"),
    ],
)
def test_a_gpu_that_torch_cannot_use_names_the_build(
    nvml, monkeypatch, capability, driver, build, advice
):
    nvml(card("Card", "GPU-a", capability=capability), cuda=driver)
    monkeypatch.setattr(lock, "installed_cuda", lambda: build)
    with pytest.raises(UserError, match=f"cannot use the Card.*{advice}"):
        lock.resolve_devices(["auto"], visible_gpu())
    assert lock.resolve_devices(["cpu"], visible_gpu()) == ["cpu"]


def test_auto_takes_the_best_device_there_is(nvml, monkeypatch):
    nvml(card("V100", "GPU-a", capability=(7, 0)))
    check_build(visible_gpu(), "12.6")
    monkeypatch.setattr(lock, "installed_cuda", lambda: "12.6")
    assert lock.resolve_devices(["auto", "cpu", "cuda"], visible_gpu()) == ["cuda", "cpu"]
    monkeypatch.setattr(lock, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(lock, "platform", SimpleNamespace(machine=lambda: "arm64"))
    assert lock.resolve_devices(["auto"], None) == ["mps"]
    lock.sys.platform = "linux"
    assert lock.resolve_devices(["auto"], None) == ["cpu"]
    for absent in ("cuda", "mps"):
        with pytest.raises(UserError, match=absent):
            lock.resolve_devices([absent], None)


def test_the_build_is_read_without_importing_torch():
    import torch

    assert installed_cuda() == torch.version.cuda


def test_a_machine_is_its_hardware(nvml):
    nvml(card("Tesla T4", "GPU-a"))
    first = describe_machine(visible_gpu()).name
    nvml(card("Tesla T4", "GPU-another-of-its-kind"))
    assert describe_machine(visible_gpu()).name == first != describe_machine(None).name
    assert first.startswith("tesla-t4-")
