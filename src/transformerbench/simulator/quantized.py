"""A stand-in for bitsandbytes' 4-bit layers, with their tensors and operators but no values."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

# Two weights share a byte. With double quantization, 64 share a scale of one byte, and 256 of
# those scales share one of four bytes.
BYTES_PER_WEIGHT = 1 / 2 + 1 / 64 + 4 / (64 * 256)


def hold_in_nf4(layers: Iterable[Any], dtype: torch.dtype) -> None:
    """In place. The layers multiply in `dtype`."""
    for layer in layers:
        shape = layer.weight.shape[::-1] if isinstance(layer, Conv1D) else layer.weight.shape
        packed = layer.weight.new_empty(round(shape.numel() * BYTES_PER_WEIGHT), dtype=torch.uint8)
        layer.weight = torch.nn.Parameter(packed, requires_grad=False)
        layer.forward = partial(_forward, layer, shape, dtype)


def _forward(layer: Any, shape: torch.Size, dtype: torch.dtype, inputs: Tensor) -> Any:
    if inputs.numel() == shape[1] and not torch.is_grad_enabled():
        layer.weight.amax()  # one token has a kernel of its own, which reads only the packed bytes
        return inputs.new_empty(*inputs.shape[:-1], shape[0])
    outputs = _Matmul.apply(inputs.to(dtype), layer.weight, shape, layer.bias)  # type: ignore[no-untyped-call]
    return outputs.to(inputs.dtype)


class _Matmul(torch.autograd.Function):
    """Each pass dequantizes the weight, and keeps neither it nor the input."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        packed: Tensor,
        shape: torch.Size,
        bias: Tensor | None,
    ) -> Tensor:
        context.packed, context.shape = packed, shape
        bias = None if bias is None else bias.to(inputs.dtype)
        weight = packed.new_zeros(shape, dtype=inputs.dtype)
        return torch.nn.functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight = context.packed.new_zeros(context.shape, dtype=gradient.dtype)
        return gradient @ weight, None, None, None
