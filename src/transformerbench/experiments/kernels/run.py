"""The jobs on hand-written kernels: check each against PyTorch, then time those that pass."""

from functools import partial

from transformerbench.experiments.kernels.compile import built_library
from transformerbench.experiments.kernels.config import FeedforwardJob, Gpt2Settings
from transformerbench.experiments.kernels.records import (
    Feedforward,
    Gpt2Kernels,
    Pass,
    kernel_cases,
    passes,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import run_benchmark, with_outcome
from transformerbench.measure.context import worker_context
from transformerbench.measure.exclusive import claim
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress

GPT2_WORKER = "transformerbench.experiments.kernels.gpt2_worker"
FEEDFORWARD_WORKER = "transformerbench.experiments.kernels.feedforward_worker"


def measure_gpt2_kernels(spec: Spec, progress: Progress) -> Gpt2Kernels:
    settings = Gpt2Settings.model_validate(spec.settings)
    built, library = built_library(spec)
    if not library:
        return Gpt2Kernels(passes=with_outcome(passes(settings), built), built=built)
    result = Gpt2Kernels(passes=[], built=built)
    with worker_context(spec, progress) as context:
        workers, given = Workers(GPT2_WORKER, "cpu"), (context, library, settings.new_tokens)

        def check(cases: list[Pass]) -> list[Pass]:
            checked: Gpt2Kernels = workers.call("check_passes", *given, cases)
            result.shape = result.shape or checked.shape
            result.no_counters = result.no_counters or checked.no_counters
            return checked.passes

        time = partial(workers.call, "time_passes", *given)
        timed = run_benchmark(passes(settings), check, time, settings.repeats, progress)
    result.passes, result.other_cores = timed.cases, timed.other_cores
    return result


def measure_feedforward(spec: Spec, progress: Progress) -> Feedforward:
    settings, target = FeedforwardJob.model_validate(spec.settings), spec.target
    assert target
    cases, library = kernel_cases(settings, target.device), None
    if target.device == "cpu":
        built, library = built_library(spec)
        if not library:
            return Feedforward(laps=with_outcome(cases, built))
    with claim(target.device, target.threads, progress) as others:
        workers = Workers(FEEDFORWARD_WORKER, target.device)
        check = partial(workers.call, "check_cases", target, library)
        time = partial(workers.call, "time_cases", target, library)
        timed = run_benchmark(cases, check, time, settings.repeats, progress)
    return Feedforward(laps=timed.cases, other_cores=timed.other_cores, other_gpu_processes=others)
