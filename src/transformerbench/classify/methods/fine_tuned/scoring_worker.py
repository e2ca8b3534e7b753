"""Running a fine-tuned fold under each inference setting, in a fresh process."""

from dataclasses import replace
from pathlib import Path

import torch

from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.trainer import (
    DIVERGED,
    open_classifier,
    open_device,
    open_tokenizer,
    train,
    training_engine,
    truncate,
)
from transformerbench.classify.methods.fine_tuned.training import Training
from transformerbench.classify.scoring import ScoringJob, Served, Serving
from transformerbench.classify.scoring_worker import serve_each
from transformerbench.classify.validation import note_outputs
from transformerbench.engines.base import Options
from transformerbench.engines.registry import ENGINES
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.storage.progress import Progress
from transformerbench.tasks.solvers import Array
from transformerbench.training.padded import TrainingEngine
from transformerbench.training.probe import PooledEngine
from transformerbench.training.traits import PLAIN_TRAINING


def serve(
    context: WorkerContext,
    training: Training,
    fold: TrainedFold,
    job: ScoringJob,
    progress: Progress,
) -> Served:
    task = training.task
    served = Served(classes=fold.classes, fold=fold)
    with recording_status(served):
        if training.weights:
            trained = _restored(context, training, training.weights)
        else:
            trained, logits = train(context, training, fold, progress)
            if logits is None or not logits.isfinite().all():
                return Served(status="failed", reason=DIVERGED)
            note_outputs(fold, task, logits.numpy(), fold.thresholds)
        fold.course = None  # or the record would hold it again
        model, tokenizer = trained.model.eval(), open_tokenizer(context, training.settings)
        model.zero_grad()

        def logits_of(serving: Serving) -> Array:
            held_out = training.held_out
            rows = tokenizer.truncate(held_out.rows, held_out.texts, serving.max_length)
            size = training.settings.batch_size if ENGINE_TRAITS[serving.engine].batches else 1
            options = Options(serving.dtype, serving.attention, tokenizer=tokenizer)
            if isinstance(trained, PooledEngine):
                head = torch.nn.Sequential(trained.projection, trained.head)
                options = replace(options, pooling=trained.pooling, projection=head)
            engine = ENGINES[serving.engine](model, size, options)
            engine.prepare(rows)
            return engine(rows).numpy()

        served.servings = serve_each(job, task, fold, logits_of, context.target.device, progress)
    return served


def _restored(context: WorkerContext, training: Training, weights: Path) -> TrainingEngine:
    """Any LoRA has been merged into the weights."""
    settings = training.settings.model_copy(update={"lora_rank": None})
    classes = training.task.outputs
    open_device(context, settings)
    model, _ = open_classifier(context, settings, classes)
    rows = truncate(context, settings, training.held_out)
    engine = training_engine(PLAIN_TRAINING, model, context, settings, rows, classes)
    engine.load_state_dict(torch.load(weights, "cpu", weights_only=True))
    return engine
