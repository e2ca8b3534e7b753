"""The evaluations of the quick methods and the blends, and last the hand-over of the winner."""

from pathlib import Path

from transformerbench.classify.method import Outline
from transformerbench.classify.registry import QUICK_METHODS
from transformerbench.classify.sample import FOLDS
from transformerbench.classify.saved import Columns
from transformerbench.data.reading import OTHER_FILES
from transformerbench.experiments.classify.config import BlendJob, EvaluatingJob
from transformerbench.experiments.classify.export_settings import ExportJob
from transformerbench.jobs.keys import library_versions
from transformerbench.pipeline.plan import WORDS, Experiment, Plan
from transformerbench.pipeline.steps import (
    FITTERS,
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    model_size,
    text_cost,
    token_seconds,
)
from transformerbench.storage.files import WINNER
from transformerbench.study.datasets import DatasetSettings

TEST_SHARE = 0.3  # the size of a test file is not in the plan, so this is assumed
# Of rows times classes that a screen gets through, and the members' and the blends' copies of them.
MOST_HELD_OUT_CELLS, OUTPUT_COPIES = 2e8, 16
TABLES = ("floors", "choices", "thresholds", "learning_curve", "mislabelled")


def _export_cost(job: Job) -> Cost:
    """Should the largest model win."""
    refits = (each.step.refit_seconds(each) for _, each in job.reads if each.step.refit_seconds)
    files = len(job.spec.inputs.keys() & OTHER_FILES)
    testing = TEST_SHARE * job.tokens() * token_seconds(job) * files
    cost, size = model_cost(job, 1, max(refits, default=0) + testing), model_size(job)
    fits = 1 + FOLDS * ("validation" in job.spec.inputs)
    text, vectors_mb = text_cost(job, 0, copies=20), 4 * job.rows * size.width / 1e6
    memory_mb = cost.memory_mb + text.memory_mb + 10 * vectors_mb  # with the middle layers
    return Cost(cost.seconds + fits * text.seconds, memory_mb, 8 * size.parameters)


def _blend_cost(job: Job) -> Cost:
    cost, outputs = text_cost(job, copies=20), BlendJob.model_validate(job.spec.settings).outputs
    cells = min(job.rows * outputs, MOST_HELD_OUT_CELLS)
    return cost._replace(memory_mb=cost.memory_mb + OUTPUT_COPIES * 4 * cells / 1e6)


EVALUATIONS = [
    Step(
        "floors",
        (*FITTERS, *method.libraries),
        lambda job: text_cost(job, copies=20),
        tables=(*TABLES, "winner_classes", "winner_values"),
        decides=True,
        modules=(method.__module__,),
    )
    for method in QUICK_METHODS
]
BLEND = Step("blend", FITTERS, _blend_cost, tables=("blends",), decides=True, reads_outputs=True)
EXPORT = Step(
    "export",
    (
        *(*MODEL_LIBRARIES, *FITTERS, *WORDS, "jinja2", "pystemmer", "sentencepiece", "tokenizers"),
        *(library for method in QUICK_METHODS for library in method.libraries),
    ),
    _export_cost,
    tables=("test_scores", "validation_scores"),
    publishes=True,
)


def add_evaluations(plan: Plan) -> None:
    for dataset in plan.study.datasets:
        if sections := plan.study.classifier_sections(dataset):
            metric, seed = plan.manifest.metrics[dataset.name], plan.study.seed
            settings = EvaluatingJob(**vars(sections[0].splitting()), metric=metric, seed=seed)
            inputs = {"examples": plan.examples[dataset.name]}
            inputs |= plan.sized_rows(dataset.name)
            pin, screen = plan.lock.datasets[dataset.name], plan.screens.get(dataset.name)
            blended = screen if screen and screen.spec.settings["blend"] else None
            outline = Outline(pin.mean_characters, bool(pin.features), bool(blended))
            for step, method in zip(EVALUATIONS, QUICK_METHODS, strict=True):
                if method.suits(outline):
                    plan.add(step, settings=settings, dataset=dataset.name, inputs=inputs)
            if blended:
                _add_blend(plan, dataset.name, blended)


def _add_blend(plan: Plan, dataset: str, screen: Job) -> None:
    """Of the quick methods, and of what was trained where the screen ran."""
    here = plan.best_target
    jobs = (plan.jobs[e.record.stem] for e in plan.manifest.entries if e.dataset == dataset)
    members = [
        job
        for job in jobs
        if job.step.name in ("floors", "finetune")
        and ((target := job.spec.target or here).machine, target.device)
        == (here.machine, here.device)
    ]
    settings = BlendJob(
        metric=plan.manifest.metrics[dataset],
        machine=here.machine,
        device=here.device,
        outputs=len(plan.lock.datasets[dataset].labels.classes) or 1,
    )
    inputs = {"examples": plan.examples[dataset], "screen": screen.record}
    plan.add(BLEND, settings=settings, dataset=dataset, inputs=inputs, waits=members)


def add_exports(plan: Plan) -> None:
    for dataset in filter(plan.study.saves_classifier, plan.study.datasets):
        pin, cleaning = plan.lock.datasets[dataset.name], dataset.cleaning()
        settings = ExportJob(
            columns=Columns(
                text=dataset.text,
                text_pair=dataset.text_pair,
                whole_row=pin.row_columns,
                header=pin.header,
                features=pin.features,
            ),
            cleaning=cleaning,
            splitting=plan.study.classifier_sections(dataset)[0].splitting(),
            remote_code=any(model.trust_remote_code for model in plan.study.models),
            label=dataset.label,
            none_label=dataset.none_label,
        )
        if cleaning and cleaning.lemmatize:  # the GPU bundle goes without this large library
            settings.lemmatizer = library_versions(["simplemma"])
        inputs = _export_inputs(plan, dataset)
        plan.add(
            EXPORT, settings=settings, dataset=dataset.name, target=plan.best_target, inputs=inputs
        )


def _export_inputs(plan: Plan, dataset: DatasetSettings) -> dict[str, Path]:
    inputs = {
        "examples": plan.examples[dataset.name],
        "decision": plan.winner(dataset.name).record.with_suffix(WINNER),
    }
    for entry in plan.manifest.entries:
        if entry.dataset == dataset.name and plan.jobs[entry.record.stem].step.refit_seconds:
            inputs[entry.step] = entry.record
    return inputs | plan.sized_rows(dataset.name) | plan.other_examples(dataset)


EXPERIMENT = Experiment(
    name="classify",
    section=None,
    steps=(*EVALUATIONS, BLEND, EXPORT),
    plan=add_evaluations,
    analyses=("transformerbench.experiments.classify.analysis",),
    evidence="transformerbench.experiments.classify.evidence",
    finish=add_exports,
)
