"""Generation: check each trial's logits against the plain model's, then time those that pass."""

from transformerbench.experiments.generation.config import GenerationSection
from transformerbench.experiments.generation.records import Generation, trials
from transformerbench.measure.benchmark import fail_on
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec

WORKER = "transformerbench.experiments.generation.worker"


def measure_generation(spec: Spec, progress: Progress) -> Generation:
    settings = GenerationSection.model_validate(spec.settings)
    with worker_context(spec, progress) as bench:
        workers = Workers(WORKER, bench.target.device)
        progress.report(0.01, "checking the logits")
        checked = workers.call("check", bench, settings, trials(settings.model_dump()))
        result = Generation(trials=checked, other_gpu_processes=bench.other_gpu_processes)
        timed = [trial for trial in result.trials if trial.status == "ok"]
        for trial in [] if timed else result.trials:
            fail_on(trial)
        for repeat in range(settings.repeats if timed else 0):
            done = (1 + repeat) / (1 + settings.repeats)
            progress.report(done, f"timing, process {repeat + 1} of {settings.repeats}")
            samples, cores = workers.call("race", bench, settings.new_tokens, timed, repeat)
            for trial, rounds in zip(timed, samples, strict=True):
                trial.first_token_seconds.append([first for first, _ in rounds])
                trial.token_seconds.append([later for _, later in rounds])
            if cores is not None:
                result.other_cores = max(cores, result.other_cores or 0)
    return result
