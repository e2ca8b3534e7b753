"""The frontier's jobs: predictions for the study's GPUs, and measurements on its devices."""

from transformerbench.experiments.frontier.config import FrontierSection
from transformerbench.experiments.frontier.records import CPU_BUDGET_MIB, FrontierJob, PredictJob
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


def _measuring_cost(job: Job) -> Cost:
    assert job.spec.target
    settings = FrontierJob.model_validate(job.spec.settings)
    workers, on_cpu = 4 * len(settings.batch_sizes), job.spec.target.device == "cpu"
    cost = model_cost(job, workers, workers * 9 * token_seconds(job) * (800 if on_cpu else 20_000))
    if on_cpu:
        budget = settings.budget_mib or CPU_BUDGET_MIB
        return cost._replace(memory_mb=PROCESS_MB + 1.1 * budget)
    return cost


PREDICT = Step("predict", LIBRARIES, lambda _: Cost(22), tables=TABLES, needs_weights=False)
FRONTIER = Step("frontier", LIBRARIES, _measuring_cost, tables=TABLES)


def add_jobs(plan: Plan) -> None:
    """Aggregation sums step times into epochs, so no job here waits for a dataset."""
    if not (section := plan.study.section(FrontierSection)):
        return
    datasets = [dataset.name for dataset in plan.study.datasets_of(section)]
    plan.manifest.epochs = EpochPlan(
        datasets=datasets,
        engines=list(section.engines),
        batch_sizes=section.epoch_batch_sizes or section.batch_sizes,
        length=section.epoch_length,
        seed=plan.study.seed,
        prices=prices_of(section.gpus),
    )
    gpus, catalogue = [gpu.spec() for gpu in section.gpus], files.gpu_figures_digest()
    models = [model.name for model in plan.study.models_of(section)]
    for dataset in datasets:
        for model in plan.models(section, dataset):
            models.append(model)
            if gpus:
                plan.tokens(dataset, model)
    for model in dict.fromkeys(models):
        pin = plan.pins[model].model_copy(update={"random_weights": True})
        for search in section.searches():
            if gpus:
                predicting = PredictJob(**vars(search), cards=gpus, catalogue=catalogue)
                plan.add(PREDICT, settings=predicting, model=model, pin=pin)
            if not (section.measure and search.workload.mode in section.measured_modes):
                continue
            for target in plan.targets:
                on_gpu = target.device == "cuda"
                budget = section.gpu_budget_mib if on_gpu else section.cpu_budget_mib
                job = FrontierJob(**vars(search), budget_mib=budget, resolution=section.resolution)
                plan.add(FRONTIER, settings=job, model=model, pin=pin, target=target)


EXPERIMENT = Experiment(
    name="frontier",
    section=FrontierSection,
    steps=(PREDICT, FRONTIER),
    plan=add_jobs,
    analyses=("transformerbench.experiments.frontier.analysis",),
)
