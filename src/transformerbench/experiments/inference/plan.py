"""Inference's jobs: one for each model, dataset and device, with the whole grid in it."""

from transformerbench.experiments.inference.config import InferenceSection
from transformerbench.experiments.inference.records import grid
from transformerbench.models.source import ModelPin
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
    settings = job.spec.settings
    cells = len(grid(settings))
    passes = 2 + 1.5 * cells * (1 + settings["repeats"])
    seconds = passes * job.tokens(settings["max_rows"]) * token_seconds(job)
    cost = model_cost(job, 1 + cells + 2 * settings["repeats"], seconds)
    return cost._replace(cpus=max(settings["threads"] or [1]))


INFERENCE = Step(
    "inference",
    (*MODEL_LIBRARIES, "tokenizers"),
    _cost,
    tables=("inference", "comparisons", "latency", "recommendations", "choices"),
    decides=True,
)


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(InferenceSection)):
        return
    plan.manifest.min_agreement = section.min_agreement
    (settings,) = section.jobs()
    pins, tasks = plan.pins, {}

    def task_of(pin: ModelPin) -> str:
        return section.task or pin.usual_task()

    for subject in plan.subjects(section, task_of):
        task = tasks[subject.model] = task_of(pins[subject.model])
        pin = pins[subject.model].for_task(task)
        own = settings | {"task": task}
        if section.dtypes == ["auto"]:
            own["dtypes_by_engine"] = section.dtypes_by_engine(subject.target.device)
        plan.add(INFERENCE, settings=own, pin=pin, **subject._asdict())
    for note in plan.manifest.models:
        if note.name in tasks:
            note.recipe_warning = _warning(pins[note.name], tasks[note.name])


def _warning(pin: ModelPin, task: str) -> str | None:
    warning = pin.recipe_warning(task)
    if warning and task == "representations" and (trouble := pin.recipe_trouble()):
        return f"{warning} That task cannot run here: {trouble}"
    return warning


EXPERIMENT = Experiment(
    name="inference",
    section=InferenceSection,
    steps=(INFERENCE,),
    plan=add_jobs,
    analyses=("transformerbench.experiments.inference.analysis",),
)
