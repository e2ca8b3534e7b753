"""Fine-tuning's jobs: the folds, and what is done with the best."""

import math
from typing import Any

from transformerbench.checkpoints.source import ModelPin
from transformerbench.experiments.finetune.config import (
    FROZEN_TOKENS,
    LEAST_EPOCHS,
    PROBE_EPOCHS,
    FinetuneSection,
    FoldJob,
    StepSettings,
)
from transformerbench.experiments.finetune.hyperparameters import epochs
from transformerbench.jobs.manifest import Entry
from transformerbench.pipeline.plan import Experiment, Plan, Subject
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    model_size,
    token_seconds,
)
from transformerbench.storage.files import TO_TRAIN
from transformerbench.study.grid import InferenceSettings

LIBRARIES = (*MODEL_LIBRARIES, "accelerate", "peft", "scikit-learn", "scipy", "tokenizers")
LOSSY_SHARE = 0.2  # of fp32's time: lower precisions are quicker, and the hardware lacks some


def _training_seconds(fold: Job, max_rows: int | None) -> float:
    settings = fold.spec.settings
    if settings["most_seconds"]:
        return float(settings["most_seconds"])
    count = settings["epochs"] or epochs(settings, min(fold.rows, max_rows or fold.rows))
    tokens = count * fold.tokens(max_rows, settings["max_length"])
    return float(3 * token_seconds(fold) * tokens * (2 if settings["engine"] == "padded" else 1))


def _fold_cost(job: Job) -> Cost:
    seconds = _training_seconds(job, job.spec.settings["max_rows"])
    cost = model_cost(job, 1, seconds, trains=True, processes=job.spec.settings["processes"])
    if job.spec.settings["most_seconds"]:  # it fits its epochs to that time
        cost = cost._replace(clocked_seconds=seconds)
    return cost._replace(disk_bytes=4 * model_size(job).parameters) if _keeps_weights(job) else cost


def _keeps_weights(fold: Job) -> bool:
    return FoldJob.model_construct(**fold.spec.settings).keeps_weights


def _choosing_cost(job: Job) -> Cost:
    tokens = job.spec.settings["batch_size"] * job.row_tokens(job.spec.settings["max_length"])
    return model_cost(job, 1, 12 * tokens * token_seconds(job), trains=True)


def _folds_of(job: Job) -> list[Job]:
    return [other for _, other in job.reads if other.step is FOLD]


def _saving_cost(job: Job) -> Cost:
    again = (fold for fold in _folds_of(job) if not _keeps_weights(fold))
    seconds = max((_training_seconds(fold, None) for fold in again), default=0)
    cost = model_cost(job, 1, seconds, trains=True)
    return cost._replace(disk_bytes=4 * model_size(job).parameters)


def _scoring_cost(job: Job) -> Cost:
    if "frozen" in job.spec.settings:
        passes = len(job.spec.settings["servings"]) * min(job.tokens() / 5, FROZEN_TOKENS)
        return model_cost(job, 1, LOSSY_SHARE * passes * token_seconds(job))
    folds = _folds_of(job)
    held_out = job.tokens(folds[0].spec.settings["max_rows"]) / folds[0].spec.settings["folds"]
    seconds = len(job.spec.settings["servings"]) * held_out * token_seconds(job)
    if all(fold.record.exists() for fold in folds):  # then their weights are gone
        seconds += max(_training_seconds(fold, fold.spec.settings["max_rows"]) for fold in folds)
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
SAVE = Step("save", LIBRARIES, _saving_cost)
SCORE = Step(
    "score", (*LIBRARIES, "threadpoolctl"), _scoring_cost, tables=("served",), decides=True
)


def add_jobs(plan: Plan) -> None:
    _add_frozen_scoring(plan)
    if not (section := plan.study.section(FinetuneSection)):
        return
    grid, task = section.jobs(), "embeddings" if section.head_kind == "probe" else ""
    seconds = section.most_seconds and section.most_seconds / (LEAST_EPOCHS + PROBE_EPOCHS)
    subjects = list(plan.subjects(section, lambda _: task, seconds))
    pins = {subject.model: plan.pins[subject.model].for_output(task) for subject in subjects}
    folds = [(s, _add_folds(plan, s, pins[s.model], grid)) for s in subjects]
    for subject, own in folds:
        _add_scoring(plan, subject, pins[subject.model], own)
    for dataset in plan.study.datasets_of(section):
        of_dataset = [pair for pair in folds if pair[0].dataset == dataset.name]
        if of_dataset and plan.study.saves_classifier(dataset):
            _add_saving(plan, dataset.name, of_dataset, pins, section.save)


