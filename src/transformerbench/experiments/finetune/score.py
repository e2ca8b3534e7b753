"""Scoring every way of serving a model, with a fine-tuned fold on its held-out rows.

Folds keep no weights, which would fill a disk. So the best first fold is trained again.
"""

from collections import defaultdict

from transformerbench.experiments.finetune.records import Fold, Served, Serving
from transformerbench.experiments.finetune.training import (
    awaited_folds,
    checkpoint_folder,
    plan_fold,
    settings_to_repeat,
)
from transformerbench.measure.context import worker_context
from transformerbench.measure.ranking import merit, pooled
from transformerbench.measure.worker import Workers
from transformerbench.pipeline.files import digest
from transformerbench.pipeline.manifest import Entry
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.records import read_record
from transformerbench.pipeline.spec import Spec
from transformerbench.tasks.corpus import Corpus

WORKER = "transformerbench.experiments.finetune.score_worker"


def best_configuration(spec: Spec) -> Entry | None:
    """Its first fold, among those that the job waits for."""
    configurations = defaultdict(list)
    for entry in awaited_folds(spec):
        configurations[digest([entry.model, entry.settings | {"fold": 0}])].append(entry)
    merits, task = [], Corpus(spec.inputs["examples"]).task
    for same in configurations.values():
        folds = [read_record(entry.record, Fold).result for entry in same]
        if all(fold.status == "ok" for fold in folds):
            first = min(same, key=lambda entry: entry.settings["fold"])
            merits.append((merit(task, spec.settings["metric"], *pooled(folds)), first))
    return max(merits, key=lambda pair: pair[0])[1] if merits else None


def score_servings(spec: Spec, progress: Progress) -> Served:
    if not (best := best_configuration(spec)):
        return Served(status="skipped", reason="no configuration has a score")
    settings = settings_to_repeat(best)
    servings = [Serving.model_validate(each) for each in spec.settings["servings"]]
    with checkpoint_folder(spec) as checkpoints, worker_context(spec, progress) as context:
        fold, training = plan_fold(spec, settings, checkpoints / best.record.stem)
        fold.chosen = read_record(best.record, Fold).result.chosen
        served = Served(fold_record=best.record, fold=fold, servings=servings)
        given = (context, training, served, spec.settings["force_dtypes"], progress)
        done: Served = Workers(WORKER, context.target.device).call("train_and_serve", *given)
    return done
