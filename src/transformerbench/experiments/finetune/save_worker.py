"""Training on all rows and writing an ordinary model folder, in a fresh process."""

import shutil

from transformerbench.experiments.finetune.records import Saved
from transformerbench.experiments.finetune.task import Task
from transformerbench.experiments.finetune.trainer import DIVERGED, train
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.pipeline.progress import Progress


def train_and_save(
    bench: WorkerContext, task: Task, classes: list[str], saved: Saved, progress: Progress
) -> Saved:
    assert saved.folder
    with recording_status(saved):
        learner, _ = train(bench, task, saved, progress)
        model, read = learner.model, Tokenizer(bench.folder, bench.remote_code)
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            saved.status, saved.reason = "failed", DIVERGED
            return saved
        model.config.id2label = dict(enumerate(classes))
        model.config.label2id = {label: number for number, label in enumerate(classes)}
        # So that `truncation=True` and batches treat a text as training did.
        tokenizer, limits = (
            read.tokenizer,
            list(filter(None, [read.limit, task.settings.max_length])),
        )
        tokenizer.model_max_length = min(limits, default=tokenizer.model_max_length)
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(model.config.pad_token_id)
        tokenizer.padding_side = learner.side or "right"
        whole = task.checkpoints / "model"
        model.save_pretrained(whole)
        tokenizer.save_pretrained(whole)
        shutil.rmtree(saved.folder, ignore_errors=True)
        whole.rename(saved.folder)
    return saved
