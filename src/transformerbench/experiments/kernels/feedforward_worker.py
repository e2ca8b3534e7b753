"""The parts of a feedforward job that each run in a fresh process."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby
from pathlib import Path

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from transformerbench.experiments.kernels.records import KernelCase
from transformerbench.kernels import feedforward
from transformerbench.kernels.feedforward import Problem, Work
from transformerbench.kernels.library import open_library
from transformerbench.kernels.nvrtc import CudaKernels
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.timer import Timer
from transformerbench.models import agreement
from transformerbench.pipeline.records import Outcome
from transformerbench.pipeline.spec import Target

BURST_SECONDS = 0.004  # quicker calls are timed many at a time
ENOUGH_SECONDS = 0.1  # for each problem, in each process
PROFILED_CALLS = 10

_cuda_kernels = cache(CudaKernels)


def _problems(target: Target, laps: list[KernelCase]) -> Iterator[tuple[Problem, list[KernelCase]]]:
    for _, same in groupby((lap for lap in laps if lap.status == "ok"), lambda lap: lap.problem):
        own = list(same)
        width, depth, rows, size = (value or 0 for value in own[0].problem)
        if size:
            yield feedforward.saxpy(size, target.seed), own
        else:
            yield feedforward.network(width, depth, rows, target.seed), own


def _work(name: str, problem: Problem, target: Target, library: Path | None) -> Work:
    language, _, kind = name.partition("_")
    if language == "pytorch":
        return feedforward.graphed(problem) if kind else feedforward.eager(problem)
    if language == "cuda":
        return feedforward.in_cuda(problem, _cuda_kernels(), kind == "tiled")
    assert library
    return feedforward.in_c(problem, open_library(library), kind == "tiled", target.threads)


def check(target: Target, library: Path | None, laps: list[KernelCase]) -> list[KernelCase]:
    device = Device(target.device, target.threads)
    for problem, own in _problems(target, laps):
        for lap in own:
            with recording_status(lap):
                exact = feedforward.eager(problem.to(target.device, torch.float64))().cpu()
                work = _work(lap.implementation, problem.to(target.device), target, library)
                work().fill_(math.nan)  # so that an output that nothing writes cannot pass
                pair = [values.reshape(1, -1).numpy() for values in (work().cpu(), exact)]
                if wrong := agreement.disagreement(pair[0], pair[1]):
                    lap.status, lap.reason = (
                        "failed",
                        wrong.replace("plain fp32 model's", "exact one"),
                    )
                    continue
                lap.relative_error = agreement.relative_error(*pair)
                if target.device == "cuda":
                    lap.kernel_seconds = _kernel_seconds(device, work)
    return laps


def _kernel_seconds(device: Device, work: Work) -> float | None:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        device.timer.once(partial(_repeat, work, PROFILED_CALLS))
    events = profiler.profiler.kineto_results.events()
    spans = [event.duration_ns() for event in events if event.device_type() == DeviceType.CUDA]
    whole = spans and not len(spans) % PROFILED_CALLS  # the profiler may lose some
    return sum(spans) / 1e9 / PROFILED_CALLS if whole else None


def race(
    target: Target, library: Path | None, laps: list[KernelCase], repeat: int
) -> tuple[list[KernelCase], float | None]:
    timer, load = Device(target.device, target.threads).timer, OtherLoad()
    for on_host, own in _problems(target, laps):
        with recording_status(outcome := Outcome()):  # together, they may not fit
            _race(
                timer,
                on_host,
                own,
                partial(_work, target=target, library=library),
                target.device,
                repeat,
            )
        for lap in own:
            lap.status, lap.reason = outcome.status, outcome.reason
    return laps, load.cores()


def _race(
    timer: Timer,
    on_host: Problem,
    laps: list[KernelCase],
    make: Callable[[str, Problem], Work],
    device: str,
    repeat: int,
) -> None:
    problem, places = on_host.to(device), []
    works: list[Callable[[], object]] = []
    for lap in laps:
        works.append(work := make(lap.implementation, problem))
        places.append(lap.seconds)
        if device == "cuda":
            works.append(_with_transfers(work, problem, on_host))
            places.append(lap.seconds_with_transfers)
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
