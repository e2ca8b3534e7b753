"""Running one fold under each inference setting, in a fresh process."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.sentence_folder import for_classifying
from transformerbench.classify.weights import arrays_from_text
from transformerbench.data.tokens import sampled
from transformerbench.engines.base import Options
from transformerbench.engines.registry import ENGINES
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.finetune.config import FROZEN_TOKENS
from transformerbench.experiments.finetune.records import Served, Serving
from transformerbench.experiments.finetune.score import FrozenHead
from transformerbench.experiments.finetune.trainer import (
    DIVERGED,
    open_classifier,
    open_device,
    open_tokenizer,
    train,
    training_engine,
    truncate,
)
from transformerbench.experiments.finetune.training import Training
from transformerbench.measure.benchmark import recording_failure, recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device, lacking
from transformerbench.models.text_model import HowToRun, TextModel
from transformerbench.storage.progress import Progress
from transformerbench.tasks.solvers import Array, LinearHead
from transformerbench.tasks.task import Decoded
from transformerbench.training.padded import TrainingEngine
from transformerbench.training.probe import PooledEngine

FEWEST_ROWS = 200  # however long they are


def serve_fine_tuned(
    context: WorkerContext, training: Training, served: Served, force: bool, progress: Progress
) -> Served:
    assert served.fold
    with recording_status(served):
        if training.weights:
            trained = _restored(context, training, training.weights)
        else:
            trained, logits = train(context, training, served.fold, progress)
            if logits is None or not logits.isfinite().all():
                served.status, served.reason = "failed", DIVERGED
                return served
            decoded = training.task.decode(logits.numpy(), served.fold.thresholds)
            served.fold.predicted = decoded.predicted
        decode = partial(training.task.decode, thresholds=served.fold.thresholds)
        served.fold.course = None
        model, tokenizer = trained.model.eval(), open_tokenizer(context, training.settings)
        model.zero_grad()

        def logits_of(serving: Serving) -> Array:
            held_out = training.held_out
            rows = tokenizer.truncate(held_out.rows, held_out.texts, serving.max_length)
            size = 1 if serving.engine == "single" else training.settings.batch_size
            options = Options(serving.dtype, serving.attention, tokenizer=tokenizer)
            if isinstance(trained, PooledEngine):
                head = torch.nn.Sequential(trained.projection, trained.head)
                options = replace(options, pooling=trained.pooling, projection=head)
            engine = ENGINES[serving.engine](model, size, options)
            engine.prepare(rows)
            return engine(rows).numpy()

        _serve_each(context, served, force, progress, logits_of, decode)
    return served


def _restored(context: WorkerContext, training: Training, weights: Path) -> TrainingEngine:
    """Any LoRA has been merged into the weights."""
    settings, classes = (
        training.settings.model_copy(update={"lora_rank": None}),
        training.task.outputs,
    )
    open_device(context, settings)
    model, _ = open_classifier(context, settings, classes)
    rows = truncate(context, settings, training.held_out.rows, training.held_out.texts)
    engine = training_engine("padded", model, context, settings, rows, classes)
    engine.load_state_dict(torch.load(weights, "cpu", weights_only=True))
    return engine


def serve_frozen(
    context: WorkerContext, frozen: FrozenHead, served: Served, force: bool, progress: Progress
) -> Served:
    """As `Runner` would run the saved model. A large fold is cut down to a seeded sample."""
    assert served.fold
    fold, target, arrays = served.fold, context.target, arrays_from_text(frozen.arrays)
    decode = partial(frozen.task.decode, thresholds=arrays.pop("thresholds").tolist())
    Device(target.device, target.threads)
    recipe = for_classifying(context.recipe(), context.folder, context.remote_code)
    tokens = Tokenizer(context.folder, context.remote_code, recipe).encode(
        frozen.texts, frozen.max_length
    )
    most_rows = max(FEWEST_ROWS, round(FROZEN_TOKENS / tokens.lengths.mean()))
    chosen = sampled(len(frozen.texts), most_rows, target.seed)
    for name in ("held_out", "truth", "clusters", "predicted"):
        setattr(fold, name, [getattr(fold, name)[i] for i in chosen])
    fold.confidence = []

    def logits_of(serving: Serving) -> Array:
        how = HowToRun(
            target.device,
            [serving.engine],
            max_length=frozen.max_length,
            options=Options(serving.dtype, serving.attention),
            remote_code=context.remote_code,
            random_weights=context.random_weights,
            seed=target.seed,
        )
        encoder = TextModel(context.folder, "embeddings", recipe, how)
        return LinearHead(**arrays).logits(encoder(frozen.texts[i] for i in chosen))

    _serve_each(context, served, force, progress, logits_of, decode)
    return served


def _serve_each(
    context: WorkerContext,
    served: Served,
    force: bool,
    progress: Progress,
    logits_of: Callable[[Serving], Array],
    decode: Callable[[Array], Decoded],
) -> None:
    for serving in served.servings:
        progress.report(1, f"scoring {serving.engine} in {serving.dtype}")
        with recording_failure(serving):
            if (lack := lacking(context.target.device, serving.dtype)) and not force:
                raise UnsupportedModelError(lack)
            if not np.isfinite(logits := logits_of(serving)).all():
                raise FloatingPointError("its logits are not finite")
            serving.predicted = decode(logits).predicted
