"""Serving's jobs. They come last, since they serve what the other experiments recommend."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from transformerbench.checkpoints.source import ModelPin
from transformerbench.errors import UserError
from transformerbench.experiments.serving.config import (
    FEWEST_REQUESTS,
    Load,
    ReplayJob,
    ServingJob,
    ServingSection,
)
from transformerbench.kernels.building import toolchain
from transformerbench.pipeline.plan import WORDS, Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    token_seconds,
)
from transformerbench.storage import files
from transformerbench.study.gpus import USUAL_GPUS, GpuSettings, prices_of

# `Runner` opens every kind of saved classifier, and cleans texts for it.
LIBRARIES = (
    *(*MODEL_LIBRARIES, *WORDS),
    *("joblib", "pandas", "pystemmer", "scipy", "threadpoolctl", "tokenizers", "tqdm"),
)
TABLES = ("capacity", "serving_trials")
CONFIRMING_TRIALS, SEARCHING_TRIALS = 25, 8  # the latter for each number of processes


def _cost(job: Job) -> Cost:
    assert job.spec.target
    settings, target = ServingJob.model_validate(job.spec.settings), job.spec.target
    usual = [1, target.threads] if target.device == "cpu" else [1]
    processes = settings.processes or usual
    splits = len(settings.processes or range(usual[-1].bit_length()))
    trial = max(settings.seconds, 2 * FEWEST_REQUESTS * job.row_tokens() * token_seconds(job))
    seconds = trial * (CONFIRMING_TRIALS + SEARCHING_TRIALS * splits)
    at_once = min(max(processes), target.threads)
    return model_cost(job, splits + 1, 0, processes=at_once, clocked_seconds=seconds)


SERVING = Step("serving", LIBRARIES, _cost, tables=TABLES)
REPLAY = Step("replay", LIBRARIES, lambda _: Cost(12), tables=TABLES, needs_weights=False)


class _Subject(NamedTuple):
    """A model of the study or, without a name, the dataset's saved classifier."""

    model: str | None
    pin: ModelPin | None
    load: Load
    examples: Path
    export: dict[str, Path]
    decision: Job | None


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(ServingSection)):
        return
    asked = _gpus(plan, section)
    plan.manifest.serving_prices = prices_of(asked)
    gpus, catalogue = [gpu.spec() for gpu in asked], files.gpu_figures_digest()
    waits, processes = sorted(section.waits_ms), section.processes and sorted(section.processes)
    for dataset in (each.name for each in plan.study.datasets_of(section)):
        for model, pin, load, examples, export, decision in _subjects(plan, section, dataset):
            add = partial(plan.add, dataset=dataset, model=model, pin=pin)
            inputs = {"examples": examples, **export}
            if decision:
                inputs["decision"] = decision.record.with_suffix(files.TO_SERVE)
            job = ServingJob(
                **vars(load), waits_ms=waits, processes=processes, c_compiler=toolchain()
            )
            measured = {
                target.device != "cpu": add(SERVING, settings=job, target=target, inputs=inputs)
                for target in plan.targets
            }
            if gpus:  # a GPU's own setting, and its host's speed, say most about other GPUs
                inputs = {"measured": measured[max(measured)].record, **export}
                replay = ReplayJob(
                    **vars(load), seed=plan.study.seed, gpus=gpus, catalogue=catalogue
                )
                add(REPLAY, settings=replay, inputs=inputs)


def _gpus(plan: Plan, section: ServingSection) -> list[GpuSettings]:
    """By default, those that another section of the study asks about."""
    sections = (section, *plan.study.sections().values())
    listed = (getattr(each, "gpus", None) for each in sections)
    return next((gpus for gpus in listed if gpus is not None), USUAL_GPUS)


def _subjects(plan: Plan, section: ServingSection, dataset: str) -> Iterator[_Subject]:
    sizes = sorted(section.batch_sizes)
    load = partial(Load, p99_ms=section.p99_ms, batch_sizes=sizes, seconds=section.seconds)
    entries = [entry for entry in plan.manifest.entries if entry.dataset == dataset]
    export = next((entry for entry in entries if entry.publishes), None)
    if export and not (section.models or section.from_screen):
        # It cleans its texts itself, so it gets them as they are in the file.
        raw = next(e.record for e in entries if e.step == "prepare").with_suffix(files.EXAMPLES)
        own = load(remote_code=export.settings["remote_code"])
        yield _Subject(None, None, own, raw, {"export": export.record}, plan.winner(dataset))
        return
    if not (models := plan.models(section, dataset)):
        raise UserError(
            f"serving: there is nothing to serve on {dataset!r}. List `models`, or add `screen` "
            "to train a classifier."
        )
    for model in models:
        pin = plan.pins[model]
        timed = next((e for e in entries if (e.step, e.model) == ("inference", model)), None)
        task = timed.settings["task"] if timed else pin.usual_output()
        decision = plan.winner(dataset, model=model) if timed else None
        examples = plan.examples[dataset]
        yield _Subject(model, pin.for_output(task), load(task=task), examples, {}, decision)


EXPERIMENT = Experiment(
    name="serving",
    section=ServingSection,
    steps=(SERVING, REPLAY),
    plan=lambda _: None,
    analyses=("transformerbench.experiments.serving.analysis",),
    finish=add_jobs,
)