def _add_folds(
    plan: Plan, subject: Subject, pin: ModelPin, grid: list[dict[str, Any]]
) -> list[Job]:
    folds, lightest = [], min(map(_weight, grid))
    for settings in grid:
        inputs = dict(subject.inputs)
        if settings["engine"] == "auto":
            step = {key: settings[key] for key in StepSettings.model_fields}
            inputs["choice"] = plan.add(CHOOSE, settings=step, pin=pin, **subject._asdict()).record
        target = plan.with_gpus(subject.target, settings["processes"])
        own = subject._replace(target=target, inputs=inputs)
        must_work = _weight(settings) == lightest
        folds.append(
            plan.add(FOLD, settings=settings, pin=pin, must_work=must_work, **own._asdict())
        )
    return folds


def _weight(settings: dict[str, Any]) -> tuple[float, ...]:
    """Orders the folds by how likely they are to run out of memory or to diverge."""
    return (
        settings["processes"],
        settings["dtype"] != "fp32",
        settings["batch_size"],
        settings["max_length"] or math.inf,
        not settings["gradient_checkpointing"],
        not settings["lora_rank"],
        settings["engine"] in ("padded", "sorted"),
        settings["learning_rate"] or 0,
    )


def _add_saving(
    plan: Plan,
    dataset: str,
    folds: list[tuple[Subject, list[Job]]],
    pins: dict[str, ModelPin],
    always: bool,
) -> None:
    """Unless it is to save `always`, it trains only if a fine-tuned model wins."""
    decision = plan.winner(dataset, saves_fine_tuned=always).record.with_suffix(TO_TRAIN)
    inputs = {"examples": plan.examples[dataset], "decision": decision}
    inputs |= {f"tokens for {subject.model}": subject.inputs["tokens"] for subject, _ in folds}
    models = {subject.model: pins[subject.model].model_dump(mode="json") for subject, _ in folds}
    plan.add(
        SAVE,
        settings={"models": models},
        dataset=dataset,
        target=plan.best_target,
        inputs=inputs,
        waits=[fold for _, own in folds for fold in own],
        must_work=True,
    )


def _add_scoring(plan: Plan, subject: Subject, pin: ModelPin, folds: list[Job]) -> None:
    """Where inference is timed too, each setting that may change an output is scored on a fold."""
    for entry, job in _inference_jobs(plan):
        if (entry.dataset, entry.model, job.spec.target) == subject[:3]:
            settings = _scoring_settings(plan, entry)
            plan.add(SCORE, settings=settings, pin=pin, waits=folds, **subject._asdict())
            return


def _add_frozen_scoring(plan: Plan) -> None:
    """Likewise for a screened encoder's head, which is served only on whole, single texts."""
    for entry, job in _inference_jobs(plan):
        assert entry.dataset and entry.model
        screen, pin = plan.screens.get(entry.dataset), plan.pins[entry.model]
        if not screen or plan.manifest.is_paired(entry.dataset):
            continue
        settings = _scoring_settings(plan, entry)
        lossy = [s for s in settings["servings"] if s["dtype"] != "fp32" and not s["max_length"]]
        if lossy and (pin.finalist or entry.model in screen.spec.settings["order"]):
            frozen = {"name": entry.model, "max_length": screen.spec.settings["max_length"]}
            plan.add(
                SCORE,
                settings=settings | {"servings": lossy, "frozen": frozen},
                dataset=entry.dataset,
                model=entry.model,
                pin=pin.for_output("embeddings"),
                target=job.spec.target,
                inputs={"examples": plan.examples[entry.dataset], "screen": screen.record},
            )


def _inference_jobs(plan: Plan) -> list[tuple[Entry, Job]]:
    entries = (entry for entry in plan.manifest.entries if entry.step == "inference")
    return [(entry, plan.jobs[entry.record.stem]) for entry in entries]


def _scoring_settings(plan: Plan, inference: Entry) -> dict[str, Any]:
    assert inference.dataset
    timed = inference.settings
    return {
        "servings": list(InferenceSettings.model_validate(timed).servings()),
        "force_dtypes": timed["force_dtypes"],
        "automatic_dtypes": timed["dtypes"] == ["auto"],
        "tools": timed["tools"],
        "metric": plan.manifest.metrics[inference.dataset],
    }


EXPERIMENT = Experiment(
    name="finetune",
    section=FinetuneSection,
    steps=(CHOOSE, FOLD, SAVE, SCORE),
    plan=add_jobs,
    analyses=("transformerbench.experiments.finetune.analysis",),
)
