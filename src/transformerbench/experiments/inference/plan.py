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
    model_size,
    token_seconds,
)

USUAL_PROCESSES = 4  # under `repeats: auto`
ROUNDS_SECONDS = 2  # of each process, unless a single round takes longer
REQUESTS_SECONDS = 1.5  # of each setting
PROBE_TOKENS = 2000  # that the checks of batching compute
CONVERTED_PER_S = 2.5e8  # parameters, for one setting


def _cost(job: Job) -> Cost:
    settings = job.spec.settings
    cells, repeats = len(grid(settings)), settings["repeats"] or USUAL_PROCESSES
    pass_seconds = job.tokens(settings["max_rows"]) * token_seconds(job)
    # The reference and the checks, and then what each process takes to convert the model.
    seconds = (2 + cells) * pass_seconds + PROBE_TOKENS * token_seconds(job)
    seconds += (1 + repeats) * cells * model_size(job).layers / CONVERTED_PER_S
    timed = repeats * max(0, cells * pass_seconds - ROUNDS_SECONDS)
    requests = REQUESTS_SECONDS if settings["requests"] is None else 0
    seconds += timed + cells * (settings["requests"] or 0) * job.row_tokens() * token_seconds(job)
    clocked = repeats * ROUNDS_SECONDS + cells * requests
    cost = model_cost(job, 3 + cells + repeats, seconds, clocked_seconds=clocked)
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
