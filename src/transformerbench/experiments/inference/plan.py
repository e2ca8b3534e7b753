"""Inference's jobs: one for each model, dataset and device, with the whole grid in it."""

from transformerbench.experiments.inference.config import InferenceSection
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
    for subject in plan.subjects(section):
        plan.add(INFERENCE, settings=settings, **subject._asdict())


EXPERIMENT = Experiment(
    name="inference",
    section=InferenceSection,
    steps=(INFERENCE,),
    plan=add_jobs,
    analyses=("transformerbench.experiments.inference.analysis",),
)
