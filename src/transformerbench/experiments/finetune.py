"""Fine-tuning: one fold, in a process of its own, from the checkpoint's weights."""

from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.bench import Bench, claimed_bench, too_few_devices
from transformerbench.experiments.training.checkpoints import checkpoint_folder
from transformerbench.experiments.training.task import Task, plan_fold
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.results.finetune import Choice, Fold
from transformerbench.results.progress import Progress
from transformerbench.results.record import read_record
from transformerbench.study.spec import Spec

WORKER = "transformerbench.experiments.finetune_worker"


def finetune_fold(spec: Spec, progress: Progress) -> Fold:
    with checkpoint_folder(spec.record) as checkpoints:
        chosen = spec.inputs.get("choice")
        engine = {"engine": read_record(chosen, Choice).result.engine} if chosen else {}
        fold, task = plan_fold(spec, spec.settings | engine, checkpoints)
        with claimed_bench(spec, progress) as bench:
            fold.other_gpu_processes = bench.other_gpu_processes
            workers = Workers(WORKER, bench.target.device)
            try:
                if task.settings.processes == 1:
                    fold = workers.call("train_fold", bench, task, fold, progress)
                else:
                    fold = _on_several(workers, bench, task, fold, progress)
            except KilledForMemoryError as error:
                fold.status, fold.reason = "out_of_memory", str(error)
    return fold


def _on_several(workers: Workers, bench: Bench, task: Task, fold: Fold, progress: Progress) -> Fold:
    # Both import torch, which a fold on one process is spared.
    from transformerbench.experiments.outcome import recording_status
    from transformerbench.measure.ranks import call_ranks

    count = task.settings.processes
    with recording_status(fold):
        if lack := too_few_devices(bench.target, count):
            raise UnsupportedModelError(lack)
        each = bench.with_threads(bench.target.threads // count)
        folds = call_ranks(workers, count, "score_fold", each, task, fold, progress)
        fold = Fold.model_validate(folds[0])
        assert fold.course
        fold.course.peak_mib = max(each.course.peak_mib for each in folds)
        fold.course.metered = []  # of one GPU only
    return fold
