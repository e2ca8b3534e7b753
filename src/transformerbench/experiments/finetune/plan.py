"""Fine-tuning's jobs: the folds, and what is done with the best."""

import math
from itertools import product

from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.methods.fine_tuned.hyperparameters import epochs
from transformerbench.classify.methods.fine_tuned.method import METHOD
from transformerbench.classify.methods.fine_tuned.settings import (
    PROBE_EPOCHS,
    PlannedFold,
    SavingJob,
    StepSettings,
)
from transformerbench.classify.scoring import ScoringJob
from transformerbench.experiments.finetune.config import LEAST_EPOCHS, FinetuneSection
from transformerbench.pipeline.plan import Experiment, Plan, Subject
from transformerbench.pipeline.steps import (
    FITTERS,
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    model_size,
    token_seconds,
)
from transformerbench.storage.files import TO_TRAIN
from transformerbench.training.traits import PLAIN_TRAINING, TRAINING_TRAITS

LIBRARIES = (*MODEL_LIBRARIES, "accelerate", "peft", *FITTERS, "tokenizers")


def _planned(fold: Job) -> PlannedFold:
    return PlannedFold.model_validate(fold.spec.settings)


def _training_seconds(fold: Job, on_all_rows: bool = False) -> float:
    settings = _planned(fold)
    if settings.most_seconds:
        return settings.most_seconds
    max_rows = None if on_all_rows else settings.max_rows
    count = settings.epochs or epochs(settings, min(fold.rows, max_rows or fold.rows))
    tokens = count * fold.tokens(max_rows, settings.max_length)
    return 3 * token_seconds(fold) * tokens * (2 if settings.engine == PLAIN_TRAINING else 1)


def _fold_cost(job: Job) -> Cost:
    settings, seconds = _planned(job), _training_seconds(job)
    cost = model_cost(job, 1, seconds, trains=True, processes=settings.processes)
    return cost._replace(
        clocked_seconds=settings.most_seconds or 0,  # it fits its epochs to that time
        disk_bytes=4 * model_size(job).parameters * settings.keeps_weights,
    )


def _choosing_cost(job: Job) -> Cost:
    settings = StepSettings.model_validate(job.spec.settings)
    tokens = settings.batch_size * job.row_tokens(settings.max_length)
    return model_cost(job, 1, 12 * tokens * token_seconds(job), trains=True)


def _folds_of(job: Job) -> list[Job]:
    return [other for _, other in job.reads if other.step is FOLD]


def _saving_cost(job: Job) -> Cost:
    again = (fold for fold in _folds_of(job) if not _planned(fold).keeps_weights)
    seconds = max((_training_seconds(fold, on_all_rows=True) for fold in again), default=0)
    cost = model_cost(job, 1, seconds, trains=True)
    return cost._replace(disk_bytes=4 * model_size(job).parameters)


def _scoring_cost(job: Job) -> Cost:
    folds, servings = _folds_of(job), ScoringJob.model_validate(job.spec.settings).servings
    held_out = job.tokens(_planned(folds[0]).max_rows) / _planned(folds[0]).folds
    seconds = len(servings) * held_out * token_seconds(job)
    if all(fold.record.exists() for fold in folds):  # then their weights are gone
        seconds += max(map(_training_seconds, folds))
    return model_cost(job, 1, seconds, trains=True)


CHOOSE = Step("choose", LIBRARIES, _choosing_cost)
FOLD = Step(
    "finetune",
    LIBRARIES,
    _fold_cost,
    tables=(
        *("finetune", "finetune_summary", "finetune_tests", "published", "curves"),
        *("confusion", "class_scores", "predictions", "saved", "choices"),
    ),
    decides=True,
)
SAVE = Step("save", LIBRARIES, _saving_cost, refit_seconds=lambda _: 0)
SCORE = Step(
    "score",
    LIBRARIES,
    _scoring_cost,
    tables=("served",),
    decides=True,
    modules=("transformerbench.classify.methods.fine_tuned.scoring",),
)


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(FinetuneSection)):
        return
    grid = section.planned_folds()
    task = grid[0].tokenized_for
    seconds = section.most_seconds and section.most_seconds / (LEAST_EPOCHS + PROBE_EPOCHS)
    subjects = list(plan.subjects(section, lambda _: task, seconds))
    subjects = [s._replace(inputs=s.inputs | plan.sized_rows(s.dataset)) for s in subjects]
    pins = {subject.model: plan.pins[subject.model].for_output(task) for subject in subjects}
    folds = [(s, _add_folds(plan, s, pins[s.model], grid)) for s in subjects]
    # Where inference is timed too, each setting that may change an output is scored on a fold.
    for (subject, own), (timed, scoring) in product(folds, plan.timed):
        if timed[:3] == subject[:3]:
            settings = scoring.model_copy(update={"method": METHOD.name})
            pin = pins[subject.model]
            plan.add(SCORE, settings=settings, pin=pin, waits=own, **subject._asdict())


def _add_folds(plan: Plan, subject: Subject, pin: ModelPin, grid: list[PlannedFold]) -> list[Job]:
    folds, lightest = [], min(map(_weight, grid))
    for settings in grid:
        inputs = dict(subject.inputs)
        if settings.engine == "auto":
            step = StepSettings.model_validate(vars(settings))
            inputs["choice"] = plan.add(CHOOSE, settings=step, pin=pin, **subject._asdict()).record
        own = subject._replace(
            target=plan.with_gpus(subject.target, settings.processes), inputs=inputs
        )
        must_work = _weight(settings) == lightest
        folds.append(
            plan.add(FOLD, settings=settings, pin=pin, must_work=must_work, **own._asdict())
        )
    return folds


def _weight(settings: PlannedFold) -> tuple[float, ...]:
    """Orders the folds by how likely they are to run out of memory or to diverge."""
    return (
        settings.processes,
        settings.dtype != "fp32",
        settings.batch_size,
        settings.max_length or math.inf,
        not settings.gradient_checkpointing,
        not settings.lora_rank,
        settings.engine != "auto" and not TRAINING_TRAITS[settings.engine].packs,
        settings.learning_rate or 0,
    )


def add_saving(plan: Plan) -> None:
    """Unless the section says to save, the job trains only if one of its configurations wins."""
    if not (section := plan.study.section(FinetuneSection)):
        return
    for dataset in filter(plan.study.saves_classifier, plan.study.datasets_of(section)):
        entries = (
            e for e in plan.manifest.entries if (e.step, e.dataset) == (FOLD.name, dataset.name)
        )
        folds = [(str(entry.model), plan.jobs[entry.record.stem]) for entry in entries]
        decision = plan.winner(dataset.name, always_trains=section.save).record.with_suffix(
            TO_TRAIN
        )
        inputs = {"examples": plan.examples[dataset.name], "decision": decision}
        inputs |= {f"tokens for {model}": fold.spec.inputs["tokens"] for model, fold in folds}
        inputs |= plan.sized_rows(dataset.name)
        models = {model: fold.spec.model for model, fold in folds if fold.spec.model}
        plan.add(
            SAVE,
            settings=SavingJob(models=models),
            dataset=dataset.name,
            target=plan.best_target,
            inputs=inputs,
            waits=[fold for _, fold in folds],
            must_work=True,
        )


EXPERIMENT = Experiment(
    name="finetune",
    section=FinetuneSection,
    steps=(CHOOSE, FOLD, SAVE, SCORE),
    plan=add_jobs,
    analyses=("transformerbench.experiments.finetune.analysis",),
    evidence="transformerbench.experiments.finetune.evidence",
    finish=add_saving,
)
