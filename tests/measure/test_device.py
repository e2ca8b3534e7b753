"""Worker processes on a real device."""

import errno
import os
import signal
import threading
import time

import pytest
import torch

from tiny import DEVICES
from transformerbench.errors import UserError
from transformerbench.measure.benchmark import EnvironmentFaultError
from transformerbench.measure.device import Device
from transformerbench.measure.exclusive import claim
from transformerbench.measure.gpu import visible_gpu
from transformerbench.measure.telemetry import Telemetry, run_metered
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.reporting.telemetry import energy_of
from transformerbench.storage.progress import Progress, read_position


@pytest.fixture(scope="module", autouse=True)
def fork_server():
    from jobs import start_fork_server  # here, since every worker imports this file

    start_fork_server("transformerbench.measure.device", "transformerbench.reporting.telemetry")


def peak_growth_mib(kind, mib):
    device = Device(kind, 1)
    before = device.peak_mib()
    torch.ones(mib * 2**18, device=kind)  # freed at once, so only a true peak sees it
    return device.peak_mib() - before


def identity(kind):
    Device(kind, 1)
    return os.getpid(), torch.get_num_threads()


def die(vmstat=None, number=signal.SIGKILL):
    if vmstat:
        vmstat.write_text("oom_kill 1\n")
    os.kill(os.getpid(), number)
    time.sleep(60)


def fill_the_disk():
    raise ValueError("cannot export") from OSError(errno.ENOSPC, "cannot write")


@pytest.mark.parametrize("device", DEVICES)
def test_peak_memory_sees_a_tensor_of_known_size(device):
    growth = Workers(__name__, device).call("peak_growth_mib", device, 400)
    assert growth == pytest.approx(400, rel=0.05)


def test_each_call_gets_a_fresh_process_with_the_studys_threads():
    first, second = (Workers(__name__, "cpu").call("identity", "cpu") for _ in range(2))
    assert len({first[0], second[0], os.getpid()}) == 3
    assert first[1] == 1


def test_a_killed_worker_is_an_error_and_not_a_hang():
    with pytest.raises(UserError, match="killed"):
        Workers(__name__, "cpu").call("die")


def test_a_kill_that_the_kernel_counts_is_put_down_to_memory(tmp_path, monkeypatch):
    (tmp_path / "vmstat").write_text("oom_kill 0\n")
    monkeypatch.setattr("transformerbench.measure.worker.VMSTAT", tmp_path / "vmstat")
    with pytest.raises(KilledForMemoryError):
        Workers(__name__, "cpu").call("die", tmp_path / "vmstat")


def test_sigterm_is_never_put_down_to_memory(tmp_path, monkeypatch):
    """Even if the kernel kills another program for memory meanwhile."""
    (tmp_path / "vmstat").write_text("oom_kill 0\n")
    monkeypatch.setattr("transformerbench.measure.worker.VMSTAT", tmp_path / "vmstat")
    with pytest.raises(UserError, match="SIGTERM") as raised:
        Workers(__name__, "cpu").call("die", tmp_path / "vmstat", signal.SIGTERM)
    assert not isinstance(raised.value, KilledForMemoryError)


def test_a_fault_of_the_machine_is_recognised_before_it_leaves_the_worker():
    with pytest.raises(EnvironmentFaultError, match="cannot write"):
        Workers(__name__, "cpu").call("fill_the_disk")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_torch_cannot_open_is_never_swapped_for_the_processor():
    with pytest.raises(UserError, match="cannot use cuda"):
        Device("cuda", 1)


def test_a_second_job_waits_for_the_device(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    events, progress = [], tmp_path / "progress"

    def second():
        with claim("cpu", 1, Progress(progress)):
            events.append("second")

    waiter = threading.Thread(target=second)
    with claim("cpu", 3, Progress()):
        assert os.environ["OMP_NUM_THREADS"] == "3"
        waiter.start()
        while not (position := read_position(progress)):
            time.sleep(0.01)
        assert "waiting" in position.doing
        events.append("first")
    waiter.join()
    assert events == ["first", "second"]
    assert os.environ["OMP_NUM_THREADS"] == "1"


@pytest.mark.gpu
def test_the_timer_waits_for_cuda():
    device, matrix = Device("cuda", 1), torch.rand(8192, 8192, device="cuda")
    device.timer.once(lambda: [matrix @ matrix for _ in range(10)])
    assert torch.cuda.current_stream().query()


@pytest.mark.gpu
def test_nvml_watches_the_gpu_that_cuda_uses():
    gpu = visible_gpu()
    assert gpu.uuid.endswith(str(torch.cuda.get_device_properties(0).uuid))
    Device("cuda", 1)
    torch.cuda.empty_cache()
    with Telemetry(gpu) as telemetry:
        held = torch.ones(2**28, device="cuda")
        torch.cuda.synchronize()
    growth = telemetry.readings[-1].gpu_memory_mib - telemetry.readings[0].gpu_memory_mib
    assert growth == pytest.approx(held.nbytes / 2**20, rel=0.1)


@pytest.mark.gpu
def test_the_energy_counter_agrees_with_integrated_power_on_cuda():
    device, matrix = Device("cuda", 1), torch.rand(8192, 8192, device="cuda")
    for _ in range(2):  # the first window lets the power settle
        _, readings = run_metered(lambda: matrix @ matrix, device.timer, device.gpu)
    uncounted = [reading.model_copy(update={"gpu_energy_j": None}) for reading in readings]
    assert energy_of(readings).gpu_energy_j == pytest.approx(
        energy_of(uncounted).gpu_energy_j, rel=0.25
    )
