"""Training a classifier with the Transformers Trainer, from its weights or its last checkpoint."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import distributed
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainingArguments

from transformerbench.checkpoints.loading import enable_checkpointing, load_classifier, load_encoder
from transformerbench.checkpoints.recipe import NO_RECIPE, Recipe
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.methods.fine_tuned.records import Trained, TrainingHistory
from transformerbench.classify.methods.fine_tuned.settings import FoldJob, StepSettings
from transformerbench.classify.methods.fine_tuned.training import (
    HISTORY_FILE,
    LabelledRows,
    Training,
    delete_checkpoints,
    hold_back,
    last_checkpoint,
)
from transformerbench.classify.sentence_folder import for_classifying
from transformerbench.data.tokens import Row, token_ids
from transformerbench.errors import Message
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.telemetry import Telemetry
from transformerbench.storage.files import write_text
from transformerbench.storage.progress import Progress
from transformerbench.training.clipping import clip_in_next_step
from transformerbench.training.graphed import with_graphs
from transformerbench.training.lora import add_lora
from transformerbench.training.objective import Objective
from transformerbench.training.packed import TRAINING_ENGINES, epoch_order
from transformerbench.training.padded import Batch, Trainable, TrainingEngine, backward_pass
from transformerbench.training.probe import PooledEngine
from transformerbench.training.sharding import DistributedTrainingEngine
from transformerbench.training.traits import PLAIN_TRAINING, TRAINING_TRAITS

DIVERGED: Message = "training diverged; lower the learning rate"

SECONDS_BETWEEN_CHECKPOINTS = 300


class MetricsCallback(TrainerCallback):
    """`score` gives the held-out loss. The clock stands still for it, and for a checkpoint."""

    def __init__(
        self, device: Device, folder: Path, progress: Progress, score: Callable[[], float] | None
    ) -> None:
        self.device, self.folder, self.progress, self.score = device, folder, progress, score
        self.history, self.checkpoint = TrainingHistory(), last_checkpoint(folder)
        if self.checkpoint:
            self.history = TrainingHistory.model_validate_json(
                (self.checkpoint / HISTORY_FILE).read_bytes()
            )
            self.history.resumes += 1
        self.saves, self._saved_at = True, self.history.train_seconds
        self._batch_losses: list[torch.Tensor] = []
        self._losses: list[torch.Tensor] = []  # left on the device, so that no step waits for it
        self._since: float | None = None
        self._running, self._load = ExitStack(), OtherLoad()

    def loss(
        self,
        objective: Objective,
        logits: torch.Tensor,
        rows: torch.Tensor,
        num_items_in_batch: Any,
    ) -> torch.Tensor:
        """A row's weight in its step does not depend on how the step is split into batches."""
        loss = objective.training_loss(logits, rows) / num_items_in_batch
        self._batch_losses.append(loss.detach().clone())
        return torch.as_tensor(loss)

    def start(self) -> None:
        if self._since is None:
            telemetry = self._running.enter_context(Telemetry(self.device.gpu))
            self.history.metered.append(telemetry.readings)
            self._since = self._now()

    def stop(self) -> None:
        if self._since is None:
            return
        history = self.history
        history.train_seconds += self._now() - self._since
        self._since = None
        self._running.close()
        if self._losses:
            history.step_losses += map(_finite, torch.stack(self._losses).tolist())
        self._losses.clear()
        history.peak_mib = _highest(history.peak_mib, self.device.peak_mib())
        history.other_cores = _highest(
            history.other_cores if history.resumes else None, self._load.cores()
        )

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        done, steps, history = state.global_step, state.max_steps, self.history
        self._losses.append(torch.stack(self._batch_losses).sum())
        self._batch_losses.clear()
        self.progress.tick(done / steps, f"training, step {done} of {steps}")
        assert self._since is not None
        elapsed = history.train_seconds + self.device.timer.clock() - self._since
        control.should_save = (
            self.saves and elapsed - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS and done < steps
        )
        scores = self.score and done % (steps // state.num_train_epochs) == 0
        if scores or control.should_save or done == steps:
            self.stop()
        if scores and self.score:
            loss, history.evaluate_seconds = self.device.timer.once(self.score)
            history.held_out_losses.append(_finite(loss))
            if not math.isfinite(loss):
                control.should_training_stop, control.should_save = True, False

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        newest = self.folder / f"checkpoint-{state.global_step}"
        for path in newest.iterdir():
            with path.open("rb+") as written:
                os.fsync(written.fileno())
        write_text(newest / HISTORY_FILE, self.history.model_dump_json())
        self._saved_at = self.history.train_seconds
        for older in set(self.folder.glob("checkpoint-*")) - {newest}:
            delete_checkpoints(older)

    def _now(self) -> float:
        self.device.timer.synchronise()
        return self.device.timer.clock()


def _finite(loss: float) -> float | None:
    return loss if math.isfinite(loss) else None


def _highest(*values: float | None) -> float | None:
    return max((value for value in values if value is not None), default=None)


def open_device(context: WorkerContext, settings: StepSettings) -> Device:
    device = Device(context.target.device, context.target.threads)
    device.require(settings.dtype, settings.force_dtypes)
    return device


def open_classifier(
    context: WorkerContext, settings: StepSettings, classes: int
) -> tuple[PreTrainedModel, Callable[[], object] | None]:
    """The model and, if it has LoRA, the function that merges that into its weights."""
    if settings.head == "probe":
        model = load_encoder(*context.weights, context.remote_code)
        model.train()
    else:
        model = load_classifier(*context.weights, classes, context.remote_code)
    model.config.use_cache = False  # a classifier generates nothing
    if settings.gradient_checkpointing:
        enable_checkpointing(model)
    if not settings.lora_rank:
        return model, None
    return model, add_lora(model, settings.lora_rank, settings.lora_modules)


def open_tokenizer(context: WorkerContext, settings: StepSettings) -> Tokenizer:
    recipe = _probe_recipe(context) if settings.head == "probe" else NO_RECIPE
    return Tokenizer(context.folder, context.remote_code, recipe)


def _probe_recipe(context: WorkerContext) -> Recipe:
    return for_classifying(context.recipe(), context.folder, context.remote_code)


def training_engine(
    name: str,
    model: PreTrainedModel,
    context: WorkerContext,
    settings: StepSettings,
    rows: Sequence[Row],
    classes: int,
) -> TrainingEngine:
    if settings.head != "probe":
        return TRAINING_ENGINES[name](model, settings.dtype, rows)
    kind: type[PooledEngine] = resolve_name(TRAINING_TRAITS[name].probe_code)
    return kind(
        model, settings.dtype, rows, _probe_recipe(context), classes, context.random_weights
    )


def truncate(context: WorkerContext, settings: StepSettings, some: LabelledRows) -> list[Row]:
    if not settings.max_length:
        return some.rows
    return open_tokenizer(context, settings).truncate(some.rows, some.texts, settings.max_length)


class _Epochs(TrainerCallback):
    """A dataset that is in each epoch's order when the Trainer goes through it."""

    def __init__(self, rows: list[Row], settings: FoldJob, seed: int) -> None:
        self.rows, self.engine, self.seed = rows, settings.engine, seed
        self.step_rows = settings.batch_size * settings.accumulation_steps
        self.order: list[int] = []

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        epoch = state.global_step // math.ceil(len(self) / self.step_rows)
        self.order = epoch_order(self.engine, self.rows, self.step_rows, self.seed, epoch)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> int:
        return self.order[index]

    def collate(self, chosen: list[int]) -> dict[str, Any]:
        """The Trainer divides the loss by the number of labels, so it gets one for each row."""
        return {"batch": Batch([self.rows[i] for i in chosen]), "labels": torch.tensor(chosen)}


def train(
    context: WorkerContext, training: Training, result: Trained, progress: Progress
) -> tuple[TrainingEngine, torch.Tensor | None]:
    """Records the costs in `result`. Returns the training engine, and any held-out logits."""
    settings, task = training.settings, training.task
    device = open_device(context, settings)
    result.emulated = device.lacks(settings.dtype)
    training, tuning = hold_back(training, context.target.seed)
    rows = truncate(context, settings, training.train)
    tuning_rows = truncate(context, settings, tuning)
    held_out = truncate(context, settings, training.held_out)
    result.train_tokens = sum(map(len, rows))
    result.cut_rows = sum(len(a) < len(b) for a, b in zip(rows, training.train.rows, strict=True))
    (model, merge_lora), result.load_seconds = device.timer.once(
        lambda: open_classifier(context, settings, task.outputs)
    )
    engine = training_engine(settings.engine, model, context, settings, rows, task.outputs)
    objective = Objective(
        task, training.train.labels, settings.class_weights, engine.output_layer()
    )
    result.padding_matters = engine.padding_side is None
    device.allow_tf32(settings.dtype == "tf32")  # only now, since the engine's checks need fp32
    classifier: Trainable = engine
    logits, rank = None, distributed.get_rank() if settings.processes > 1 else 0

    def score() -> float:
        nonlocal logits
        logits = classifier.predict(
            held_out, settings.batch_size, settings.engine != PLAIN_TRAINING
        )
        return objective.mean_loss(logits, training.held_out.labels)

    epochs = _Epochs(rows, settings, context.target.seed)
    used = np.unique(token_ids(np.concatenate([*rows, *held_out, *tuning_rows])))
    with engine.installed(None if settings.strategy == "fsdp" else used):
        _, result.first_call_seconds = device.timer.once(
            lambda: backward_pass(engine, rows[: settings.batch_size : settings.processes])
        )
        result.trained_parameters = sum(
            w.numel() for w in engine.parameters() if w.grad is not None
        )
        if settings.processes > 1:
            classifier = DistributedTrainingEngine(engine, settings.strategy)
        else:
            classifier = with_graphs(
                engine, rows, settings.batch_size, settings.gradient_checkpointing
            )
        engine.zero_grad()  # no optimizer has stepped, so the weights are still the checkpoint's
        metrics = MetricsCallback(
            device,
            training.checkpoints,
            Progress() if rank else progress,
            score if held_out else None,
        )
        metrics.saves = settings.processes == 1
        if isinstance(engine, PooledEngine) and not metrics.checkpoint:
            progress.report(0, "fitting the linear probe")
            metrics.start()  # it is part of the training's cost
            _start_from_probe(engine, objective, rows, training, context.target.seed)
            metrics.stop()
        trainer = Trainer(
            classifier,
            _arguments(context, settings, training.checkpoints, rank, len(rows)),
            epochs.collate,
            epochs,
            compute_loss_func=partial(metrics.loss, objective),
            callbacks=[epochs, metrics],
        )
        if engine.clips_in_step and settings.processes == 1:
            trainer.accelerator.clip_grad_norm_ = partial(_clip, trainer)
        try:
            trainer.train(str(metrics.checkpoint) if metrics.checkpoint else None)
            if tuning_rows:
                metrics.start()
                outputs = classifier.predict(tuning_rows, settings.batch_size, True)
                result.thresholds = task.tune_thresholds(outputs.numpy(), tuning.labels)
        finally:
            metrics.stop()
    result.course = metrics.history
    if settings.processes == 1:  # otherwise nothing keeps the model
        objective.restore_units()
        if merge_lora:
            merge_lora()
    return engine, None if logits is None else objective.in_units(logits)


def _clip(trainer: Trainer, _: object, most: float) -> torch.Tensor:
    wrapped: Any = trainer.optimizer
    return clip_in_next_step(wrapped.optimizer, most)


def _start_from_probe(
    engine: PooledEngine, objective: Objective, rows: list[Row], training: Training, seed: int
) -> None:
    """Training then starts from the frozen encoder's score, with no large, random gradients."""
    vectors = engine.embed(rows, training.settings.batch_size)
    fitter = HeadFitter(training.task, training.settings.class_weights, seed)
    truth = training.train.labels
    objective.start_from(*fitter.fit(vectors, truth, fitter.tune_c(vectors, truth)))


def _arguments(
    context: WorkerContext, settings: FoldJob, checkpoints: Path, rank: int, rows: int
) -> TrainingArguments:
    device = context.target.device
    steps = settings.epochs * math.ceil(rows / settings.batch_size / settings.accumulation_steps)
    arguments = TrainingArguments(
        output_dir=str(checkpoints),
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.accumulation_steps,
        learning_rate=settings.learning_rate,
        num_train_epochs=settings.epochs,
        warmup_steps=int(settings.warmup * steps),
        seed=(context.target.seed + rank) % 2**32,  # of dropout
        fp16=settings.dtype == "fp16" and device != "cpu",  # for its loss scaling
        use_cpu=device == "cpu",
        dataloader_pin_memory=device == "cuda",
        accelerator_config={"non_blocking": device == "cuda"},  # or each step would wait for it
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
