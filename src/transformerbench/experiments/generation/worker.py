"""The parts of a generation job that each run in a fresh process."""

import math
from functools import partial

import torch
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import load_trained
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.checks import agreement
from transformerbench.engines.generation import GENERATORS, Generator, prompt_of
from transformerbench.engines.generation_traits import GENERATOR_TRAITS
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.generation.config import GenerationSettings
from transformerbench.experiments.generation.records import GenerationCell
from transformerbench.measure.benchmark import Repeat, WrongOutputError, check_each
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.timer import Timer

Opened = tuple[Device, PreTrainedModel, Tokenizer]


def _open(context: WorkerContext) -> Opened:
    device = Device(context.target.device, context.target.threads)
    model = load_trained("CausalLM", *context.weights, context.remote_code)
    return device, model, Tokenizer(context.folder, context.remote_code)


def check_trials(
    context: WorkerContext, settings: GenerationSettings, trials: list[GenerationCell]
) -> list[GenerationCell]:
    return check_each(trials, partial(_open, context), partial(_check, settings))


@torch.inference_mode()
def _check(settings: GenerationSettings, opened: Opened, trial: GenerationCell) -> None:
    """The plain model reads the same tokens in one pass, so a different choice cannot spread."""
    device, model, tokenizer = opened
    device.require(trial.dtype, settings.force_dtypes)
    if trial.prompt_tokens + settings.new_tokens > (tokenizer.limit or math.inf):
        raise UnsupportedModelError(f"the model takes only {tokenizer.limit:,} tokens in all")
    generator = GENERATORS[trial.engine](model, trial.dtype)
    ids, logits = generator.logits(prompt_of(tokenizer, trial.prompt_tokens), settings.new_tokens)
    plain = model(input_ids=ids[:, :-1]).logits[0, -settings.new_tokens :].cpu().numpy()
    most = agreement.LOGIT_TOLERANCE if trial.dtype == "fp32" else math.inf
    if wrong := agreement.disagreement(logits, plain, most):
        raise WrongOutputError(wrong)
    trial.relative_error = agreement.relative_error(logits, plain)
    if trial.dtype != "fp32":
        trial.agreement = float(agreement.same_labels(logits, plain, several=False).mean())
    trial.weight_bytes = generator.weight_bytes()


def time_trials(
    context: WorkerContext, new_tokens: int, trials: list[GenerationCell], repeat: int
) -> Repeat[GenerationCell]:
    device, model, tokenizer = _open(context)
    works = []
    for trial in trials:
        generator = GENERATORS[trial.engine](model, trial.dtype)
        prompt = prompt_of(tokenizer, trial.prompt_tokens)
        # A GPU loads kernels for each new shape, and a static cache is made for the whole length.
        whole = device.kind != "cpu" or GENERATOR_TRAITS[trial.engine].fixed_cache
        generator(prompt, new_tokens if whole else 2, lambda: None)
        trial.first_token_seconds.append([])
        trial.token_seconds.append([])
        works.append(partial(_time_once, device.timer, generator, prompt, new_tokens, trial))
    load = OtherLoad()
    device.timer.in_turns(works, first=repeat)
    return Repeat(trials, load.cores())


def _time_once(
    timer: Timer, generator: Generator, prompt: torch.Tensor, new_tokens: int, trial: GenerationCell
) -> None:
    """A token has reached the host when it is noted, so the device needs no other wait."""
    times = [timer.clock()]
    generator(prompt, new_tokens, lambda: times.append(timer.clock()))
    assert len(times) == 1 + new_tokens
    trial.first_token_seconds[-1].append(times[1] - times[0])
    trial.token_seconds[-1].append((times[-1] - times[1]) / (new_tokens - 1))
