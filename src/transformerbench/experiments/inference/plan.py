"""Inference's jobs: one with the whole grid for each model, and one in which the models meet."""

from collections import defaultdict

from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.scoring import ScoringJob, ServingSetting
from transformerbench.experiments.inference.config import HeadToHeadSettings, InferenceSection
from transformerbench.experiments.inference.head_to_head import MOST_HEAT_SECONDS, MOST_MODELS
from transformerbench.experiments.inference.records import grid
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    PROCESS_MB,
    Cost,
    Job,
    Step,
    model_cost,
    model_size,
    token_seconds,
)
from transformerbench.study.grid import InferenceSettings

ROUNDS_SECONDS = 2  # of each process, unless a single round takes longer
SETTLING_SECONDS = 5  # of the processes that `repeats: auto` typically adds
REQUESTS_SECONDS = 1.5  # of each setting
BATCHING_TOKENS = 2000  # that the checks of batching compute
CONVERTED_PER_S = 2.5e8  # parameters, for one setting


def _settings(job: Job) -> InferenceSettings:
    return InferenceSettings.model_validate(job.spec.settings)


def _pass_seconds(job: Job) -> float:
    return job.tokens(_settings(job).max_rows) * token_seconds(job)


def _converting_seconds(job: Job) -> float:
    return model_size(job).layers / CONVERTED_PER_S


def _cost(job: Job) -> Cost:
    settings = _settings(job)
    cells, repeats = len(grid(settings)), settings.fewest_repeats
    pass_seconds = _pass_seconds(job)
    # The reference and the checks, and then what each process takes to convert the model.
    seconds = (2 + cells) * pass_seconds + BATCHING_TOKENS * token_seconds(job)
    seconds += (1 + repeats) * cells * _converting_seconds(job)
    timed = repeats * max(0, cells * pass_seconds - ROUNDS_SECONDS)
    requests = REQUESTS_SECONDS if settings.requests is None else 0
    seconds += timed + cells * (settings.requests or 0) * job.row_tokens() * token_seconds(job)
    clocked = repeats * ROUNDS_SECONDS + cells * requests
    clocked += 0 if settings.repeats else SETTLING_SECONDS
    cost = model_cost(job, 3 + cells + repeats, seconds, clocked_seconds=clocked)
    return cost._replace(cpus=max(settings.threads or [1]))


INFERENCE = Step(
    "inference",
    (*MODEL_LIBRARIES, "tokenizers"),
    _cost,
    tables=("inference", "comparisons", "latency", "recommendations", "choices"),
    decides=True,
)


def _head_to_head_cost(job: Job) -> Cost:
    """About as long as the timing of the models' own jobs together, up to its limits."""
    own = [other for _, other in job.reads if other.step is INFERENCE]
    own = sorted(own, key=lambda other: other.cost.seconds)[-MOST_MODELS:]
    settings = _settings(own[0])
    cells, processes = len(grid(settings)), settings.fewest_repeats
    work = sum(_converting_seconds(other) + 2 * _pass_seconds(other) for other in own)
    seconds = processes * min(cells * work, MOST_HEAT_SECONDS)
    clocked = processes * ROUNDS_SECONDS * max(1, cells / 3)
    cost = model_cost(job, processes, seconds, clocked_seconds=clocked)
    memory_mb = PROCESS_MB + sum(other.cost.memory_mb - PROCESS_MB for other in own)
    return cost._replace(memory_mb=memory_mb, cpus=own[0].cost.cpus)


HEAD_TO_HEAD = Step("head_to_head", INFERENCE.libraries, _head_to_head_cost, decides=True)


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(InferenceSection)):
        return
    plan.manifest.min_agreement = section.min_agreement
    pins, tasks, tools = plan.pins, {}, section.tools()
    rivals: dict[tuple[str, int], dict[Job, None]] = defaultdict(dict)  # by dataset and target

    def output_of(pin: ModelPin) -> str:
        return section.task or pin.usual_output()

    for subject in plan.subjects(section, output_of):
        task = tasks[subject.model] = output_of(pins[subject.model])
        pin = pins[subject.model].for_output(task)
        settings = section.job(task, subject.target.device, tools)
        job = plan.add(INFERENCE, settings=settings, pin=pin, **subject._asdict())
        metric = plan.manifest.metrics.get(subject.dataset, "")
        plan.timed.append((subject, _scoring(settings, metric)))
        rivals[subject.dataset, plan.targets.index(subject.target)][job] = None
    for (dataset, _), jobs in rivals.items():
        if len(jobs) > 1:
            _add_head_to_head(plan, dataset, list(jobs))
    for note in plan.manifest.models:
        if note.name in tasks:
            note.recipe_warning = _warning(pins[note.name], tasks[note.name])


def _scoring(timed: InferenceSettings, metric: str) -> ScoringJob:
    return ScoringJob(
        metric=metric,
        servings=[ServingSetting(**serving) for serving in timed.servings()],
        force_dtypes=timed.force_dtypes,
        automatic_dtypes=timed.automatic_dtypes,
        tools=timed.tools,
    )


def _add_head_to_head(plan: Plan, dataset: str, jobs: list[Job]) -> None:
    inputs, models = {"examples": jobs[0].spec.inputs["examples"]}, {}
    for number, job in enumerate(jobs):
        assert job.spec.model
        models[str(number)] = job.spec.model
        inputs |= {f"timed {number}": job.record, f"tokens {number}": job.spec.inputs["tokens"]}
    settings = HeadToHeadSettings(models=models, repeats=_settings(jobs[0]).repeats)
    target = jobs[0].spec.target
    plan.add(HEAD_TO_HEAD, settings=settings, dataset=dataset, target=target, inputs=inputs)


def _warning(pin: ModelPin, task: str) -> str | None:
    warning = pin.recipe_warning(task)
    if warning and task == "representations" and (trouble := pin.recipe_trouble()):
        return f"{warning} That task cannot run here: {trouble}"
    return warning


EXPERIMENT = Experiment(
    name="inference",
    section=InferenceSection,
    steps=(INFERENCE, HEAD_TO_HEAD),
    plan=add_jobs,
    evidence="transformerbench.experiments.inference.evidence",
    analyses=("transformerbench.experiments.inference.analysis",),
)
