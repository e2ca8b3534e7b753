"""A whole small run in a fresh process: load, tokenize, copy, check, and record."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import load_classifier, load_encoder
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.examples import Text
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Options
from transformerbench.engines.checks.agreement import disagreement
from transformerbench.engines.checks.reference import Reference
from transformerbench.engines.registry import ENGINES, ExactnessCheck
from transformerbench.experiments.profile.config import ProfileSettings
from transformerbench.experiments.profile.records import Profile
from transformerbench.measure.benchmark import WrongOutputError, recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.tracing import record
from transformerbench.storage.progress import Progress
from transformerbench.training.packed import TRAINING_ENGINES
from transformerbench.training.padded import CLASSES, TrainingStep


def record_trace(
    context: WorkerContext,
    settings: ProfileSettings,
    texts: list[Text],
    result: Profile,
    trace: Path,
    progress: Progress,
) -> Profile:
    with recording_status(result), ExitStack() as stack:
        load, training = OtherLoad(), settings.mode == "training"
        device = Device(context.target.device, context.target.threads)
        model, tokenizer, rows = _start(context, training, texts, device, result)
        engine = ENGINES[settings.engine](model, settings.batch_size)
        result.positions = engine.positions([len(row) for row in rows])
        progress.report(0.01, "warming up")
        if training:
            training_engine = TRAINING_ENGINES[settings.engine](model, settings.dtype, rows)
            stack.enter_context(training_engine.installed(context.stored_tokens().vocabulary()))
            step = TrainingStep(training_engine)
            work = partial(step, rows)
            if not work().isfinite():
                raise WrongOutputError("the first step's loss is not finite")
            parameters = step.updated_parameters()
        else:
            own = model if context.random_weights else None
            reference = Reference(
                context.folder, False, device.kind, context.remote_code, model=own
            ).outputs(texts, tokenizer.limit)
            exactness = ExactnessCheck(model, tokenizer, Options(), max(map(len, rows)))
            exactness.check_batching(model, settings.engine)
            work, parameters = partial(engine, rows), None
            if wrong := disagreement(work().numpy(), reference):
                raise WrongOutputError(wrong)
        progress.report(1 / 2, "timing it without the profiler")
        (result.plain_seconds,) = device.timer.in_turns([work])
        progress.report(3 / 4, "recording")
        result.traced_seconds = record(
            work, device, model if training else engine.runs, trace, parameters
        )
        result.other_cores = load.cores()
    return result


def _start(
    context: WorkerContext, training: bool, texts: list[Text], device: Device, result: Profile
) -> tuple[PreTrainedModel, Tokenizer, list[Row]]:
    """What comes before the model runs, with the time of each stage noted in `result`."""
    given = (context.folder, context.random_weights, context.target.seed, "cpu")

    def load() -> tuple[PreTrainedModel, Tokenizer]:
        if training:
            model = load_classifier(*given, CLASSES, context.remote_code)
        else:
            model = load_encoder(*given, context.remote_code)
        return model, Tokenizer(context.folder, context.remote_code)

    (model, tokenizer), result.load_seconds = device.timer.once(load)
    tokens, result.tokenize_seconds = device.timer.once(partial(tokenizer.encode, texts))
    if device.kind != "cpu":
        _, result.copy_seconds = device.timer.once(partial(torch.nn.Module.to, model, device.kind))
    return model, tokenizer, tokens.rows(range(len(texts)))
