"""The time and cost of a choice on other hardware, from a measurement or a prediction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import ne
from typing import Literal

from transformerbench.classify.evaluation import Tuning
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.jobs.manifest import grid_words
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.inference_rows import TimedRow
from transformerbench.reporting.answer.evidence import PredictedEpoch
from transformerbench.wording import counted

Measured = ScoredClassifier | TimedRow  # a training, or a setting that serves


@dataclass(kw_only=True)
class GpuOption:
    """The time and cost of training or serving on one kind of GPU."""

    gpu: str
    source: Literal["measured", "predicted"]
    work: str  # what the time is for, such as "3 epochs"
    setting: str
    seconds: float
    seconds_low: float
    seconds_high: float
    cost: float | None
    machine: str | None = None  # that measured it
    gpus: int = 1
    warnings: Sequence[str] = ()
    memory_gb: float = math.inf


def row_for(mode: str, choice: Choice) -> Measured | None:
    if mode != "training":
        return choice.serving
    return choice.training if choice.training and choice.training.tuning else None


def _run_as(row: Measured) -> Tuning | TimedRow:
    found = row if isinstance(row, TimedRow) else row.tuning
    assert found
    return found


def without_gpu(mode: str, chosen: Choice) -> GpuOption | None:
    """The same work on the machine's CPU, if the choice was measured there."""
    row, training = chosen.row, chosen.training
    if row.device == "cuda":
        return None
    if timed := row_for(mode, chosen):
        return measured_option(timed, row.device, chosen)
    if training and training.speed:
        seconds = training.labelled_rows / training.speed.rows_per_s
    elif training and (fold_seconds := training.evaluation.scoring_seconds):
        scored = training.held_out_rows / (training.folds or 1)
        seconds = fold_seconds * training.labelled_rows / scored
    else:
        return None
    return GpuOption(
        gpu=row.device,
        source="measured",
        work="all labelled rows",
        setting="",
        seconds=seconds,
        seconds_low=seconds,
        seconds_high=seconds,
        cost=chosen.cost(seconds),
        machine=row.machine,
    )


def of_same_kind(epochs: list[PredictedEpoch], wanted: Measured | None) -> list[PredictedEpoch]:
    """With the wanted LoRA or none, and whole weights. Others fit where the wanted one does not."""
    own = bool(wanted and getattr(_run_as(wanted), "lora_rank", None)), False, False
    kinds = ((bool(e.lora_rank), e.weights == "nf4", bool(e.new_tokens)) for e in epochs)
    return [epoch for epoch, kind in zip(epochs, kinds, strict=True) if wanted and kind == own]


def _setting(row: Tuning | TimedRow | PredictedEpoch) -> str:
    more = {name: getattr(row, name, None) for name in ("lora_rank", "weights")}
    return ", ".join([f"{row.engine}, {row.dtype}, batch {row.batch_size}", *grid_words(more)])


def measured_option(row: Measured, gpu: str, choice: Choice) -> GpuOption:
    if isinstance(row, ScoredClassifier):
        work, gpus = "all labelled rows", row.devices_billed
        timed, low, high = row.train_seconds, row.train_seconds_low, row.train_seconds_high
    else:
        work, gpus = "the whole file", 1
        timed, low, high = row.seconds, row.seconds_low, row.seconds_high
    seconds, seconds_low, seconds_high = (
        row.file_seconds * (each or timed) / timed for each in (timed, low, high)
    )
    return GpuOption(
        gpu=gpu,
        source="measured",
        work=work,
        setting=_setting(_run_as(row)),
        seconds=seconds,
        seconds_low=seconds_low,
        seconds_high=seconds_high,
        cost=choice.cost(gpus * row.file_seconds),
        machine=row.machine,
        gpus=gpus,
    )


def most_alike(epochs: list[PredictedEpoch], wanted: Measured | None) -> PredictedEpoch:
    """The prediction with the wanted LoRA, dtype, engine and batch size, and then the quickest."""
    if not wanted:
        return min(epochs, key=lambda epoch: epoch.seconds)
    run = _run_as(wanted)
    engine = ENGINE_TRAITS[run.engine].predicted_as if run.engine in ENGINE_TRAITS else run.engine
    own = getattr(run, "lora_rank", None), run.dtype, engine, run.batch_size

    def unlike(epoch: PredictedEpoch) -> tuple[list[bool], float]:
        given = epoch.lora_rank, epoch.dtype, epoch.engine, epoch.batch_size
        return list(map(ne, given, own)), epoch.seconds

    return min(epochs, key=unlike)


def predicted_option(
    epoch: PredictedEpoch, wanted: Measured | None, length_limit: int | None
) -> GpuOption:
    """The prediction, scaled to the epochs and the labelled rows of the wanted configuration."""
    epochs, rows = 1, epoch.rows
    if isinstance(wanted, ScoredClassifier) and wanted.tuning:
        epochs, rows = wanted.tuning.epochs or 1, wanted.labelled_rows
    scale = epochs * rows / epoch.rows
    work = "the whole file" if epoch.mode == "inference" else counted(epochs, "epoch")
    if epoch.new_tokens:
        work += f" with {counted(epoch.new_tokens, 'new token')} a row"
    if epoch.cut_rows:
        work += f" truncated at {counted(epoch.max_length, 'token')}"
    return GpuOption(
        gpu=epoch.gpu,
        source="predicted",
        work=work,
        setting=_setting(epoch),
        seconds=scale * epoch.seconds,
        seconds_low=scale * epoch.seconds_low,
        seconds_high=scale * epoch.seconds_high,
        cost=None if epoch.cost is None else scale * epoch.cost,
        warnings=list(_doubts(epoch, wanted, length_limit)),
    )


def _doubts(
    epoch: PredictedEpoch, wanted: Measured | None, length_limit: int | None
) -> Iterator[str]:
    if wanted:
        if not of_same_kind([epoch], wanted):
            yield "predicted for other work than the choice's, so set frontier.lora_ranks to match"
        length = min(filter(None, [_run_as(wanted).max_length, length_limit]), default=math.inf)
        if length < epoch.longest or (length > epoch.max_length and epoch.cut_rows):
            yield (
                "predicted at another length than the choice's, so set frontier.epoch_length to "
                "match"
            )
    if epoch.basis == "assumed":
        yield "the GPU's efficiency is assumed, so run the study on it before you commit"
