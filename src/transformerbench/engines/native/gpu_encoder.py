"""An encoder's forward pass over packed tokens on a GPU, in eight or nine launches a layer.

torch's libraries do the matrix multiplications and the attention. Our Triton kernels do the rest.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial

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
        self,
        tokens: PackedTokens[Tensor],
        longest: int,
        only: Tensor | None = None,
        after_layer: Callable[[int, Tensor], object] = lambda *_: None,
    ) -> Tensor:
        """The last hidden states of all tokens, or `only` of those at these places.

        `longest` is at least the longest row's length. Tokens after the last row get any values.
        `after_layer` gets the number of layers so far and their states, which later ones overwrite.
        """
        weights, attention = self.weights, cache(partial(self._attention, tokens, longest))
        states = fused.embed(weights, tokens.ids, tokens.positions, tokens.segments, self.dtype)
        # ModernBERT's residual is never normalised, and grows too large for half precision.
        residual = states.to(torch.float32, copy=True) if weights.modern else states
        activate = fused.add_gated_gelu if weights.modern else fused.add_gelu
        for done, layer in enumerate(self._layers):
            after_layer(done, residual)
            qkv = functional.linear(states, layer.qkv.weight, layer.qkv.bias)
            qkv = qkv.view(len(qkv), 3, weights.heads, -1)
            if layer.rotary is not None:
                fused.rotate(qkv, tokens.positions, layer.rotary)
            context = attention(layer.window if longest > layer.window + 1 else 0)(qkv).flatten(1)
            del qkv
            if only is not None and layer is self._layers[-1]:
                residual, context = residual.index_select(0, only), context.index_select(0, only)
            states, residual = self._add_norm(context, layer.out, residual, layer.after_attention)
            context = activate(functional.linear(states, layer.up.weight), layer.up.bias)
            states, residual = self._add_norm(
                context, layer.down, residual, layer.after_feedforward
            )
            del context
        return states

    def _add_norm(
        self, inputs: Tensor, linear: Affine, residual: Tensor, norm: Affine
    ) -> tuple[Tensor, Tensor]:
        """The next step's inputs, and its residual."""
        weights, product = self.weights, functional.linear(inputs, linear.weight)
        states = fused.add_norm(
            product, residual, linear.bias, norm, weights.epsilon, weights.modern
        )
        return states, residual if weights.modern else states

    def _attention(self, tokens: PackedTokens[Tensor], longest: int, window: int) -> Attend:
        if not (route := self.route):
            return self._padded_attention(tokens, longest, window)
        starts, reach = tokens.starts.int(), window + 1 if window else None
        return lambda qkv: attend_in_one_call(
            route, qkv[:, 0], qkv[:, 1], qkv[:, 2], starts, longest, window=reach
        )

    def _padded_attention(self, tokens: PackedTokens[Tensor], longest: int, window: int) -> Attend:
        """Padding repeats a row's own last token, since no mask would hide a neighbour's NaN."""
        starts, lengths = tokens.starts[:-1, None], tokens.starts.diff()[:, None]
        columns = torch.arange(longest, device=starts.device)
        spread = (starts + torch.minimum(columns, lengths - 1)).flatten()
        real = tokens.owner * longest + tokens.column
        visible = (columns < lengths)[:, None, None]
        if window:  # padding sees the row's start, or its weights would not be numbers
            is_near = (columns[:, None] - columns).abs() <= window
            visible = visible & (is_near | ~visible.mT)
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
