"""The jobs that choose a training engine for `auto`, and that train one fold."""

from transformerbench.classify.methods.fine_tuned.kept import place_to_keep
from transformerbench.classify.methods.fine_tuned.records import EngineChoice, TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import PlannedFold, StepSettings
from transformerbench.classify.methods.fine_tuned.training import (
    Training,
    checkpoint_folder,
    plan_fold,
)
from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.jobs.spec import Spec
from transformerbench.measure.context import WorkerContext, too_few_devices, worker_context
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.storage.files import MODEL, OUTPUTS
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.tasks.task import Task

WORKER = "transformerbench.classify.methods.fine_tuned.worker"


def choose_engine(spec: Spec, progress: Progress) -> EngineChoice:
    settings = StepSettings.model_validate(spec.settings)
    with worker_context(spec, progress) as context:
        progress.report(0.01, "trying packed against padded")
        try:
            choice: EngineChoice = Workers(WORKER, context.target.device).call(
                "benchmark_engines", context, settings
            )
        except KilledForMemoryError:
            # Only a model that packs gets as far as a whole batch, and packed needs less.
            choice = EngineChoice(engine="packed", why="the host ran out of memory in the probe")
    return choice


def finetune_fold(spec: Spec, progress: Progress) -> TrainedFold:
    with checkpoint_folder(spec) as checkpoints:
        planned = PlannedFold.model_validate(spec.settings)
        if chosen := spec.inputs.get("choice"):
            planned.engine = read_record(chosen, EngineChoice).result.engine
        fold, training = plan_fold(spec, planned, checkpoints)
        training = training._replace(
            keep_in=spec.record.with_suffix(MODEL) if planned.keeps_weights else None,
            weights=place_to_keep(spec, training.settings),
            outputs=spec.record.with_suffix(OUTPUTS),
        )
        with worker_context(spec, progress) as context:
            fold.other_gpu_processes = context.other_gpu_processes
            workers = Workers(WORKER, context.target.device)
            try:
                if planned.processes == 1:
                    fold = workers.call("train_fold", context, training, fold, progress)
                else:
                    fold = _train_distributed(workers, context, training, fold, progress)
            except KilledForMemoryError as error:
                fold.status, fold.reason = "out_of_memory", str(error)
    progress.conclude(_outcome(fold, training.task))
    return fold


def _outcome(fold: TrainedFold, task: Task) -> Message:
    if fold.status != "ok":
        return f"no score, since {fold.reason}"
    scores = {metric: task.score(metric, fold.truth, fold.predicted) for metric in task.shown}
    return ", ".join(
        f"{metric} {score:{'.1%' if metric == 'accuracy' else '.3f'}}"
        for metric, score in scores.items()
    )


def _train_distributed(
    workers: Workers,
    context: WorkerContext,
    training: Training,
    fold: TrainedFold,
    progress: Progress,
) -> TrainedFold:
    # Both import torch, which a fold on one process is spared.
    from transformerbench.measure.benchmark import recording_status
    from transformerbench.measure.ranks import call_ranks

    count = training.settings.processes
    with recording_status(fold):
        if lack := too_few_devices(context.target, count):
            raise UnsupportedModelError(lack)
        each = context.with_threads(context.target.threads // count)
        folds = call_ranks(workers, count, "score_fold", each, training, fold, progress)
        fold = TrainedFold.model_validate(folds[0])
        assert fold.course
        fold.course.peak_mib = max(each.course.peak_mib for each in folds)
        fold.course.metered = []  # of one GPU only
    return fold
