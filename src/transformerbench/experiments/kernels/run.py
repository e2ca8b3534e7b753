"""The jobs on hand-written kernels: check each against PyTorch, then time those that pass."""

from transformerbench.experiments.kernels.compile import built_library
from transformerbench.experiments.kernels.config import Gpt2Settings
from transformerbench.experiments.kernels.records import (
    Feedforward,
    Gpt2Kernels,
    kernel_cases,
    passes,
)
from transformerbench.measure.context import worker_context
from transformerbench.measure.exclusive import claim
from transformerbench.measure.worker import Workers
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec

GPT2_WORKER = "transformerbench.experiments.kernels.gpt2_worker"

FEEDFORWARD_WORKER = "transformerbench.experiments.kernels.feedforward_worker"


def measure_gpt2_kernels(spec: Spec, progress: Progress) -> Gpt2Kernels:
    settings = Gpt2Settings.model_validate(spec.settings)
    built, library = built_library(spec)
    result = Gpt2Kernels(passes=passes(spec.settings), built=built)
    if not library:
        for each in result.passes:
            each.status, each.reason = built.status, built.reason
        return result
    with worker_context(spec, progress) as bench:
        workers, given = Workers(GPT2_WORKER, "cpu"), (bench, library, settings.new_tokens)
        progress.report(0.01, "checking the logits")
        result = Gpt2Kernels.model_validate(workers.call("check", *given, result))
        timed = [each for each in result.passes if each.status == "ok"]
        for repeat in range(settings.repeats if timed else 0):
            done = (1 + repeat) / (1 + settings.repeats)
            progress.report(done, f"timing, process {repeat + 1} of {settings.repeats}")
            samples, cores = workers.call("race", *given, timed, repeat)
            for each, (prompts, tokens) in zip(timed, samples, strict=True):
                each.seconds.append(prompts)
                each.token_seconds.append(tokens)
            if cores is not None:
                result.other_cores = max(cores, result.other_cores or 0)
    return result


def measure_feedforward(spec: Spec, progress: Progress) -> Feedforward:
    target, repeats = spec.target, spec.settings["repeats"]
    assert target
    result, library = Feedforward(laps=kernel_cases(spec.settings, target.device)), None
    if target.device == "cpu":
        built, library = built_library(spec)
        for lap in [] if library else result.laps:
            lap.status, lap.reason = built.status, built.reason
        if not library:
            return result
    with claim(target.device, target.threads, progress) as result.other_gpu_processes:
        workers = Workers(FEEDFORWARD_WORKER, target.device)
        progress.report(0.01, "checking the outputs")
        result.laps = workers.call("check", target, library, result.laps)
        for repeat in range(repeats):
            progress.report(
                (1 + repeat) / (1 + repeats), f"timing, process {repeat + 1} of {repeats}"
            )
            result.laps, cores = workers.call("race", target, library, result.laps, repeat)
            if cores is not None:
                result.other_cores = max(cores, result.other_cores or 0)
    return result
