"""The Trainer's callback: it times training, keeps losses, scores each epoch and checkpoints."""

import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from transformerbench.experiments.finetune.records import TrainingHistory
from transformerbench.experiments.finetune.task import (
    HISTORY_FILE,
    delete_checkpoints,
    last_checkpoint,
)
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.telemetry import Telemetry
from transformerbench.pipeline.files import write_text
from transformerbench.pipeline.progress import Progress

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
        self, logits: torch.Tensor, labels: torch.Tensor, num_items_in_batch: Any
    ) -> torch.Tensor:
        """Each row weighs the same in its step, however the step is split into batches."""
        total = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        loss = total / num_items_in_batch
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
