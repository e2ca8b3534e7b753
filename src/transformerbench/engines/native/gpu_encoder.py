"""A BERT-style encoder's forward pass over packed tokens on a GPU, in eight launches a layer.

torch's libraries do the matrix multiplications and the attention. Our Triton kernels do the rest.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from transformerbench.engines.layouts import PackedTokens
from transformerbench.engines.private_ops import OperatorError, operator_fault, random_values
from transformerbench.engines.varlen import Route, attend_in_one_call
from transformerbench.kernels import encoder_triton as fused
from transformerbench.kernels.encoder_weights import Affine, EncoderWeights, LayerWeights

Attend = Callable[[Tensor], Tensor]  # from (tokens, 3, heads, head size) to (tokens, heads, size)


class GpuEncoder:
    """Without a `route`, rows are padded for attention alone, and none may be empty."""

    def __init__(
        self,
        weights: EncoderWeights,
        layers: Iterable[LayerWeights],
        dtype: torch.dtype,
        route: Route | None,
    ) -> None:
        self.weights, self.dtype, self.route = weights, dtype, route
        self._layers = list(map(self._converted, layers))

    def _converted(self, layer: LayerWeights) -> LayerWeights:
        """The matrices are in the encoder's dtype. What our kernels read stays in fp32."""
        qkv, out, up, down = (
            Affine(part.weight.to(self.dtype).contiguous(), part.bias)
            for part in (layer.qkv, layer.out, layer.up, layer.down)
        )
        qkv = Affine(qkv.weight, qkv.bias.to(self.dtype))
        return layer._replace(qkv=qkv, out=out, up=up, down=down)

    def __call__(
        self, tokens: PackedTokens[Tensor], longest: int, only: Tensor | None = None
    ) -> Tensor:
        """The last hidden states of all tokens, or `only` of those at these places.

        `longest` is at least the longest row's length. Tokens after the last row get any values.
        """
        weights, attend = self.weights, self._attention(tokens, longest)
        states = fused.embed(weights, tokens.ids, tokens.positions, tokens.segments, self.dtype)
        for layer in self._layers:
            qkv = functional.linear(states, layer.qkv.weight, layer.qkv.bias)
            context = attend(qkv.view(len(qkv), 3, weights.heads, -1)).flatten(1)
            del qkv
            if only is not None and layer is self._layers[-1]:
                states, context = states.index_select(0, only), context.index_select(0, only)
            states = self._add_norm(context, layer.out, states, layer.after_attention)
            context = fused.add_gelu(functional.linear(states, layer.up.weight), layer.up.bias)
            states = self._add_norm(context, layer.down, states, layer.after_feedforward)
            del context
        return states

    def _add_norm(self, inputs: Tensor, linear: Affine, residual: Tensor, norm: Affine) -> Tensor:
        product = functional.linear(inputs, linear.weight)
        return fused.add_norm(product, residual, linear.bias, norm, self.weights.epsilon)

    def _attention(self, tokens: PackedTokens[Tensor], longest: int) -> Attend:
        if not (route := self.route):
            return self._padded_attention(tokens, longest)
        starts = tokens.starts.int()
        return lambda qkv: attend_in_one_call(
            route, qkv[:, 0], qkv[:, 1], qkv[:, 2], starts, longest
        )

    def _padded_attention(self, tokens: PackedTokens[Tensor], longest: int) -> Attend:
        """Padding repeats a row's own last token, since no mask would hide a neighbour's NaN."""
        starts, lengths = tokens.starts[:-1, None], tokens.starts.diff()[:, None]
        columns = torch.arange(longest, device=starts.device)
        spread = (starts + torch.minimum(columns, lengths - 1)).flatten()
        real = tokens.owner * longest + tokens.column
        visible = (columns < lengths)[:, None, None]
        bias = columns.new_zeros((), dtype=self.dtype)
        if (by_distance := self.weights.distance_bias) is not None:
            distances = columns[:, None] - columns + by_distance.shape[1] // 2
            bias = by_distance[:, distances.clamp(0, by_distance.shape[1] - 1)].to(self.dtype)
        mask = torch.where(visible, bias, -torch.inf).contiguous()

        def attend(qkv: Tensor) -> Tensor:
            padded = qkv.index_select(0, spread).unflatten(0, (-1, longest))
            query, key, value = padded.permute(2, 0, 3, 1, 4)
            output = functional.scaled_dot_product_attention(query, key, value, mask)
            return output.transpose(1, 2).flatten(0, 1).index_select(0, real)

        return attend


def kernel_fault(device: torch.device, dtype: torch.dtype) -> OperatorError | None:
    """Why Triton cannot compile and run a kernel here, if it cannot. It needs a C compiler."""
    values = random_values(4, 40).to(dtype).float()
    product, bias = values[:3].to(device, dtype, copy=True), values[3].to(device)
    expected = functional.gelu(values[:3] + values[3])
    with torch.cuda.device_of(product):
        return operator_fault(lambda: fused.add_gelu(product, bias), expected, 2e-2)
