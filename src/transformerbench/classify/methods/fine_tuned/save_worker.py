"""Training on all rows and writing an ordinary model folder, in a fresh process."""

from pathlib import Path
from typing import Any

from transformerbench.checkpoints.tokenizer import save_tokenizer
from transformerbench.classify.methods.fine_tuned.records import Saved
from transformerbench.classify.methods.fine_tuned.trainer import DIVERGED, open_tokenizer, train
from transformerbench.classify.methods.fine_tuned.training import Training
from transformerbench.classify.sentence_folder import save_with_head
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.storage.files import put_model
from transformerbench.storage.progress import Progress
from transformerbench.tasks.task import Task
from transformerbench.training.padded import TrainingEngine
from transformerbench.training.probe import PooledEngine


def train_and_save(
    context: WorkerContext, training: Training, saved: Saved, progress: Progress
) -> Saved:
    assert saved.folder
    with recording_status(saved):
        engine, _ = train(context, training, saved, progress)
        if not all(parameter.isfinite().all() for parameter in engine.parameters()):
            saved.status, saved.reason = "failed", DIVERGED
            return saved
        write_model(context, training, engine, saved.folder)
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
        _save_classifier(scratch, engine, tokenizer.tokenizer, training.task, limit)
    put_model(scratch, folder)


def _save_classifier(
    folder: Path, engine: TrainingEngine, tokenizer: Any, task: Task, limit: int | None
) -> None:
    model, classes = engine.model, task.labels or ["value"]
    model.config.update({"problem_type": task.problem_type})
    model.config.id2label = dict(enumerate(classes))
    model.config.label2id = {label: number for number, label in enumerate(classes)}
    # So that `truncation=True` and batches treat a text as training did.
    tokenizer.model_max_length = limit or tokenizer.model_max_length
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(model.config.pad_token_id)
    tokenizer.padding_side = engine.padding_side or "right"
    model.save_pretrained(folder)
    save_tokenizer(tokenizer, folder)
