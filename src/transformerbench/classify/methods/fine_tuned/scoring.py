"""The `score` job of a fine-tuned model, on its best configuration's first fold.

That fold is trained again, unless its weights were kept.
"""

from collections import defaultdict

from transformerbench.classify.methods.fine_tuned.kept import discard, kept_weights
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import PlannedFold
from transformerbench.classify.methods.fine_tuned.training import (
    awaited_folds,
    checkpoint_folder,
    plan_fold,
    settings_to_repeat,
)
from transformerbench.classify.ranking import merit, pooled
from transformerbench.classify.scoring import ScoringJob, Served
from transformerbench.jobs.manifest import Entry
from transformerbench.jobs.spec import Spec
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.tasks.corpus import Corpus

WORKER = "transformerbench.classify.methods.fine_tuned.scoring_worker"


def best_configuration(spec: Spec, metric: str) -> Entry | None:
    """Its first fold, among those that the job waits for."""
    configurations = defaultdict(list)
    for entry in awaited_folds(spec):  # in their order
        settings = PlannedFold.model_validate(entry.settings)
        configurations[entry.model, settings.configuration].append(entry)
    merits, task = [], Corpus(spec.inputs["examples"]).task
    for same in configurations.values():
        folds = [read_record(entry.record, TrainedFold).result for entry in same]
        if all(fold.status == "ok" for fold in folds):
            merits.append((merit(task, metric, *pooled(folds)), same[0]))
    return max(merits, key=lambda pair: pair[0])[1] if merits else None


def score(spec: Spec, progress: Progress) -> Served:
    job = ScoringJob.model_validate(spec.settings)
    served = Served(status="skipped", reason="no configuration has a score")
    if best := best_configuration(spec, job.metric):
        measured = read_record(best.record, TrainedFold).result
        with checkpoint_folder(spec) as checkpoints, worker_context(spec, progress) as context:
            own = checkpoints / best.record.stem
            fold, training = plan_fold(spec, settings_to_repeat(best), own)
            if weights := kept_weights(best.record, measured):
                fold, training = measured, training._replace(weights=weights)
            given = (context, training, fold, job, progress)
            served = Workers(WORKER, context.target.device).call("serve", *given)
        served.fold_record, served.chosen = best.record, measured.resolved
    discard(entry.record for entry in awaited_folds(spec))
    return served
