"""What fine-tuning stores: folds with their predictions, and the saved model."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from transformerbench.classify.evaluation import Fold
from transformerbench.storage.records import Outcome, TelemetrySample


class TrainingHistory(BaseModel):
    """Training so far, as a checkpoint holds it too. A loss that is not finite is `None`."""

    train_seconds: float = 0  # without scoring, checkpoints, or work that a kill undid
    step_losses: list[float | None] = []
    held_out_losses: list[float | None] = []  # after each epoch
    metered: list[list[TelemetrySample]] = []  # for each stretch that `train_seconds` counts
    evaluate_seconds: float | None = None  # of scoring the held-out rows once
    peak_mib: float | None = None
    other_cores: float | None = None
    resumes: int = 0


class Trained(Outcome):
    engine: str | None = None  # the one that ran, where the study leaves the choice open
    chosen: dict[str, int | float] = {}  # likewise, the learning rate and the epochs
    train_rows: int
    thresholds: list[float] = []  # of each label, where a row can have several
    train_tokens: int | None = None  # in one epoch, without padding
    trained_parameters: int | None = None  # that the optimizer updates
    cut_rows: int | None = None  # training rows that `max_length` truncated
    emulated: str | None = None  # why its dtype would have been skipped, had the study not insisted
    padding_matters: bool = False  # a row's logits depend on how far its batch pads it
    course: TrainingHistory | None = None
    load_seconds: float | None = None
    first_call_seconds: float | None = None
    other_gpu_processes: int | None = None

    @property
    def resolved(self) -> dict[str, Any]:
        """The settings that it was left to choose."""
        return self.chosen | ({"engine": self.engine} if self.engine else {})


class TrainedFold(Trained, Fold):
    classes: list[str]
    labelled_rows: int  # in the whole file
    unseen: list[str] = []  # held-out classes of which it trained on no row
    loss: float | None = None  # the mean over the held-out rows
    weights_sha256: str | None = None  # if they were kept for the `score` job


class EngineChoice(BaseModel):
    """The training engine that `engines: [auto]` resolves to."""

    engine: str
    why: str
    seconds: dict[str, list[float]] = {}  # of a forward and backward pass, by engine and round


class Saved(Trained):
    folder: Path | None = None
    fold_record: Path | None = None  # of the configuration that was chosen
