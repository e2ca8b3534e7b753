"""The baselines and the screen, which come first, and the hand-over, which comes last."""

from pathlib import Path

from transformerbench.checkpoints.sizes import size_of
from transformerbench.experiments.screen.config import ScreenSection
from transformerbench.jobs.keys import library_versions
from transformerbench.pipeline.plan import WORDS, Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    model_size,
    text_cost,
    token_seconds,
)
from transformerbench.storage import files
from transformerbench.study.datasets import DatasetSettings

FITTERS = ("babel", "numpy", "regex", "safetensors", "scikit-learn", "scipy", "threadpoolctl")
LIBRARIES = (*MODEL_LIBRARIES, *FITTERS, "sentencepiece", "tokenizers")
TEST_SHARE = 0.3  # the size of a test file is not in the plan, so this is assumed
FINISHING_SHARE = 0.5  # of the candidates' rows, since some are dropped on a sample


def _screening_cost(job: Job) -> Cost:
    settings, sizes = job.spec.settings, list(map(size_of, job.spec.candidates.values()))
    tokens = FINISHING_SHARE * job.tokens(settings["max_rows"], settings["max_length"])
    seconds = sum(tokens * token_seconds(job, size) for size in sizes)
    cost = model_cost(job, 3 * len(sizes), seconds)
    vector_bytes = 4 * min(job.rows, settings["max_rows"] or job.rows) * sum(s.width for s in sizes)
    limit = 60 * (settings["minutes"] or cost.seconds)
    return Cost(
        min(cost.seconds, limit),
        cost.memory_mb + 3 * vector_bytes / 1e6,
        FINISHING_SHARE * vector_bytes,
        clocked_seconds=limit if limit < cost.seconds else 0,
    )


def _export_cost(job: Job) -> Cost:
    """Should the largest encoder win, it embeds what the screen left out, and any test file."""
    settings, size = job.spec.settings, model_size(job)
    sample = min(job.rows, settings["splitting"]["max_rows"] or job.rows)
    rows = 0.0 if settings["time_limited"] else job.rows - sample
    rows += TEST_SHARE * job.rows * ("test" in job.spec.inputs)
    cost = model_cost(job, 1, rows * job.row_tokens(settings["max_length"]) * token_seconds(job))
    text, vectors_mb = text_cost(job, 0, copies=20), 4 * job.rows * size.width / 1e6
    memory_mb = cost.memory_mb + text.memory_mb + 3 * vectors_mb
    return Cost(cost.seconds + text.seconds, memory_mb, 8 * size.parameters)


BASELINES = Step(
    "floors",
    FITTERS,
    lambda job: text_cost(job, copies=20),
    tables=(
        "floors",
        "choices",
        "thresholds",
        "learning_curve",
        "mislabelled",
        "winner_classes",
        "winner_values",
    ),
    decides=True,
)
SCREEN = Step("screen", LIBRARIES, _screening_cost, tables=("screen",), decides=True)
EXPORT = Step(
    "export",
    (*LIBRARIES, *WORDS, "pystemmer"),
    _export_cost,
    tables=("test_scores",),
    publishes=True,
)


def add_jobs(plan: Plan) -> None:
    section = plan.study.section(ScreenSection)
    for dataset in plan.study.datasets:
        if not (sections := plan.study.classifier_sections(dataset)):
            continue
        inputs = {"examples": plan.examples[dataset.name]}
        shared = sections[0].splitting() | {"metric": plan.manifest.metrics[dataset.name]}
        settings = shared | {"seed": plan.study.seed}
        plan.add(BASELINES, settings=settings, dataset=dataset.name, inputs=inputs)
        if section and section in sections:
            names = _candidates(plan, section)
            settings = shared | section.model_dump(include={"minutes", "max_length"})
            settings["models"] = {name: plan.pins[name].model_dump(mode="json") for name in names}
            plan.screens[dataset.name] = plan.add(
                SCREEN,
                settings=settings | {"order": names},
                dataset=dataset.name,
                target=plan.best_target,
                inputs=inputs,
            )


def _candidates(plan: Plan, section: ScreenSection) -> list[str]:
    """The study's own models come first, and the quickest first among them."""
    listed = [model.name for model in plan.study.models_of(section)]
    listed.sort(key=lambda name: size_of(plan.pins[name]).layers)
    curated = section.suggested_models(bool(plan.study.models))
    return list(dict.fromkeys([*listed, *(name for name in curated if name in plan.pins)]))


def add_exports(plan: Plan) -> None:
    for dataset in filter(plan.study.saves_classifier, plan.study.datasets):
        screen = plan.screens.get(dataset.name)
        screening = screen.spec.settings if screen else {}
        cleaning = dataset.cleaning()
        settings = {
            "input": {
                "columns": _columns(plan, dataset),
                "cleaning": cleaning and cleaning.model_dump(),
            },
            "splitting": plan.study.classifier_sections(dataset)[0].splitting(),
            "time_limited": bool(screening.get("minutes")),
            "max_length": screening.get("max_length"),
            "remote_code": any(model.trust_remote_code for model in plan.study.models),
        }
        if cleaning and cleaning.lemmatize:  # the GPU bundle goes without this large library
            settings["lemmatizer"] = library_versions(["simplemma"])
        inputs = _export_inputs(plan, dataset)
        plan.add(
            EXPORT, settings=settings, dataset=dataset.name, target=plan.best_target, inputs=inputs
        )


def _columns(plan: Plan, dataset: DatasetSettings) -> dict[str, object]:
    pin = plan.lock.datasets[dataset.name]
    named = dataset.model_dump(include={"text", "text_pair"})
    return named | {"whole_row": pin.row_columns, "header": pin.header}


def _export_inputs(plan: Plan, dataset: DatasetSettings) -> dict[str, Path]:
    inputs = {
        "examples": plan.examples[dataset.name],
        "decision": plan.winner(dataset.name).record.with_suffix(files.WINNER),
    }
    for entry in plan.manifest.entries:
        if entry.dataset == dataset.name and entry.step in ("screen", "save"):
            inputs[entry.step] = entry.record
    return inputs | ({"test": test} if (test := plan.test_examples(dataset)) else {})


EXPERIMENT = Experiment(
    name="screen",
    section=ScreenSection,
    steps=(BASELINES, SCREEN, EXPORT),
    plan=add_jobs,
    analyses=("transformerbench.experiments.screen.analysis",),
    finish=add_exports,
)
