"""Linear layers for inference: weights laid out once for the quickest library, or held in int8."""

import os
from collections.abc import Callable
from functools import cache, partial
from timeit import timeit

import torch
from torch import Tensor, nn
from torch.nn import functional

from transformerbench.engines.private_ops import OperatorError, operator_fault, random_values
from transformerbench.errors import UnsupportedModelError

USUAL_TOKENS = 256  # oneDNN chooses a weight's layout for a number of rows
BENCHMARK_WIDTH, BENCHMARK_ROUNDS = 768, 7
CLEAR_LEAD = 1.1  # the speed-up over oneDNN from which torch's usual library is chosen
INT8_MAX = 127
FEWEST_CUDA_ROWS, CUDA_MULTIPLE = 17, 8  # of cuBLAS's int8 matmul

# oneDNN keeps half a MiB of code for each shape that it meets, and nearly every packed batch has a
# new one. Its two caches, of 1,024 shapes by default, read their size when they are first used.
for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(variable, "128")


class FloatLinear(nn.Module):
    """`gelu` is the approximation of a GELU that follows, as torch names it, if one does."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None) -> None:
        super().__init__()
        self.bias, self.gelu = bias, gelu
        self.weight_bytes = weight.nbytes + (0 if bias is None else bias.nbytes)
        self.laid_out = weight.is_cpu and onednn_is_quicker(weight.dtype)
        self.weight = _lay_out(weight) if self.laid_out else weight

    def forward(self, activations: Tensor) -> Tensor:
        if self.laid_out:
            return _onednn(activations, self.weight, self.bias, self.gelu)
        return _activated(functional.linear(activations, self.weight, self.bias), self.gelu)


class Int8Linear(nn.Module):
    """Each output's weights have a scale of their own, and so has each token, at run time."""

    def __init__(self, weight: Tensor, bias: Tensor | None, gelu: str | None) -> None:
        super().__init__()
        self.gelu, self.weight_bytes = gelu, weight.numel()
        self.weight = weight.new_empty(0)  # some models ask for its dtype
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias
        fits_cuda = weight.is_cuda and not any(size % CUDA_MULTIPLE for size in weight.shape)
        if not (weight.is_cpu or fits_cuda):
            raise UnsupportedModelError("int8 needs a CPU, or CUDA and widths that 8 divides")
        scales, quantized = _quantize(weight, largest_int8_weight(weight.device))
        self.multiply = _int8_matmul(quantized, scales.flatten())

    def forward(self, activations: Tensor) -> Tensor:
        token_scales, quantized = _quantize(
            activations.reshape(-1, activations.shape[-1]), INT8_MAX
        )
        sums = self.multiply(quantized)
        output = _activated(torch.addcmul(self.bias, sums, token_scales, out=sums), self.gelu)
        return output.view(*activations.shape[:-1], -1)


def _quantize(rows: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Each row's scale, and its quantized values."""
    largest = torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_())
    scales = largest.div_(limit).clamp_(min=torch.finfo(rows.dtype).tiny)
    return scales, (rows * scales.reciprocal()).round_().to(torch.int8).contiguous()


def _int8_matmul(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """From quantized tokens to their sums, times each output's scale. It may overwrite them."""

    def on_cuda(quantized: Tensor) -> Tensor:
        enough = functional.pad(quantized, (0, 0, 0, max(0, FEWEST_CUDA_ROWS - len(quantized))))
        return torch._int_mm(enough, weight.T)[: len(quantized)] * scales

    if not weight.is_cpu:
        return on_cuda
    packed = torch.ops.onednn.qlinear_prepack(weight, [USUAL_TOKENS, weight.shape[1]])
    zeros = torch.zeros(len(weight), dtype=torch.long)

    def on_cpu(quantized: Tensor) -> Tensor:
        # Shifted to unsigned bytes: with signed ones, oneDNN falls back on a plain loop.
        shifted = quantized.view(torch.uint8).bitwise_xor_(128)
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(
            shifted, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return sums

    return on_cpu


@cache
def largest_int8_weight(device: torch.device) -> int:
    """The largest quantized weight with which the device's int8 matmul is exact.

    Without VNNI, a CPU sums pairs of terms in 16 bits, which only 7-bit weights cannot overflow.
    """
    if device.type == "cpu" and not torch.backends.mkldnn.is_available():
        raise UnsupportedModelError("int8 on a CPU needs a build of torch with oneDNN")
    for limit in (INT8_MAX, INT8_MAX // 2):
        if not (fault := _int8_fault(device, limit)):
            return limit
    raise UnsupportedModelError(
        f"the int8 matrix multiplication of torch {torch.__version__} does not work here ({fault})"
    ) from fault


def _int8_fault(device: torch.device, limit: int) -> OperatorError | None:
    values = random_values(96, 128)
    values[[0, -1]] = 1  # a token and an output whose sums are as large as they can be
    _, quantized = _quantize(values[:32], INT8_MAX)
    scales, weight = _quantize(values[32:], limit)
    expected = quantized.float() @ weight.float().T * scales.T

    def multiply() -> Tensor:
        return _int8_matmul(weight.to(device), scales.flatten().to(device))(quantized.to(device))

    return operator_fault(multiply, expected, 1e-5)


def _activated(activations: Tensor, gelu: str | None) -> Tensor:
    return activations if gelu is None else torch.ops.aten.gelu_(activations, approximate=gelu)


def _lay_out(weight: Tensor) -> Tensor:
    laid: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), USUAL_TOKENS)
    return laid


def _onednn(activations: Tensor, weight: Tensor, bias: Tensor | None, gelu: str | None) -> Tensor:
    after = "gelu" if gelu else "none"
    output: Tensor = torch.ops.mkldnn._linear_pointwise(
        activations, weight, bias, after, [], gelu or ""
    )
    return output


def _onednn_fault(dtype: torch.dtype, gelu: str | None) -> OperatorError | None:
    values = (random_values(57, 32) / 2).to(dtype)
    activations, weight, bias = values[:24], values[24:56], values[56]
    expected = _activated(
        functional.linear(activations.float(), weight.float(), bias.float()), gelu
    )
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    return operator_fault(
        lambda: _onednn(activations, _lay_out(weight), bias, gelu), expected, tolerance
    )


@cache
def onednn_is_quicker(dtype: torch.dtype) -> bool:
    """True unless torch's usual library is clearly quicker. MKL is slow on AMD's processors."""
    if not torch.backends.mkldnn.is_available():
        return False
    if any(_onednn_fault(dtype, gelu) for gelu in (None, "none", "tanh")):
        return False  # this processor lacks the dtype, or torch has changed the operators
    activations = torch.ones(USUAL_TOKENS, BENCHMARK_WIDTH, dtype=dtype)
    weight = torch.ones(BENCHMARK_WIDTH, BENCHMARK_WIDTH, dtype=dtype)
    candidates = (
        partial(functional.linear, activations, weight),
        partial(_onednn, activations, _lay_out(weight), None, None),
    )
    rounds = [[timeit(each, number=1) for each in candidates] for _ in range(BENCHMARK_ROUNDS)]
    usual, onednn = map(min, *rounds)
    return bool(onednn < CLEAR_LEAD * usual)
