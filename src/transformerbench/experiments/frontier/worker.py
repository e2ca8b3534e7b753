"""The functions that measuring a frontier runs in fresh processes."""

import os
from contextlib import suppress
from functools import partial

import psutil
import torch

from transformerbench.checkpoints.config import load_config
from transformerbench.errors import UnsupportedModelError, is_out_of_memory
from transformerbench.experiments.frontier.records import FrontierJob, MeasuredFrontier, MemoryProbe
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.gpu import MIB, visible_gpu
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.predictor import FIRST_FLASH, Predictor
from transformerbench.simulator.records import Bracket, Workload
from transformerbench.simulator.segments import STEPS
from transformerbench.simulator.workload_step import WorkloadStep, build_model

HEAP_SHARE = 0.75  # of a CPU budget that tensors can fill; only a first guess


def _predictor(context: WorkerContext, job: FrontierJob) -> Predictor:
    config = load_config(context.folder, context.remote_code)
    return Predictor(config, job.workload, job.max_length, context.remote_code)


def describe(context: WorkerContext, job: FrontierJob) -> MeasuredFrontier:
    result = MeasuredFrontier()
    with recording_status(result):
        if lack := Device(context.target.device, context.target.threads).lacks(job.workload.dtype):
            raise UnsupportedModelError(lack)
        if job.workload.weights == "nf4":
            raise UnsupportedModelError("nf4 weights are only predicted")
        predictor = _predictor(context, job)
        result.lora_modules = list(predictor.as_run().lora_modules)
        result.attention, result.longest_searched = predictor.attention, predictor.longest
    return result


def predicted_frontier(
    context: WorkerContext, job: FrontierJob, result: MeasuredFrontier, smallest: MemoryProbe
) -> list[Bracket]:
    """Where the search starts, given what the smallest step needed besides its tensors."""
    assert result.capacity_mib and smallest.used_mib
    predictor = _predictor(context, job)
    with suppress(UnsupportedModelError):  # a model that cannot be traced can still be measured
        if smallest.reserved_mib and (visible := visible_gpu()):
            major, minor = visible.capability() or torch.cuda.get_device_capability()
            gpu = GpuSpec(
                name=visible.name,
                capability=major + minor / 10,
                usable_mib=result.capacity_mib,
                context_mib=smallest.used_mib - smallest.reserved_mib,
                memory_gb=result.capacity_mib / 1024,
                gb_per_s=0,  # no time is asked for
                fp32_tflops=0,
            )
            return [predictor.frontier(gpu, rows) for rows in job.batch_sizes]
        others = smallest.used_mib - predictor.recordings(None).at(2, 1).peak_bytes() / MIB
        room_mib = HEAP_SHARE * (result.capacity_mib - others)
        longest = partial(predictor.longest_in, None, room_mib=room_mib)
        return [Bracket(batch_size=rows, longest_fit=longest(rows)) for rows in job.batch_sizes]
    return []


def take_steps(
    context: WorkerContext, workload: Workload, probe: MemoryProbe, allowance: float | None
) -> MemoryProbe:
    untouched = _untouched_mib()
    device = Device(context.target.device, context.target.threads)
    device.allow_tf32(workload.dtype == "tf32")
    if memory := device.cuda_memory:
        probe.context_mib, probe.room_mib = memory.context_mib, memory.room_mib
        if allowance is not None:
            share = allowance / memory.total_mib
            torch.cuda.set_per_process_memory_fraction(min(1.0, max(0.0, share)))
    try:
        torch.manual_seed(context.target.seed)
        with torch.device(device.kind):
            config = load_config(context.folder, context.remote_code)
            model = build_model(config, workload, context.remote_code)
            flash = device.kind == "cuda" and torch.cuda.get_device_capability()[0] >= FIRST_FLASH
            step = WorkloadStep(model, workload, flash=flash)
        work = partial(step, step.batch(probe.batch_size, probe.length))
        probe.step_seconds = min(device.timer.once(work)[1] for _ in range(STEPS))
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        probe.failure = "out of memory" if allowance is None else "over the budget"
        return probe
    if device.kind == "cuda":
        probe.allocated_mib = torch.cuda.max_memory_allocated() / MIB
        probe.reserved_mib = torch.cuda.max_memory_reserved() / MIB
        probe.used_mib = device.peak_mib()
    else:
        probe.used_mib = (device.peak_mib() or 0) + untouched
    return probe


def _untouched_mib() -> float:
    """A forked worker lacks the libraries' pages that a process started by hand would hold."""
    own, server = (psutil.Process(pid).memory_info().rss for pid in (os.getpid(), os.getppid()))
    return float(max(0, server - own) / MIB)
