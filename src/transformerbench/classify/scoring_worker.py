"""Running one fold under each inference setting."""

from collections.abc import Callable

import numpy as np

from transformerbench.classify.evaluation import Fold
from transformerbench.classify.scoring import ScoringJob, Serving
from transformerbench.errors import UnsupportedModelError
from transformerbench.measure.benchmark import recording_failure
from transformerbench.measure.device import lacking
from transformerbench.storage.progress import Progress
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Task


def serve_each(
    job: ScoringJob,
    task: Task,
    fold: Fold,
    logits_of: Callable[[Serving], Array],
    device: str,
    progress: Progress,
) -> list[Serving]:
    servings = [Serving(**vars(setting)) for setting in job.servings]
    for serving in servings:
        progress.report(1, f"scoring {serving.engine} in {serving.dtype}")
        with recording_failure(serving):
            if (lack := lacking(device, serving.dtype)) and not job.force_dtypes:
                raise UnsupportedModelError(lack)
            if not np.isfinite(logits := logits_of(serving)).all():
                raise FloatingPointError("its logits are not finite")
            serving.predicted = task.decode(logits, fold.thresholds).predicted
    return [each for each in servings if each.status != "skipped" or not job.automatic_dtypes]
