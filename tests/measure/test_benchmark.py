"""The rules that every benchmark shares, and which errors may be stored as results."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures.process import BrokenProcessPool
from types import SimpleNamespace

import pytest
from torch._inductor.exc import CppCompileError, InductorError
from torch.distributed import DistBackendError
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure

from transformerbench.errors import OutOfMemoryError, UnsupportedModelError, UserError
from transformerbench.measure import ranks, worker
from transformerbench.measure.benchmark import (
    EnvironmentFaultError,
    Repeat,
    WrongOutputError,
    check_each,
    recording_failure,
    recording_status,
    run_benchmark,
)
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome

SHAPE_ERROR = "mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"
FULL_DISK = os.strerror(errno.ENOSPC)


class Case(Outcome):
    name: str
    samples: list[int] = []  # noqa: RUF012


class Scripted:
    """Cases a, b and c, with the errors that each raises when it is checked or timed."""

    def __init__(self, checking=(), timing=()):
        self.checking, self.timing, self.processes = dict(checking), dict(timing), []

    def check(self, cases):
        self.processes.append("check " + "".join(case.name for case in cases))
        return check_each(cases, lambda: None, self.check_one)

    def check_one(self, _, case):
        if case.name in self.checking:
            raise self.checking[case.name]

    def time(self, cases, repeat):
        self.processes.append("time " + "".join(case.name for case in cases))
        for case in cases:
            case.samples.append(repeat)
            if (case.name, repeat) in self.timing:
                raise self.timing[case.name, repeat]
        return Repeat(cases, [0.2, None][repeat])

    def run(self, **options):
        cases = [Case(name=name) for name in "abc"]
        return run_benchmark(cases, self.check, self.time, 2, Progress(), **options)


def statuses(result):
    return [case.status for case in result.cases]


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (WrongOutputError("it differs"), "failed"),
        (RuntimeError(SHAPE_ERROR), "failed"),
        (MemoryError("no room"), "out_of_memory"),
        (UnsupportedModelError("not this model"), "skipped"),
    ],
)
def test_only_the_cases_that_pass_are_timed(error, status):
    script = Scripted({"b": error})
    result = script.run()
    assert statuses(result) == ["ok", status, "ok"]
    assert str(error) in result.cases[1].reason
    assert [case.samples for case in result.cases] == [[0, 1], [], [0, 1]]
    assert (script.processes, result.other_cores) == (["check abc", "time ac", "time ac"], 0.2)


def test_a_check_that_takes_samples_counts_as_the_first_repeat():
    script = Scripted()
    script.run(check_alone=True, first_repeat=1)
    assert script.processes == ["check a", "check b", "check c", "time abc"]


def test_a_shared_check_that_is_killed_for_memory_costs_only_the_case_at_fault():
    class Killed(Scripted):
        def check(self, cases):
            if any(case.name == "b" for case in cases):
                raise KilledForMemoryError("killed")
            return cases

    assert statuses(Killed().run()) == ["ok", "out_of_memory", "ok"]


def test_a_crash_that_breaks_its_process_costs_the_later_cases_nothing():
    class Broken(Scripted):
        def check(self, cases):
            if cases[0].name != "a":
                return cases
            return Scripted(dict.fromkeys("abc", RuntimeError("illegal access"))).check(cases)

    assert statuses(Broken().run()) == ["failed", "ok", "ok"]


@pytest.mark.parametrize(
    ("error", "status"),
    [(RuntimeError(SHAPE_ERROR), "failed"), (KilledForMemoryError("killed"), "out_of_memory")],
)
def test_a_fault_while_timing_costs_only_its_case_and_leaves_no_stray_samples(error, status):
    result = Scripted(timing={("b", 1): error}).run()
    assert statuses(result) == ["ok", status, "ok"]
    assert result.cases[0].samples == result.cases[2].samples == [0, 1]
    assert len(result.repeats) == 2


@pytest.mark.parametrize(
    ("error", "kind"), [(MemoryError(), OutOfMemoryError), (RuntimeError("odd"), UserError)]
)
def test_a_fault_of_no_single_case_fails_the_job(error, kind):
    class Crowded(Scripted):
        def time(self, cases, repeat):
            if len(cases) > 1:
                raise error
            return super().time(cases, repeat)

    with pytest.raises(kind, match="alone"):
        Crowded().run()


def test_a_job_in_which_nothing_passes_fails_unless_all_is_skipped():
    skips = dict.fromkeys("abc", UnsupportedModelError("not this model"))
    script = Scripted(skips)
    assert (statuses(script.run()), script.processes) == (["skipped"] * 3, ["check abc"])
    with pytest.raises(UserError, match="shapes"):
        Scripted(skips | {"c": RuntimeError(SHAPE_ERROR)}).run()
    with pytest.raises(OutOfMemoryError, match="no room"):
        Scripted({"a": skips["a"], "b": skips["b"]}, {("c", 0): MemoryError("no room")}).run()


def caused_by(cause, error):
    error.__cause__ = cause
    return error


def while_handling(context, error):
    error.__context__ = context
    return error


def os_error(number):
    return OSError(number, os.strerror(number))


ENVIRONMENT_FAULTS = {
    "full disk": os_error(errno.ENOSPC),
    "quota": os_error(errno.EDQUOT),
    "open files": os_error(errno.EMFILE),
    "fork": os_error(errno.ENOMEM),
    "errno alone": OSError(errno.EROFS, "cannot write"),
    "text alone": RuntimeError(f"[ONNXRuntimeError] : 1 : FAIL : write failed: {FULL_DISK}"),
    "long line": RuntimeError(f"{'x' * 999} {FULL_DISK}"),
    "compiler's output": CppCompileError(["c++"], f"fatal error: writing a.s: {FULL_DISK}"),
    "inner exception": InductorError(OSError(errno.ENOSPC, "cannot write"), None),
    "under our skip": caused_by(
        caused_by(os_error(errno.ENOSPC), RuntimeError("step 3 of 3")),
        UnsupportedModelError("the model cannot be exported to ONNX"),
    ),
    "context": while_handling(os_error(errno.EIO), ValueError("bad file")),
    "group": ExceptionGroup("two", [ValueError(), os_error(errno.ENOSPC)]),
    "timeout": TimeoutError(),
    "subprocess timeout": subprocess.TimeoutExpired("c++", 5),
    "connection": ConnectionAbortedError(),
    "killed subprocess": subprocess.CalledProcessError(-signal.SIGKILL, "c++"),
    "killed compiler": CppCompileError(["c++"], "Killed signal terminated program cc1plus"),
    "killed pool": BrokenProcessPool("A child process terminated abruptly"),
    "launcher's signal": SignalException("Process 7 got signal: 15", signal.SIGTERM),
    "ECC": RuntimeError("CUDA error: uncorrectable ECC error encountered\nSearch for it"),
    "driver": RuntimeError("CUDA reports CUDA_ERROR_LAUNCH_FAILED: cuda error launch failed"),
    "NCCL": DistBackendError("NCCL error in: NCCLUtils.cpp\nncclSystemError: System call failed"),
}


@pytest.mark.parametrize("recording", [recording_status, recording_failure])
@pytest.mark.parametrize("name", ENVIRONMENT_FAULTS)
def test_a_fault_of_the_machine_is_never_a_result(name, recording):
    outcome = Outcome()
    with pytest.raises(EnvironmentFaultError, match="run again") as raised, recording(outcome):
        raise ENVIRONMENT_FAULTS[name]
    assert outcome == Outcome()
    assert "\n" not in str(raised.value)
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (RuntimeError(SHAPE_ERROR), "failed"),
        (RuntimeError("CUDA error: device-side assert triggered"), "failed"),
        (TypeError("forward() got an unexpected keyword argument 'timeout'"), "failed"),
        (subprocess.CalledProcessError(1, "c++"), "failed"),
        (InductorError(CppCompileError(["c++"], "error: expected ';'"), None), "failed"),
        (caused_by(ValueError("data-dependent"), UnsupportedModelError("no export")), "skipped"),
        (RuntimeError("can't allocate memory. Code 12 (Cannot allocate memory)"), "out_of_memory"),
    ],
)
def test_an_error_that_would_happen_again_is_a_result(error, status):
    with recording_failure(outcome := Outcome()):
        raise error
    assert outcome.status == status


def test_no_error_is_a_result_while_the_temporary_folder_is_full(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(EnvironmentFaultError, match=f"{tempfile.gettempdir()} has only 1 MiB"):
        Scripted({"b": RuntimeError("unexpected pos 64 vs 0")}).run()


@pytest.fixture
def kernel_counts_a_kill(monkeypatch):
    """As when it ends some program on the host for lack of memory."""
    monkeypatch.setattr(worker, "kills_for_memory", lambda: ["oom_kill 1"])
    monkeypatch.setattr(ranks, "kills_for_memory", lambda: ["oom_kill 0"])


def launch_that_raises(error, monkeypatch):
    def launch(*_):
        raise error

    monkeypatch.setattr(ranks, "elastic_launch", launch)
    monkeypatch.setattr(ranks, "preload", lambda *_: None)
    with recording_failure(outcome := Outcome()):
        ranks.call_ranks(Workers("on_ranks", "cpu"), 2, "train")
    return outcome


def rank_ended_by(number):
    return ChildFailedError("train", {1: ProcessFailure(1, 7, -number, "no such file")})


def test_only_sigkill_can_mean_that_a_rank_lacked_memory(kernel_counts_a_kill, monkeypatch):
    assert launch_that_raises(rank_ended_by(signal.SIGKILL), monkeypatch).status == "out_of_memory"
    with pytest.raises(UserError, match=r"2 training processes .* killed \(SIGTERM\)"):
        launch_that_raises(rank_ended_by(signal.SIGTERM), monkeypatch)


def test_a_signal_to_the_launcher_stops_the_job(monkeypatch):
    with pytest.raises(UserError, match="stopped by SIGTERM"):
        launch_that_raises(SignalException("stop", signal.SIGTERM), monkeypatch)


def test_every_job_can_import_it_without_torch_or_an_engine():
    code = (
        "import sys, transformerbench.measure.benchmark\n"
        "assert not {'torch', 'transformerbench.models'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", code], check=True)
