"""Training a classifier with the Transformers Trainer, from its weights or its last checkpoint."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainingArguments

from transformerbench.data.tokens import Row
from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.experiments.finetune.callback import MetricsCallback
from transformerbench.experiments.finetune.config import FoldJob, StepSettings
from transformerbench.experiments.finetune.records import Trained
from transformerbench.experiments.finetune.task import Labelled, Task
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.models.loading import enable_checkpointing, load_classifier
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.models.training.engines import TRAINING_ENGINES, epoch_order
from transformerbench.models.training.padded import Batch, Classifier, TrainingEngine, backward_pass
from transformerbench.models.training.sharding import DistributedTrainingEngine
from transformerbench.pipeline.progress import Progress

DIVERGED: Message = "training diverged; lower the learning rate"


def open_device(context: WorkerContext, settings: StepSettings) -> Device:
    device = Device(context.target.device, context.target.threads)
    if (lack := device.lacks(settings.dtype)) and not settings.force_dtypes:
        raise UnsupportedModelError(f"{lack}; `force_dtypes: true` runs it all the same")
    return device


def open_classifier(
    context: WorkerContext, settings: StepSettings, classes: int
) -> PreTrainedModel:
    target = context.target
    model = load_classifier(
        context.folder,
        context.random_weights,
        target.seed,
        target.device,
        classes,
        context.remote_code,
    )
    model.config.use_cache = False  # a classifier generates nothing
    if settings.gradient_checkpointing:
        enable_checkpointing(model)
    return model


def truncate(context: WorkerContext, settings: StepSettings, rows: Sequence[Row]) -> list[Row]:
    if not settings.max_length:
        return list(rows)
    return Tokenizer(context.folder, context.remote_code).truncate(rows, settings.max_length)


class _Epochs(TrainerCallback):
    """A dataset that is in each epoch's order when the Trainer goes through it."""

    def __init__(self, train: Labelled, settings: FoldJob, seed: int) -> None:
        self.train, self.engine, self.seed = train, settings.engine, seed
        self.step_rows = settings.batch_size * settings.accumulation_steps
        self.order: list[int] = []

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        epoch = state.global_step // math.ceil(len(self) / self.step_rows)
        self.order = epoch_order(self.engine, self.train.rows, self.step_rows, self.seed, epoch)

    def __len__(self) -> int:
        return len(self.train.rows)

    def __getitem__(self, index: int) -> int:
        return self.order[index]

    def collate(self, chosen: list[int]) -> dict[str, Any]:
        labels = torch.tensor([self.train.labels[i] for i in chosen])
        return {"batch": Batch([self.train.rows[i] for i in chosen]), "labels": labels}


def train(
    context: WorkerContext, task: Task, result: Trained, progress: Progress
) -> tuple[TrainingEngine, torch.Tensor | None]:
    """Records the costs in `result`. Returns the training engine, and any held-out logits."""
    settings = task.settings
    device = open_device(context, settings)
    result.emulated = device.lacks(settings.dtype)
    rows = truncate(context, settings, task.train.rows)
    held_out = truncate(context, settings, task.held_out.rows)
    result.train_tokens = sum(map(len, rows))
    result.cut_rows = sum(len(a) < len(b) for a, b in zip(rows, task.train.rows, strict=True))
    model, result.load_seconds = device.timer.once(
        lambda: open_classifier(context, settings, task.classes)
    )
    engine = TRAINING_ENGINES[settings.engine](model, settings.dtype, rows)
    result.padding_matters = engine.padding_side is None
    device.allow_tf32(settings.dtype == "tf32")  # only now, since the engine's checks need fp32
    classifier: Classifier = engine
    logits, rank = None, distributed.get_rank() if settings.processes > 1 else 0

    def score() -> float:
        nonlocal logits
        logits = classifier.predict(held_out, settings.batch_size, settings.engine != "padded")
        return torch.nn.functional.cross_entropy(logits, torch.tensor(task.held_out.labels)).item()

    epochs = _Epochs(Labelled(rows, task.train.labels), settings, context.target.seed)
    used = np.unique(np.concatenate([*rows, *held_out]))
    with engine.installed(None if settings.strategy == "fsdp" else used):
        _, result.first_call_seconds = device.timer.once(
            lambda: backward_pass(engine, rows[: settings.batch_size : settings.processes])
        )
        if settings.processes > 1:
            classifier = DistributedTrainingEngine(engine, settings.strategy)
        engine.zero_grad()  # no optimizer has stepped, so the weights are still the checkpoint's
        metrics = MetricsCallback(
            device, task.checkpoints, Progress() if rank else progress, score if held_out else None
        )
        metrics.saves = settings.processes == 1
        trainer = Trainer(
            classifier,
            _arguments(context, settings, task.checkpoints, rank),
            epochs.collate,
            epochs,
            compute_loss_func=metrics.loss,
            callbacks=[epochs, metrics],
        )
        try:
            trainer.train(str(metrics.checkpoint) if metrics.checkpoint else None)
        finally:
            metrics.stop()
    result.course = metrics.history
    return engine, logits


def _arguments(
    context: WorkerContext, settings: FoldJob, checkpoints: Path, rank: int
) -> TrainingArguments:
    device = context.target.device
    arguments = TrainingArguments(
        output_dir=str(checkpoints),
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.accumulation_steps,
        learning_rate=settings.learning_rate,
        num_train_epochs=settings.epochs,
        seed=(context.target.seed + rank) % 2**32,  # of dropout
        fp16=settings.dtype == "fp16" and device != "cpu",  # for its loss scaling
        use_cpu=device == "cpu",
        dataloader_pin_memory=device == "cuda",
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        save_strategy="no",
        logging_strategy="no",
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
    )
    if arguments.device.type != device:
        raise RuntimeError(f"Trainer chose {arguments.device}, but the job is for {device}")
    return arguments
