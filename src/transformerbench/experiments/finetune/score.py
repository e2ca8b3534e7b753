"""Scoring every way of serving a model, with a fine-tuned fold on its held-out rows.

Folds keep no weights, which would fill a disk. So the best first fold is trained again.
"""

from transformerbench.experiments.finetune.config import ALONE
from transformerbench.experiments.finetune.records import Fold, Served, Serving
from transformerbench.experiments.finetune.save import most_accurate
from transformerbench.experiments.finetune.task import checkpoint_folder, plan_fold
from transformerbench.measure.context import worker_context
from transformerbench.measure.worker import Workers
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.records import read_record
from transformerbench.pipeline.spec import Spec

WORKER = "transformerbench.experiments.finetune.score_worker"


def score_servings(spec: Spec, progress: Progress) -> Served:
    if not (best := most_accurate(spec)):
        return Served(status="skipped", reason="no configuration has a score")
    settings = best.settings | ALONE | {"engine": read_record(best.record, Fold).result.engine}
    servings = [Serving.model_validate(each) for each in spec.settings["servings"]]
    with checkpoint_folder(spec) as checkpoints, worker_context(spec, progress) as context:
        fold, task = plan_fold(spec, settings, checkpoints / best.record.stem)
        served = Served(fold_record=best.record, fold=fold, servings=servings)
        given = (context, task, served, spec.settings["force_dtypes"], progress)
        done: Served = Workers(WORKER, context.target.device).call("train_and_serve", *given)
    return done
