"""The parts of a generation job that each run in a fresh process."""

import math
from functools import partial

import numpy as np
import torch
from transformers import PreTrainedModel

from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.generation.config import GenerationSection
from transformerbench.experiments.generation.records import Trial
from transformerbench.measure.benchmark import recording_failure, recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.timer import Timer
from transformerbench.models import agreement
from transformerbench.models.generating import Generator, prompt_of
from transformerbench.models.loading import load_trained
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.pipeline.records import Outcome

Sample = tuple[float, float]  # seconds to the first token, and for each later one


def _open(bench: WorkerContext) -> tuple[Device, PreTrainedModel, Tokenizer]:
    target = bench.target
    device = Device(target.device, target.threads)
    given = (bench.folder, bench.random_weights, target.seed, target.device, bench.remote_code)
    return device, load_trained("CausalLM", *given), Tokenizer(bench.folder, bench.remote_code)


def check(bench: WorkerContext, settings: GenerationSection, trials: list[Trial]) -> list[Trial]:
    with recording_status(opened := Outcome()):
        device, model, tokenizer = _open(bench)
    if opened.status != "ok":
        return [trial.model_copy(update=opened.model_dump()) for trial in trials]
    for trial in trials:
        with recording_failure(trial):
            if (lack := device.lacks(trial.dtype)) and not settings.force_dtypes:
                raise UnsupportedModelError(f"{lack}; `force_dtypes: true` runs it all the same")
            if trial.prompt_tokens + settings.new_tokens > (tokenizer.limit or math.inf):
                raise UnsupportedModelError(
                    f"the model takes only {tokenizer.limit:,} tokens in all"
                )
            _judge(model, trial, prompt_of(tokenizer, trial.prompt_tokens), settings.new_tokens)
    return trials


@torch.inference_mode()
def _judge(model: PreTrainedModel, trial: Trial, prompt: torch.Tensor, new_tokens: int) -> None:
    """The plain model reads the same tokens in one pass, so one slip spoils no later choice."""
    generator = Generator(model, trial.dtype, trial.engine == "cached")
    ids, logits = generator.logits(prompt, new_tokens)
    plain = model(input_ids=ids[:, :-1]).logits[0, -new_tokens:].cpu().numpy()
    most = agreement.LOGIT_TOLERANCE if trial.dtype == "fp32" else math.inf
    if wrong := agreement.disagreement(logits, plain, most):
        trial.status, trial.reason = "failed", wrong
        return
    trial.relative_error = agreement.relative_error(logits, plain)
    if trial.dtype != "fp32":
        trial.agreement = float(np.mean(agreement.same_labels(logits, plain, several=False)))
    trial.weight_bytes = generator.weight_bytes()


def race(
    bench: WorkerContext, new_tokens: int, trials: list[Trial], repeat: int
) -> tuple[list[list[Sample]], float | None]:
    device, model, tokenizer = _open(bench)
    samples: list[list[Sample]] = [[] for _ in trials]
    works = []
    for trial, rounds in zip(trials, samples, strict=True):
        generator = Generator(model, trial.dtype, trial.engine == "cached")
        prompt = prompt_of(tokenizer, trial.prompt_tokens)
        generator(prompt, 2, lambda: None)
        works.append(partial(_timed, device.timer, generator, prompt, new_tokens, rounds))
    load = OtherLoad()
    device.timer.in_turns(works, first=repeat)
    return samples, load.cores()


def _timed(
    timer: Timer, generator: Generator, prompt: torch.Tensor, new_tokens: int, rounds: list[Sample]
) -> None:
    """A token has reached the host when it is noted, so the device needs no other wait."""
    times = [timer.clock()]
    generator(prompt, new_tokens, lambda: times.append(timer.clock()))
    assert len(times) == 1 + new_tokens
    rounds.append((times[1] - times[0], (times[-1] - times[1]) / (new_tokens - 1)))
