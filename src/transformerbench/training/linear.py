"""A linear layer's three matrix multiplications in fp32, each in the library that is faster here.

torch's default on x86 is MKL, which is slow on AMD's processors. oneDNN is not always faster: it
has to copy a transposed operand first.
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from transformerbench.engines.private_ops import operator_fault, random_values
from transformerbench.errors import UserError
from transformerbench.storage.files import digest, user_cache, write_text

Matmul = Callable[[Tensor, Tensor, Tensor | None], Tensor]  # left @ right.T + bias

LEAST_SIZE = 128  # of each side of a matmul, under which oneDNN's setup costs more than it gains
LEAST_TOKENS = 32
BENCHMARK_TOKENS, BENCHMARK_SHAPES = 256, ((768, 768), (3072, 768), (768, 3072))
BENCHMARK_ROUNDS = 5
CLEAR_LEAD = 1.1  # the speed-up from which oneDNN is chosen


def by_onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return output


def by_default(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    return nn.functional.linear(left, right, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, matmuls: list[Matmul]
    ) -> Tensor:
        context.save_for_backward(inputs if weight.requires_grad else None, weight)
        context.matmuls = matmuls
        return matmuls[0](inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), needed = context.saved_tensors, context.needs_input_grad
        _, for_inputs, for_weight = context.matmuls
        return (
            for_inputs(gradient, weight.T, None) if needed[0] else None,
            for_weight(gradient.T, inputs.T, None) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
            None,
        )


def gains_from_onednn(layer: nn.Module) -> bool:
    """Layers whose tensors are only simulated are left alone."""
    return (
        type(layer) is nn.Linear
        and type(layer.weight.data) is Tensor
        and min(layer.weight.shape) >= LEAST_SIZE
        and by_onednn in fastest_matmuls()
    )


def quick_linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    """Under autocast, torch uses oneDNN by itself."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    if len(rows) < LEAST_TOKENS or torch.is_autocast_enabled("cpu"):
        return by_default(inputs, layer.weight, layer.bias)
    outputs: Tensor = _Linear.apply(rows, layer.weight, layer.bias, fastest_matmuls())  # type: ignore[no-untyped-call]
    return outputs.view(*inputs.shape[:-1], -1)


@cache
def fastest_matmuls() -> list[Matmul]:
    """For the outputs, the inputs' gradient and the weight's.

    The libraries round differently. So that a seed always gives the same model on one machine, the
    choice is kept in the user's cache.
    """
    machine = digest([torch.__version__, dict(torch.cpu.get_capabilities())])
    name = f"training-{machine}.json"
    try:
        chosen = json.loads((user_cache() / name).read_bytes())
    except (OSError, ValueError):
        chosen = [_onednn_is_faster(step) for step in range(3)]
        with suppress(UserError, OSError):  # the home folder may be missing or read-only
            write_text(user_cache() / name, json.dumps(chosen))
    return [by_onednn if faster else by_default for faster in chosen]


def _operands(step: int, outputs: int, inputs: int) -> tuple[Tensor, Tensor, None]:
    weight = random_values(outputs, inputs)
    given, gradient = (random_values(BENCHMARK_TOKENS, size) for size in (inputs, outputs))
    return *[(given, weight), (gradient, weight.T), (gradient.T, given.T)][step], None


@torch.no_grad()
def _onednn_is_faster(step: int) -> bool:
    problems = [_operands(step, *shape) for shape in BENCHMARK_SHAPES]
    if operator_fault(lambda: by_onednn(*problems[1]), by_default(*problems[1]), 1e-5):
        return False
    best = dict.fromkeys((by_default, by_onednn), float("inf"))
    for matmul in [*best] * BENCHMARK_ROUNDS:
        start = time.perf_counter()
        for operands in problems:
            matmul(*operands)
        best[matmul] = min(best[matmul], time.perf_counter() - start)
    return CLEAR_LEAD * best[by_onednn] < best[by_default]
