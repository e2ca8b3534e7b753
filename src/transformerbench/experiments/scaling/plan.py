"""Scaling's jobs: one for each model, device, dtype, batch size and length."""

from itertools import product

from transformerbench.experiments.scaling.config import ScalingSection, ScalingSettings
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
    settings = ScalingSettings.model_validate(job.spec.settings)
    several = sum(count > 1 for count in settings.processes)
    launches = settings.repeats * (1 + len(settings.strategies) * several)
    step_seconds = 3 * token_seconds(job) * settings.batch_size * settings.length
    seconds = 2 * launches * settings.steps * step_seconds
    return model_cost(job, 3 * launches, seconds, trains=True, processes=max(settings.processes))


SCALING = Step("scaling", (*MODEL_LIBRARIES, "tokenizers"), _cost, tables=("scaling",))


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(ScalingSection)):
        return
    for model, target in product(plan.study.models_of(section), plan.targets):
        wide = plan.with_gpus(target, max(section.processes))
        for settings in section.jobs():
            plan.add(SCALING, settings=settings, model=model.name, target=wide)


EXPERIMENT = Experiment(
    name="scaling",
    section=ScalingSection,
    steps=(SCALING,),
    plan=add_jobs,
    analyses=("transformerbench.experiments.scaling.analysis",),
)
