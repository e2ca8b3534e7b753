"""The parts of a job on GPT-2's kernels that each run in a fresh process."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.kernels.records import Gpt2Kernels, Pass
from transformerbench.kernels.gpt2 import (
    NativeGpt2,
    TorchGpt2,
    check_config,
    perplexities,
    prose,
    weights_of,
)
from transformerbench.kernels.library import open_library
from transformerbench.measure.benchmark import recording_status
from transformerbench.measure.context import WorkerContext
from transformerbench.measure.counters import NoCountersError, top_down
from transformerbench.measure.device import Device
from transformerbench.measure.host import OtherLoad
from transformerbench.measure.timer import Timer
from transformerbench.models import agreement
from transformerbench.models.config import load_config
from transformerbench.models.generating import prompt_of
from transformerbench.models.loading import load_trained
from transformerbench.models.tokenizing import Tokenizer
from transformerbench.pipeline.records import Outcome

TURN_SECONDS = (
    0.3  # a quick version repeats for so long, or the slow ones would leave it one sample
)

Runner = NativeGpt2 | TorchGpt2
Samples = tuple[list[float], list[float]]  # of the prompt, and of a decoded token


class _Versions:
    def __init__(self, bench: WorkerContext, library: Path) -> None:
        self.threads = bench.target.threads
        Device("cpu", self.threads)
        check_config(load_config(bench.folder, bench.remote_code))
        given = (bench.folder, bench.random_weights, bench.target.seed, "cpu")
        self.model: Any = load_trained("CausalLM", *given)
        self.tokenizer = Tokenizer(bench.folder, bench.remote_code)
        self.weights, self.library = weights_of(self.model), open_library(library)
        self.runner: Callable[[str], Runner] = cache(self._open)

    def _open(self, version: str) -> Runner:
        if version == "pytorch":
            return TorchGpt2(self.model)
        return NativeGpt2(self.library, self.weights, version, self.threads)

    def prompt(self, tokens: int) -> list[int]:
        return list(prompt_of(self.tokenizer, tokens)[0].tolist())


def check(bench: WorkerContext, library: Path, new_tokens: int, result: Gpt2Kernels) -> Gpt2Kernels:
    with recording_status(opened := Outcome()):
        versions = _Versions(bench, library)
    if opened.status != "ok":
        result.passes = [each.model_copy(update=opened.model_dump()) for each in result.passes]
        return result
    result.shape = shape = versions.weights.shape
    ids = prose(versions.tokenizer)
    scores = cache(lambda runner: perplexities(runner, versions.model, ids))
    for each in result.passes:
        with recording_status(each):
            if each.tokens + new_tokens > shape.positions:
                raise UnsupportedModelError(
                    f"the model takes only {shape.positions:,} tokens in all"
                )
            runner, prompt = versions.runner(each.version), versions.prompt(each.tokens)
            _judge(each, runner, versions.model, prompt, new_tokens)
            if each.status == "ok" and each.version == "int8":
                each.perplexity, each.plain_perplexity, each.perplexity_tokens = scores(runner)
            if each.status == "ok" and not result.no_counters:
                try:
                    each.top_down = top_down(partial(runner.start, prompt))
                except NoCountersError as error:
                    result.no_counters = str(error)
    return result


@torch.inference_mode()
def _judge(each: Pass, runner: Runner, model: Any, prompt: list[int], new_tokens: int) -> None:
    """Transformers reads the same tokens in one pass, so one slip spoils no later choice."""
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
        each.status, each.reason = "failed", wrong
        return
    each.relative_error = agreement.relative_error(np.stack(logits), plain)
    each.same_tokens = float(np.mean(plain[:-1].argmax(1) == chosen))


def race(
    bench: WorkerContext, library: Path, new_tokens: int, timed: list[Pass], repeat: int
) -> tuple[list[Samples], float | None]:
    versions, works = _Versions(bench, library), []
    samples: list[Samples] = [([], []) for _ in timed]
    for each, own in zip(timed, samples, strict=True):
        runner, prompt = versions.runner(each.version), versions.prompt(each.tokens)
        runner.start(prompt[:2])
        works.append(partial(take_turn, Timer(), runner, prompt, new_tokens, own))
    load = OtherLoad()
    Timer().in_turns(works, first=repeat)
    return samples, load.cores()


def take_turn(
    timer: Timer, runner: Runner, prompt: list[int], new_tokens: int, samples: Samples
) -> None:
    prompts, tokens = samples
    until = timer.clock() + TURN_SECONDS
    prompts.append(timer.once(lambda: runner.start(prompt))[1])
    while timer.clock() < until:
        prompts.append(timer.once(lambda: runner.start(prompt))[1])
    tokens.append(timer.once(lambda: runner.decode(new_tokens))[1] / new_tokens)
