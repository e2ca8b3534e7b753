"""The parts of a feedforward job that each run in a fresh process."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from transformerbench.engines.checks import agreement
from transformerbench.experiments.kernels.records import KernelCase
from transformerbench.jobs.spec import Target
from transformerbench.kernels import feedforward
from transformerbench.kernels.building import open_library
from transformerbench.kernels.feedforward import Problem, Work
from transformerbench.kernels.nvrtc import CudaKernels
from transformerbench.measure.benchmark import (
    Repeat,
    WrongOutputError,
    check_each,
    recording_status,
    with_outcome,
)
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.timer import Timer
from transformerbench.storage.records import Outcome

BURST_SECONDS = 0.004  # quicker calls are timed many at a time
ENOUGH_SECONDS = 0.1  # for each problem, in each process
PROFILED_CALLS = 10

_cuda_kernels = cache(CudaKernels)


@lru_cache(maxsize=1)  # the cases of one problem follow each other
def _problem(sizes: tuple[int | None, ...], seed: int) -> Problem:
    width, depth, rows, size = (value or 0 for value in sizes)
    if size:
        return feedforward.saxpy(size, seed)
    return feedforward.network(width, depth, rows, seed)


def _work(name: str, problem: Problem, target: Target, library: Path | None) -> Work:
    language, _, kind = name.partition("_")
    if language == "pytorch":
        return feedforward.graphed(problem) if kind else feedforward.eager(problem)
    if language == "cuda":
        return feedforward.in_cuda(problem, _cuda_kernels(), kind == "tiled")
    assert library
    return feedforward.in_c(problem, open_library(library), kind == "tiled", target.threads)


def check_cases(target: Target, library: Path | None, cases: list[KernelCase]) -> list[KernelCase]:
    def check(device: Device, case: KernelCase) -> None:
        problem = _problem(case.problem, target.seed)
        exact = feedforward.eager(problem.to(target.device, torch.float64))().cpu()
        work = _work(case.implementation, problem.to(target.device), target, library)
        work().fill_(math.nan)  # so that an output that nothing writes cannot pass
        output, reference = (values.reshape(1, -1).numpy() for values in (work().cpu(), exact))
        if not (np.isfinite(output).all() and np.isfinite(reference).all()):
            raise WrongOutputError("the output holds values that are not finite")
        error = agreement.relative_error(output, reference)
        if agreement.disagreement(output, reference):
            raise WrongOutputError(f"the output differs from fp64's by {error:.1e} (relative)")
        case.relative_error = error
        if target.device == "cuda":
            case.kernel_seconds = _kernel_seconds(device, work)

    return check_each(cases, partial(Device, target.device, target.threads), check)


def _kernel_seconds(device: Device, work: Work) -> float | None:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        device.timer.once(partial(_repeat, work, PROFILED_CALLS))
    events = profiler.profiler.kineto_results.events()
    spans = [event.duration_ns() for event in events if event.device_type() == DeviceType.CUDA]
    whole = spans and not len(spans) % PROFILED_CALLS  # the profiler may lose some
    return sum(spans) / 1e9 / PROFILED_CALLS if whole else None


def time_cases(
    target: Target, library: Path | None, cases: list[KernelCase], repeat: int
) -> Repeat[KernelCase]:
    timer, load = Device(target.device, target.threads).timer, OtherLoad()
    timed: list[KernelCase] = []
    for _, group in groupby(cases, lambda case: case.problem):
        same = list(group)
        with recording_status(outcome := Outcome()):  # together, they may not fit
            _time_problem(timer, target, library, same, repeat)
        timed += with_outcome(same, outcome)
    return Repeat(timed, load.cores())


def _time_problem(
    timer: Timer, target: Target, library: Path | None, cases: list[KernelCase], repeat: int
) -> None:
    """The implementations of one problem take turns."""
    on_host = _problem(cases[0].problem, target.seed)
    problem, places = on_host.to(target.device), []
    works: list[Callable[[], object]] = []
    for case in cases:
        works.append(work := _work(case.implementation, problem, target, library))
        places.append(case.seconds)
        if target.device == "cuda":
            works.append(_with_transfers(work, problem, on_host))
            places.append(case.seconds_with_transfers)
    for place, seconds in zip(places, in_bursts(timer, works, repeat), strict=True):
        place.append(seconds)


def _with_transfers(work: Work, problem: Problem, on_host: Problem) -> Callable[[], None]:
    """Inputs come from pinned memory, and the host waits for the output. Weights stay."""
    sources = [tensor.pin_memory() for tensor in on_host.inputs]
    back = work().cpu().pin_memory()

    def whole() -> None:
        for source, there in zip(sources, problem.inputs, strict=True):
            there.copy_(source, non_blocking=True)
        back.copy_(work())

    return whole


def in_bursts(timer: Timer, works: list[Callable[[], object]], first: int) -> list[list[float]]:
    """Each work's seconds for one call, by round."""
    counts = [math.ceil(BURST_SECONDS / min(timer.once(w)[1] for _ in range(2))) for w in works]
    bursts = [partial(_repeat, work, count) for work, count in zip(works, counts, strict=True)]
    rounds = timer.in_turns(bursts, first, ENOUGH_SECONDS)
    return [[seconds / count for seconds in own] for own, count in zip(rounds, counts, strict=True)]


def _repeat(work: Callable[[], object], count: int) -> None:
    for _ in range(count):
        work()
