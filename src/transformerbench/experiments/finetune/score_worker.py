"""Training one fold and running it under each inference setting, in a fresh process."""

from dataclasses import replace
from functools import partial

import torch

from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.finetune.records import Served
from transformerbench.experiments.finetune.trainer import DIVERGED, open_tokenizer, train
from transformerbench.experiments.finetune.training import Training
from transformerbench.measure.benchmark import recording_failure, recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import lacking
from transformerbench.models.engine import Options
from transformerbench.models.engines import ENGINES
from transformerbench.models.training.pooled import PooledEngine
from transformerbench.pipeline.progress import Progress


def train_and_serve(
    context: WorkerContext, training: Training, served: Served, force: bool, progress: Progress
) -> Served:
    assert served.fold
    with recording_status(served):
        trained, logits = train(context, training, served.fold, progress)
        if logits is None or not logits.isfinite().all():
            served.status, served.reason = "failed", DIVERGED
            return served
        decode = partial(training.task.decode, thresholds=served.fold.thresholds)
        served.fold.predicted, served.fold.course = decode(logits.numpy()).predicted, None
        model, tokenizer = trained.model.eval(), open_tokenizer(context, training.settings)
        model.zero_grad()
        for serving in served.servings:
            progress.report(1, f"scoring {serving.engine} in {serving.dtype}")
            with recording_failure(serving):
                if (lack := lacking(context.target.device, serving.dtype)) and not force:
                    raise UnsupportedModelError(lack)
                rows = tokenizer.truncate(
                    training.held_out.rows, training.held_out.texts, serving.max_length
                )
                size = 1 if serving.engine == "single" else training.settings.batch_size
                options = Options(serving.dtype, serving.attention)
                if isinstance(trained, PooledEngine):
                    head = torch.nn.Sequential(trained.projection, trained.head)
                    options = replace(options, pooling=trained.pooling, projection=head)
                engine = ENGINES[serving.engine](model, size, options)
                engine.prepare(rows)
                if not (outputs := engine(rows)).isfinite().all():
                    raise FloatingPointError("its logits are not finite")
                serving.predicted = decode(outputs.numpy()).predicted
    return served
