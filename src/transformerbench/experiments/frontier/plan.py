"""The frontier's jobs: predictions for the study's GPUs, and measurements on its devices."""

from transformerbench.experiments.frontier.config import FrontierSection
from transformerbench.jobs.manifest import EpochPlan
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    PROCESS_MB,
    Cost,
    Job,
    Step,
    model_cost,
    token_seconds,
)
from transformerbench.storage import files
from transformerbench.study.gpus import prices_of

LIBRARIES = (*MODEL_LIBRARIES, "peft")
TABLES = ("frontier", "probes", "gpus", "epochs")
USUAL_BUDGET_MIB = 4096


def _measuring_cost(job: Job) -> Cost:
    assert job.spec.target
    settings, on_cpu = job.spec.settings, job.spec.target.device == "cpu"
    workers = 4 * len(settings["batch_sizes"])
    cost = model_cost(job, workers, workers * 9 * token_seconds(job) * (800 if on_cpu else 20_000))
    if on_cpu:
        budget = settings["budget_mib"] or USUAL_BUDGET_MIB
        return cost._replace(memory_mb=PROCESS_MB + 1.1 * budget)
    return cost


PREDICT = Step("predict", LIBRARIES, lambda _: Cost(22), tables=TABLES, needs_weights=False)
FRONTIER = Step("frontier", LIBRARIES, _measuring_cost, tables=TABLES)


def add_jobs(plan: Plan) -> None:
    """Aggregation sums step times into epochs, so no job here waits for a dataset."""
    if not (section := plan.study.section(FrontierSection)):
        return
    plan.manifest.epochs = _epochs(plan, section)
    gpus = [gpu.spec().model_dump(exclude_defaults=True) for gpu in section.gpus]
    models = [model.name for model in plan.study.models_of(section)]
    for dataset in plan.study.datasets_of(section):
        for model in plan.models(section, dataset.name):
            models.append(model)
            if gpus:
                plan.tokens(dataset.name, model)
    for model in dict.fromkeys(models):
        pin = plan.pins[model].model_copy(update={"random_weights": True})
        for search in section.jobs():
            if gpus:
                settings = search | {"cards": gpus, "catalogue": files.gpu_figures_digest()}
                plan.add(PREDICT, settings=settings, model=model, pin=pin)
            if not (section.measure and search["workload"]["mode"] in section.measured_modes):
                continue
            for target in plan.targets:
                on_gpu = target.device == "cuda"
                budget = section.gpu_budget_mib if on_gpu else section.cpu_budget_mib
                settings = search | {"budget_mib": budget, "resolution": section.resolution}
                plan.add(FRONTIER, settings=settings, model=model, pin=pin, target=target)


def _epochs(plan: Plan, section: FrontierSection) -> EpochPlan:
    return EpochPlan(
        datasets=[dataset.name for dataset in plan.study.datasets_of(section)],
        engines=list(section.engines),
        batch_sizes=section.epoch_batch_sizes or section.batch_sizes,
        length=section.epoch_length,
        seed=plan.study.seed,
        prices=prices_of(section.gpus),
    )


EXPERIMENT = Experiment(
    name="frontier",
    section=FrontierSection,
    steps=(PREDICT, FRONTIER),
    plan=add_jobs,
    analyses=("transformerbench.experiments.frontier.analysis",),
)
