"""Choosing a training engine, and training a fold or the saved model, in a fresh process."""

from functools import partial
from pathlib import Path

import torch

from transformerbench.checkpoints.tokenizer import save_tokenizer
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.methods.fine_tuned.kept import has_room
from transformerbench.classify.methods.fine_tuned.records import EngineChoice, Saved, TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import StepSettings
from transformerbench.classify.methods.fine_tuned.trainer import (
    DIVERGED,
    open_classifier,
    open_device,
    open_tokenizer,
    train,
    training_engine,
    truncate,
)
from transformerbench.classify.methods.fine_tuned.training import LabelledRows, Training
from transformerbench.classify.sentence_folder import save_with_head
from transformerbench.classify.validation import note_outputs
from transformerbench.data.tokens import Row
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.storage.files import file_sha256, put_model, replacing
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome
from transformerbench.training.graphed import with_graphs
from transformerbench.training.padded import CLASSES, Trainable, TrainingEngine, backward_pass
from transformerbench.training.probe import PooledEngine
from transformerbench.training.traits import PACKED_TRAINING, PLAIN_TRAINING

ROUNDS = 3
ENOUGH_SECONDS = 10.0
NO_SLOWER = 1.05  # the probe leaves out the optimizer, where packed saves more


def benchmark_engines(context: WorkerContext, settings: StepSettings) -> EngineChoice:
    outcome, choice = Outcome(), EngineChoice(engine="auto", why="")
    with recording_status(outcome):
        device = open_device(context, settings)
        choice.engine = PLAIN_TRAINING  # should the model not pack
        size = settings.batch_size
        sample = LabelledRows(context.sample(size), [], context.sample_texts(size))
        rows = truncate(context, settings, sample)
        model, _ = open_classifier(context, settings, CLASSES)
        engines = {
            name: training_engine(name, model, context, settings, rows, CLASSES)
            for name in (PACKED_TRAINING, PLAIN_TRAINING)
        }
        device.allow_tf32(settings.dtype == "tf32")
        choice.engine = PACKED_TRAINING  # it needs less memory, should either run out
        seconds = choice.seconds = {name: [] for name in engines}
        if device.kind == "cuda":
            packed = engines[PACKED_TRAINING]
            _pass(packed, packed, rows)  # shows whether graphs would fit
        works = [
            partial(
                _pass, each, with_graphs(each, rows, size, settings.gradient_checkpointing), rows
            )
            for each in engines.values()
        ]
        # The quickest round counts, so the first serves to warm up.
        for _ in range(ROUNDS):
            for kept, samples in zip(seconds.values(), device.timer.in_turns(works), strict=True):
                kept += samples
            if sum(map(sum, seconds.values())) >= ENOUGH_SECONDS and device.kind == "cpu":
                break
        speed = min(seconds[PLAIN_TRAINING]) / min(seconds[PACKED_TRAINING])
        choice.engine = PACKED_TRAINING if speed * NO_SLOWER >= 1 else PLAIN_TRAINING
        choice.why = f"packed ran one batch at {speed:.2f} times the speed of padded"
    if choice.engine != "auto":  # else the device lacks the dtype, and the folds will say so
        choice.why = outcome.reason or choice.why
    return choice


def _pass(engine: TrainingEngine, classifier: Trainable, rows: list[Row]) -> None:
    with engine.installed():
        backward_pass(classifier, rows)
    engine.zero_grad()


def train_fold(
    context: WorkerContext, training: Training, fold: TrainedFold, progress: Progress
) -> TrainedFold:
    with recording_status(fold):
        score_fold(context, training, fold, progress)
    return fold


def score_fold(
    context: WorkerContext, training: Training, fold: TrainedFold, progress: Progress
) -> TrainedFold:
    """Raises what `train_fold` records, since a process of several must not end quietly."""
    engine, logits = train(context, training, fold, progress)
    if logits is not None and logits.isfinite().all():
        note_outputs(fold, training.task, logits.numpy(), fold.thresholds, training.outputs)
        if training.task.kind == "class":
            familiarity = Familiarity.of(training.train.texts, training.train.labels)
            familiarity.note(fold, training.held_out.texts)
        assert fold.course
        fold.loss, fold.train_seconds = fold.course.held_out_losses[-1], fold.course.train_seconds
        if training.keep_in:
            write_model(context, training, engine, training.keep_in)
        if training.weights:
            fold.weights_sha256 = _keep_weights(engine, training.weights)
    else:
        fold.status, fold.reason = "failed", DIVERGED
    return fold


def _keep_weights(engine: TrainingEngine, path: Path) -> str | None:
    weights = engine.state_dict()
    if not has_room(path, sum(tensor.nbytes for tensor in weights.values())):
        return None
    with replacing(path) as scratch:
        torch.save(weights, scratch)
    return file_sha256(path)


def train_and_save(
    context: WorkerContext, training: Training, saved: Saved, progress: Progress
) -> Saved:
    assert saved.folder
    with recording_status(saved):
        engine, _ = train(context, training, saved, progress)
        if all(parameter.isfinite().all() for parameter in engine.parameters()):
            write_model(context, training, engine, saved.folder)
        else:
            saved.status, saved.reason = "failed", DIVERGED
    return saved


def write_model(
    context: WorkerContext, training: Training, engine: TrainingEngine, folder: Path
) -> None:
    tokenizer, scratch = open_tokenizer(context, training.settings), training.checkpoints / "model"
    limit = tokenizer.limit_with(training.settings.max_length)
    if isinstance(engine, PooledEngine):
        head = engine.head.state_dict()
        save_with_head(scratch, engine.model, tokenizer, engine.projection, head, limit)
    else:
        model, stock, task = engine.model, tokenizer.tokenizer, training.task
        classes = task.labels or ["value"]
        model.config.update({"problem_type": task.problem_type})
        model.config.id2label = dict(enumerate(classes))
        model.config.label2id = {label: number for number, label in enumerate(classes)}
        # So that `truncation=True` and batches treat a text as training did.
        stock.model_max_length = limit or stock.model_max_length
        stock.pad_token = stock.convert_ids_to_tokens(model.config.pad_token_id)
        stock.padding_side = engine.padding_side or "right"
        model.save_pretrained(scratch)
        save_tokenizer(stock, scratch)
    put_model(scratch, folder)
