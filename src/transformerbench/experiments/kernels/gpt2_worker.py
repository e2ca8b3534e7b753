"""The parts of a job on GPT-2's kernels that each run in a fresh process."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from transformerbench.checkpoints.config import load_config
from transformerbench.checkpoints.loading import load_trained
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.checks import agreement
from transformerbench.engines.generation import prompt_of
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.kernels.counters import NoCountersError, top_down
from transformerbench.experiments.kernels.records import Gpt2Kernels, Pass
from transformerbench.kernels.building import open_library
from transformerbench.kernels.gpt2 import (
    NativeGpt2,
    TorchGpt2,
    check_config,
    perplexities,
    prose,
    weights_of,
)
from transformerbench.measure.benchmark import Repeat, WrongOutputError, check_each
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.timer import Timer

# A quick version repeats for this long, or the slow ones would leave it only one sample.
TURN_SECONDS = 0.3

Gpt2 = NativeGpt2 | TorchGpt2


class _Versions:
    """The model, and a runner for each version, made when it is first needed."""

    def __init__(self, context: WorkerContext, library: Path) -> None:
        self.threads = context.target.threads
        Device("cpu", self.threads)
        check_config(load_config(context.folder, context.remote_code))
        self.model: Any = load_trained("CausalLM", *context.weights)
        self.tokenizer = Tokenizer(context.folder, context.remote_code)
        self.weights, self.library = weights_of(self.model), open_library(library)
        self.runner: Callable[[str], Gpt2] = cache(self._open)
        self.perplexities = cache(self._perplexities)

    def _open(self, version: str) -> Gpt2:
        if version == "pytorch":
            return TorchGpt2(self.model)
        return NativeGpt2(self.library, self.weights, version, self.threads)

    def _perplexities(self, runner: NativeGpt2) -> tuple[float, float, int]:
        return perplexities(runner, self.model, prose(self.tokenizer.encode))

    def runner_and_prompt(self, each: Pass) -> tuple[Gpt2, list[int]]:
        return self.runner(each.version), prompt_of(self.tokenizer, each.tokens)[0].tolist()


def check_passes(
    context: WorkerContext, library: Path, new_tokens: int, passes: list[Pass]
) -> Gpt2Kernels:
    result = Gpt2Kernels(passes=[])

    def check(versions: _Versions, each: Pass) -> None:
        result.shape = shape = versions.weights.shape
        if each.tokens + new_tokens > shape.positions:
            raise UnsupportedModelError(f"the model takes only {shape.positions:,} tokens in all")
        runner, prompt = versions.runner_and_prompt(each)
        _judge(each, runner, versions.model, prompt, new_tokens)
        if each.version == "int8":
            scores = versions.perplexities(runner)
            each.perplexity, each.plain_perplexity, each.perplexity_tokens = scores
        if not result.no_counters:
            try:
                each.top_down = top_down(partial(runner.start, prompt))
            except NoCountersError as error:
                result.no_counters = str(error)

    result.passes = check_each(passes, partial(_Versions, context, library), check)
    return result


@torch.inference_mode()
def _judge(each: Pass, runner: Gpt2, model: Any, prompt: list[int], new_tokens: int) -> None:
    """Transformers reads the same tokens in one pass, so a different choice cannot spread."""
    runner.start(prompt[:1])
    runner.start(prompt, each.function_seconds)
    logits, chosen = [runner.logits.copy()], []
    for _ in range(new_tokens):
        chosen += runner.decode(1)
        logits.append(runner.logits.copy())
    ids = torch.tensor([prompt + chosen])
    plain = model(input_ids=ids, logits_to_keep=1 + new_tokens).logits[0].numpy()
    most = math.inf if each.version == "int8" else agreement.ROW_TOLERANCE
    if wrong := agreement.disagreement(np.stack(logits), plain, most):
        raise WrongOutputError(wrong)
    each.relative_error = agreement.relative_error(np.stack(logits), plain)
    each.same_tokens = float(np.mean(plain[:-1].argmax(1) == chosen))


def time_passes(
    context: WorkerContext, library: Path, new_tokens: int, passes: list[Pass], repeat: int
) -> Repeat[Pass]:
    versions, works = _Versions(context, library), []
    for each in passes:
        runner, prompt = versions.runner_and_prompt(each)
        runner.start(prompt[:2])
        each.seconds.append([])
        each.token_seconds.append([])
        works.append(partial(take_turn, Timer(), runner, prompt, new_tokens, each))
    load = OtherLoad()
    Timer().in_turns(works, first=repeat)
    return Repeat(passes, load.cores())


def take_turn(timer: Timer, runner: Gpt2, prompt: list[int], new_tokens: int, each: Pass) -> None:
    until = timer.clock() + TURN_SECONDS
    while True:
        each.seconds[-1].append(timer.once(lambda: runner.start(prompt))[1])
        if timer.clock() >= until:
            break
    each.token_seconds[-1].append(timer.once(lambda: runner.decode(new_tokens))[1] / new_tokens)
