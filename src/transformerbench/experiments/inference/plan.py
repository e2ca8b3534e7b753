"""Inference's jobs: one for each model, dataset and device, with the whole grid in it."""

from transformerbench.experiments.inference.config import InferenceSection
from transformerbench.models.recipe import unsupported_chain
from transformerbench.models.source import ModelPin
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    grid_cells,
    model_cost,
    token_seconds,
)


def _cost(job: Job) -> Cost:
    settings, cells = job.spec.settings, grid_cells(job)
    passes = 2 + 1.5 * cells * (1 + settings["repeats"])
    seconds = passes * job.tokens(settings["max_rows"]) * token_seconds(job)
    cost = model_cost(job, 1 + cells + 2 * settings["repeats"], seconds)
    return cost._replace(cpus=max(settings["threads"] or [1]))


INFERENCE = Step(
    "inference",
    (*MODEL_LIBRARIES, "tokenizers"),
    _cost,
    tables=("inference", "comparisons", "latency", "recommendations", "choices"),
)


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(InferenceSection)):
        return
    plan.manifest.min_agreement = section.min_agreement
    (settings,) = section.jobs()
    pins = plan.lock.models
    tasks = {name: section.task or _usual_task(pin) for name, pin in pins.items()}
    for subject in plan.subjects(section, tasks):
        task = tasks[subject.model]
        pin = pins[subject.model].for_task(task)
        plan.add(INFERENCE, settings=settings | {"task": task}, pin=pin, **subject._asdict())


def _usual_task(pin: ModelPin) -> str:
    return "representations" if unsupported_chain(pin.recipe_modules) else "embeddings"


EXPERIMENT = Experiment(
    name="inference",
    section=InferenceSection,
    steps=(INFERENCE,),
    plan=add_jobs,
    analyses=("transformerbench.experiments.inference.analysis",),
)
