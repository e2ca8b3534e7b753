"""Generation's jobs: one for each model and device, with the whole grid in it."""

from itertools import product

from transformerbench.experiments.generation.config import GenerationSection, GenerationSettings
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    token_seconds,
)


def _cost(job: Job) -> Cost:
    settings = GenerationSettings.model_validate(job.spec.settings)
    workers = 1 + settings.repeats
    tokens = sum(settings.prompt_tokens) * len(settings.dtypes) * settings.new_tokens
    return model_cost(job, workers, workers * tokens * token_seconds(job))


GENERATION = Step("generation", (*MODEL_LIBRARIES, "tokenizers"), _cost, tables=("generation",))


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(GenerationSection)):
        return
    plan.measure_peaks(plan.targets)
    settings = GenerationSettings(**section.model_dump(exclude={"models", "datasets"}))
    for model, target in product(plan.study.models_of(section), plan.targets):
        plan.add(GENERATION, settings=settings, model=model.name, target=target)


EXPERIMENT = Experiment(
    name="generation",
    section=GenerationSection,
    steps=(GENERATION,),
    plan=add_jobs,
    analyses=("transformerbench.experiments.generation.analysis",),
)
