"""Training on all rows and writing an ordinary model folder, in a fresh process."""

import time

from transformerbench.experiments.finetune.records import Saved
from transformerbench.experiments.finetune.task import Task
from transformerbench.experiments.finetune.trainer import DIVERGED, train
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.pipeline.files import MODEL
from transformerbench.pipeline.progress import Progress


def train_and_save(
    context: WorkerContext, task: Task, classes: list[str], saved: Saved, progress: Progress
) -> Saved:
    assert saved.folder
    with recording_status(saved):
        engine, _ = train(context, task, saved, progress)
        model, loaded = engine.model, Tokenizer(context.folder, context.remote_code)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            saved.status, saved.reason = "failed", DIVERGED
            return saved
        model.config.id2label = dict(enumerate(classes))
        model.config.label2id = {label: number for number, label in enumerate(classes)}
        # So that `truncation=True` and batches treat a text as training did.
        tokenizer = loaded.tokenizer
        limits = [limit for limit in (loaded.limit, task.settings.max_length) if limit]
        tokenizer.model_max_length = min(limits, default=tokenizer.model_max_length)
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(model.config.pad_token_id)
        tokenizer.padding_side = engine.padding_side or "right"
        scratch = task.checkpoints / "model"
        model.save_pretrained(scratch)
        tokenizer.save_pretrained(scratch)
        if saved.folder.exists():  # it may be deployed, or hold a user's own files
            saved.folder.rename(saved.folder.with_suffix(f".replaced-{time.time_ns()}{MODEL}"))
        scratch.rename(saved.folder)
    return saved
