"""The `static` generation engine against Transformers' own `generate`."""

import statistics
from collections.abc import Iterator
from functools import partial

from rig import ROUNDS, Result, Rig, speedups
from transformerbench.checkpoints.loading import load_trained
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.engines.checks.agreement import LOGIT_TOLERANCE, relative_error
from transformerbench.engines.generation import GENERATORS, prompt_of

PROMPT_TOKENS = 64
NEW_TOKENS = {"cuda": 128, "cpu": 4}
LEAST_TOKENS_PER_S = 1000
NAMES = ("static", "cached")


def against_generate(rig: Rig) -> Iterator[Result]:
    """The tokens are compared in fp32, since in half precision rounding decides near ties."""
    model = load_trained("CausalLM", rig.gpt2, False, 0, rig.device.kind)
    prompt, count = prompt_of(Tokenizer(rig.gpt2), PROMPT_TOKENS), NEW_TOKENS[rig.device.kind]
    (ids, logits), (expected_ids, expected) = (
        GENERATORS[name](model, "fp32").logits(prompt, count) for name in NAMES
    )
    other = int((ids != expected_ids).sum())
    yield Result("Tokens that differ from generate's", other, most=0, is_speed=False)
    # Random weights tend to repeat one token, so equal tokens alone would show little.
    error = relative_error(logits, expected)
    yield Result("Relative error of their logits", error, most=LOGIT_TOLERANCE, is_speed=False)
    generators = {name: GENERATORS[name](model, rig.dtype) for name in NAMES}
    times: dict[str, list[float]] = {name: [] for name in NAMES}
    for turn in range(1 + ROUNDS):
        for name, generator in generators.items():
            arrivals: list[float] = []
            generator(prompt, count, partial(_note, rig, arrivals))
            if turn:  # the first warms up
                times[name].append(arrivals[-1] - arrivals[0])
    speedups(times, count - 1, "tokens")
    speed = (count - 1) / statistics.median(times["static"])
    yield Result(f"Decoded tokens/s in {rig.dtype}", speed, LEAST_TOKENS_PER_S)


def _note(rig: Rig, arrivals: list[float]) -> None:
    arrivals.append(rig.device.timer.clock())
