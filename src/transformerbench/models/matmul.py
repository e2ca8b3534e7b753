"""Linear layers for inference: weights laid out once for the quickest library, or held in int8."""

import time
from functools import cache, partial

import torch
from torch.nn import functional

from transformerbench.errors import UnsupportedModelError
from transformerbench.models.private_ops import operator_fault, random_values

USUAL_TOKENS = 256  # oneDNN chooses a weight's layout for a number of rows
RACE_WIDTH, RACE_ROUNDS = 768, 7
CLEAR_LEAD = 1.1
INT8_PEAK = 127
FEWEST_CUDA_ROWS, CUDA_MULTIPLE = 17, 8  # of cuBLAS's int8 product


class FloatLinear(torch.nn.Module):
    """`gelu` is the approximation of a GELU that follows, as torch names it, if one does."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, gelu: str | None) -> None:
        super().__init__()
        self.bias, self.gelu, self.weight_bytes = bias, gelu, weight.nbytes
        self.laid_out = weight.is_cpu and onednn_is_quicker(weight.dtype)
        self.weight = _lay_out(weight) if self.laid_out else weight

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        if self.laid_out:
            return _onednn(states, self.weight, self.bias, self.gelu)
        return _activated(functional.linear(states, self.weight, self.bias), self.gelu)


class Int8Linear(torch.nn.Module):
    """Each output's weights have a scale of their own, and so has each token, at run time."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, gelu: str | None) -> None:
        super().__init__()
        self.gelu, self.weight_bytes = gelu, weight.numel()
        self.weight = weight.new_empty(0)  # some models ask for its dtype
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias
        fits_cuda = weight.is_cuda and not any(size % CUDA_MULTIPLE for size in weight.shape)
        if not (weight.is_cpu or fits_cuda):
            raise UnsupportedModelError("int8 needs a CPU, or CUDA and widths that 8 divides")
        scales, levels = _levels(weight, weight_peak(weight.device))
        self.scales, self.levels = scales.flatten(), _pack_int8(levels)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        steps, levels = _levels(states.reshape(-1, states.shape[-1]), INT8_PEAK)
        sums = self.multiply(levels)
        output = _activated(torch.addcmul(self.bias, sums, steps, out=sums), self.gelu)
        return output.view(*states.shape[:-1], -1)

    def multiply(self, levels: torch.Tensor) -> torch.Tensor:
        return _multiply_int8(levels, self.levels, self.scales, self.zeros)


def _levels(rows: torch.Tensor, peak: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's step, and its values in steps."""
    largest = torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_())
    steps = largest.div_(peak).clamp_(min=torch.finfo(rows.dtype).tiny)
    return steps, (rows * steps.reciprocal()).round_().to(torch.int8).contiguous()


def _pack_int8(weight: torch.Tensor) -> torch.Tensor:
    if not weight.is_cpu:
        return weight
    packed: torch.Tensor = torch.ops.onednn.qlinear_prepack(weight, [USUAL_TOKENS, weight.shape[1]])
    return packed


def _multiply_int8(
    levels: torch.Tensor, weight: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor
) -> torch.Tensor:
    if not levels.is_cpu:
        enough = functional.pad(levels, (0, 0, 0, max(0, FEWEST_CUDA_ROWS - len(levels))))
        return torch._int_mm(enough, weight.T)[: len(levels)] * scales
    # Shifted to unsigned bytes: with signed ones, oneDNN falls back on a plain loop.
    shifted = levels.view(torch.uint8).bitwise_xor_(128)
    sums: torch.Tensor = torch.ops.onednn.qlinear_pointwise(
        shifted, 1.0, 128, weight, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
    return sums


@cache
def weight_peak(device: torch.device) -> int:
    """The largest quantized weight with which the device's int8 product is exact.

    Without VNNI, a CPU sums two products in 16 bits, which only 7-bit weights cannot fill.
    """
    if device.type == "cpu" and not torch.backends.mkldnn.is_available():
        raise UnsupportedModelError("int8 on a CPU needs a build of torch with oneDNN")
    for peak in (INT8_PEAK, INT8_PEAK // 2):
        if not (fault := _int8_fault(device, peak)):
            return peak
    raise UnsupportedModelError(
        f"the int8 matrix multiplication of torch {torch.__version__} does not work here ({fault})"
    )


def _int8_fault(device: torch.device, peak: int) -> str | None:
    values = random_values(96, 128)
    values[[0, -1]] = 1  # a token and an output whose sums are as large as they can be
    levels, (scales, weight) = _levels(values[:32], INT8_PEAK)[1], _levels(values[32:], peak)
    scales, zeros = scales.flatten(), torch.zeros(len(weight), dtype=torch.long)
    expected = levels.float() @ weight.float().T * scales

    def multiply() -> torch.Tensor:
        packed = _pack_int8(weight.to(device))
        return _multiply_int8(levels.to(device), packed, scales.to(device), zeros)

    return operator_fault(multiply, expected, 1e-5)


def _activated(states: torch.Tensor, gelu: str | None) -> torch.Tensor:
    return states if gelu is None else torch.ops.aten.gelu_(states, approximate=gelu)


def _lay_out(weight: torch.Tensor) -> torch.Tensor:
    laid: torch.Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), USUAL_TOKENS)
    return laid


def _onednn(
    states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, gelu: str | None
) -> torch.Tensor:
    after = "gelu" if gelu else "none"
    output: torch.Tensor = torch.ops.mkldnn._linear_pointwise(
        states, weight, bias, after, [], gelu or ""
    )
    return output


def _onednn_fault(dtype: torch.dtype, gelu: str | None) -> str | None:
    values = (random_values(57, 32) / 2).to(dtype)
    states, weight, bias = values[:24], values[24:56], values[56]
    expected = _activated(functional.linear(states.float(), weight.float(), bias.float()), gelu)
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    return operator_fault(
        lambda: _onednn(states, _lay_out(weight), bias, gelu), expected, tolerance
    )


@cache
def onednn_is_quicker(dtype: torch.dtype) -> bool:
    """Unless torch's usual library clearly wins a short race. MKL is slow on AMD's processors."""
    if not torch.backends.mkldnn.is_available():
        return False
    if any(_onednn_fault(dtype, gelu) for gelu in (None, "none", "tanh")):
        return False  # this processor lacks the dtype, or torch has changed the operators
    states, weight = (torch.ones(n, RACE_WIDTH, dtype=dtype) for n in (USUAL_TOKENS, RACE_WIDTH))
    rivals = (
        partial(functional.linear, states, weight),
        partial(_onednn, states, _lay_out(weight), None, None),
    )
    best = [float("inf")] * 2
    for _ in range(RACE_ROUNDS):
        for index, rival in enumerate(rivals):
            start = time.perf_counter()
            rival()
            best[index] = min(best[index], time.perf_counter() - start)
    return best[1] < CLEAR_LEAD * best[0]
