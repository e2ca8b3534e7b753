"""Generation: check each trial's logits against the plain model's, then time those that pass."""

from functools import partial

from transformerbench.experiments.generation.config import GenerationSettings
from transformerbench.experiments.generation.records import Generation, trials
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import run_benchmark
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress

WORKER = "transformerbench.experiments.generation.worker"


def measure_generation(spec: Spec, progress: Progress) -> Generation:
    settings = GenerationSettings.model_validate(spec.settings)
    with worker_context(spec, progress) as context:
        workers = Workers(WORKER, context.target.device)
        result = run_benchmark(
            trials(settings),
            partial(workers.call, "check_trials", context, settings),
            partial(workers.call, "time_trials", context, settings.new_tokens),
            settings.repeats,
            progress,
        )
    return Generation(
        trials=result.cases,
        other_cores=result.other_cores,
        other_gpu_processes=context.other_gpu_processes,
    )
