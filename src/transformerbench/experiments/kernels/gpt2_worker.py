"""The parts of a job on GPT-2's kernels that each run in a fresh process."""

import math
import os
import re
import shutil
import subprocess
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

Runner = NativeGpt2 | TorchGpt2
Samples = tuple[list[float], list[float]]  # of the prompt, and of a decoded token

GROUPS = ("TopdownL1", "PipelineL1")  # Intel's and Arm's, and AMD's
NAMES = {
    "frontend_bound": "front_end",
    "backend_bound": "back_end",
    "bad_speculation": "speculation",
    "retiring": "retiring",
}
METRIC = re.compile(rf",(-?[\d.]+),(%?)\s*(?:tma_)?({'|'.join(NAMES)})\b", re.IGNORECASE)
WINDOW_SECONDS = 1


class _Versions:
    """The model, and a runner for each version, made when it is first needed."""

    def __init__(self, context: WorkerContext, library: Path) -> None:
        self.threads = context.target.threads
        Device("cpu", self.threads)
        check_config(load_config(context.folder, context.remote_code))
        given = (context.folder, context.random_weights, context.target.seed, "cpu")
        self.model: Any = load_trained("CausalLM", *given)
        self.tokenizer = Tokenizer(context.folder, context.remote_code)
        self.weights, self.library = weights_of(self.model), open_library(library)
        self.runner: Callable[[str], Runner] = cache(self._open)
        self.perplexities = cache(self._perplexities)

    def _open(self, version: str) -> Runner:
        if version == "pytorch":
            return TorchGpt2(self.model)
        return NativeGpt2(self.library, self.weights, version, self.threads)

    def _perplexities(self, runner: NativeGpt2) -> tuple[float, float, int]:
        return perplexities(runner, self.model, prose(self.tokenizer.encode))

    def prompt(self, tokens: int) -> list[int]:
        return list(prompt_of(self.tokenizer, tokens)[0].tolist())


def check_passes(
    context: WorkerContext, library: Path, new_tokens: int, passes: list[Pass]
) -> Gpt2Kernels:
    result = Gpt2Kernels(passes=[])

    def check(versions: _Versions, each: Pass) -> None:
        result.shape = shape = versions.weights.shape
        if each.tokens + new_tokens > shape.positions:
            raise UnsupportedModelError(f"the model takes only {shape.positions:,} tokens in all")
        runner, prompt = versions.runner(each.version), versions.prompt(each.tokens)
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
def _judge(each: Pass, runner: Runner, model: Any, prompt: list[int], new_tokens: int) -> None:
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
        runner, prompt = versions.runner(each.version), versions.prompt(each.tokens)
        runner.start(prompt[:2])
        each.seconds.append([])
        each.token_seconds.append([])
        samples = (each.seconds[-1], each.token_seconds[-1])
        works.append(partial(take_turn, Timer(), runner, prompt, new_tokens, samples))
    load = OtherLoad()
    Timer().in_turns(works, first=repeat)
    return Repeat(passes, load.cores())


def take_turn(
    timer: Timer, runner: Runner, prompt: list[int], new_tokens: int, samples: Samples
) -> None:
    prompts, tokens = samples
    until = timer.clock() + TURN_SECONDS
    prompts.append(timer.once(lambda: runner.start(prompt))[1])
    while timer.clock() < until:
        prompts.append(timer.once(lambda: runner.start(prompt))[1])
    tokens.append(timer.once(lambda: runner.decode(new_tokens))[1] / new_tokens)


class NoCountersError(Exception):
    """The counters cannot be read. The message is the reason."""


def top_down(work: Callable[[], object]) -> dict[str, float]:
    """Of all this process's threads, while `work` is repeated."""
    if not shutil.which("perf"):
        raise NoCountersError("perf is not installed")
    for group in GROUPS:
        command = ["perf", "stat", "-x,", "-M", group, "-p", str(os.getpid())]
        with subprocess.Popen(
            [*command, "--", "sleep", str(WINDOW_SECONDS)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"LC_ALL": "C"},
        ) as perf:
            while perf.poll() is None:
                work()
            output = perf.communicate()[1]
        if "perf_event_paranoid" in output:
            raise NoCountersError("the setting kernel.perf_event_paranoid keeps perf from them")
        found = [
            (NAMES[n.lower()], float(v) / (100 if pc else 1)) for v, pc, n in METRIC.findall(output)
        ]
        # A processor with two kinds of cores gives two sets, and neither is of the whole.
        if len(found) == len(dict(found)) == len(NAMES) and 0 < sum(dict(found).values()) < 1.05:
            return dict(found)
    raise NoCountersError(
        "perf finds none that it knows on this processor, as in most virtual machines"
    )
