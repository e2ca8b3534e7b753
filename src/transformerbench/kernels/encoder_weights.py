"""An encoder's weights, and how a linear layer is padded, quantized and laid out for the C code."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

INT8_MAX = 127
SMOOTHING = 0.5  # the share of each input's range that moves into the weights, as in SmoothQuant
SMALLEST_RANGE = 0.02  # of the usual one, for an input that calibration happened to leave idle
SMALLEST_SCALE = 1e-12


class Geometry(NamedTuple):
    """What a build of the C code expects. encoder.h explains the names."""

    bits: int
    group: int
    strip: int
    panel: int
    lanes: int
    queries: int
    input_offset: int

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    def words(self, outputs: int, inputs: int) -> int:
        """How many a layer of these padded sizes takes."""
        return outputs * (inputs // self.per_word + (self.bits == 8) * inputs // self.group)


class InputRange(NamedTuple):
    """Of each input of a linear layer, over the calibration texts."""

    mean: Tensor
    spread: Tensor  # the largest distance from the mean


class Affine(NamedTuple):
    """A linear layer, as (outputs, inputs), or a layer norm."""

    weight: Tensor
    bias: Tensor
    input_range: InputRange | None = None  # only int8 needs it


class LayerWeights(NamedTuple):
    qkv: Affine  # the outputs are the queries, then the keys, then the values
    out: Affine
    after_attention: Affine
    up: Affine  # if it is gated, the second half of its outputs are the gates
    down: Affine
    after_feedforward: Affine
    window: int = 0  # the furthest key that a query sees, or 0 for all
    rotary: Tensor | None = None  # (positions, 2, half a head): the angles' cosines and sines


class EncoderWeights(NamedTuple):
    """All but the layers, which are converted one at a time."""

    depth: int
    heads: int
    wide: int  # the width of the feed-forward layer
    epsilon: float
    words: Tensor  # (entries, width), as are the next two
    positions: Tensor
    segments: Tensor
    after_embedding: Affine
    distance_bias: Tensor | None = None  # (heads, 2 * positions), by query less key plus positions
    # As ModernBERT: a layer's norms leave the residual alone, `up` is gated, and heads are rotated.
    modern: bool = False


def rounded_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def padded(values: Tensor, *sizes: int) -> Tensor:
    """With zeros after the end of each dimension."""
    if values.shape == sizes:
        return values.contiguous()
    missing = [size - has for size, has in zip(sizes, values.shape, strict=True)]
    return functional.pad(values, [each for count in reversed(missing) for each in (0, count)])


class Heads:
    """Heads are widened to whole vectors, and idle ones are added to fill a group."""

    def __init__(self, count: int, width: int, geometry: Geometry, rotated: bool) -> None:
        self.real_count, self.real_size, self.parts = count, width // count, 1 + rotated
        self.size = rounded_up(self.real_size, max(self.parts * geometry.lanes, 8))
        self.count = rounded_up(count, geometry.group // math.gcd(geometry.group, self.size))
        self.together = geometry.strip // math.gcd(geometry.strip, self.size)

    def spread_out(self, values: Tensor) -> Tensor:
        """From (width, ...) to (heads, head size, ...), padded. Rotation pairs a head's halves."""
        split = values.unflatten(0, (self.real_count, self.parts, -1))
        sizes = self.count, self.parts, self.size // self.parts
        return padded(split, *sizes, *values.shape[1:]).flatten(1, 2)

    def qkv(self, layer: Affine) -> Affine:
        scale = math.log2(math.e) / math.sqrt(self.real_size)

        def by_head(joined: Tensor) -> Tensor:
            query, key, value = joined.chunk(3)
            parts = [self.spread_out(part) for part in (query * scale, key, value)]
            return torch.stack(parts, 1).flatten(0, 2)

        return Affine(by_head(layer.weight), by_head(layer.bias), layer.input_range)

    def out(self, layer: Affine) -> Affine:
        ranges = [self.spread_out(values).flatten() for values in layer.input_range or ()]
        weight = self.spread_out(layer.weight.T).flatten(0, 1).T
        return Affine(weight, layer.bias, InputRange(*ranges) if ranges else None)


def gates_by_group(layer: Affine, wide: int, group: int) -> Affine:
    """Each group of outputs, padded to `wide` in all, followed by its gates."""

    def interleaved(values: Tensor) -> Tensor:
        halves = padded(values.unflatten(0, (2, -1)), 2, wide, *values.shape[1:])
        return torch.unflatten(halves, 1, (-1, group)).transpose(0, 1).flatten(0, 2)

    return Affine(interleaved(layer.weight), interleaved(layer.bias), layer.input_range)


def lay_out(layer: Affine, outputs: int, inputs: int, to: Geometry, words: Tensor) -> list[Tensor]:
    """Fills `words`. Returns the vectors of encoder.h's `Linear` that the dtype has, in order."""
    weight, bias = padded(layer.weight, outputs, inputs), padded(layer.bias, outputs)
    strips, groups, panels = outputs // to.strip, inputs // to.group, to.strip // to.panel
    blocks, vectors = words.view(strips, groups, panels, -1, to.panel), [bias.clone()]
    if to.bits == 8:
        assert layer.input_range
        input_range = InputRange(*(padded(values, inputs) for values in layer.input_range))
        weight, vectors = _quantize(weight, bias, input_range)
        sums = weight.view(strips, panels, to.panel, groups, to.group).sum(-1).permute(0, 3, 1, 2)
        blocks[..., 0, :] = -to.input_offset * sums
        blocks = blocks[..., 1:, :]
    dtype = {32: torch.float32, 16: torch.bfloat16, 8: torch.int8}[to.bits]
    numbers = weight.to(dtype).view(outputs, -1, to.per_word, to.lanes).transpose(2, 3)
    packed = numbers.reshape(outputs, inputs).contiguous().view(torch.int32)
    blocks.copy_(packed.view(strips, panels, to.panel, groups, -1).permute(0, 3, 1, 4, 2))
    return vectors


def _quantize(weight: Tensor, bias: Tensor, inputs: InputRange) -> tuple[Tensor, list[Tensor]]:
    """The layer takes (input - mean) / divisor, and its weights and bias make up for that.

    A few inputs are far larger than the rest, and would take up the whole range of a byte.
    """
    spread, largest = (_not_idle(values) for values in (inputs.spread, weight.abs().amax(0)))
    divisors = spread**SMOOTHING / largest ** (1 - SMOOTHING)
    bias = bias + (weight * inputs.mean).sum(1)
    smooth = weight * divisors
    scales = (smooth.abs().amax(1) / INT8_MAX).clamp(min=SMALLEST_SCALE)
    quantized = smooth.div_(scales[:, None]).round_()
    return quantized, [bias / scales, scales, 1 / divisors, -inputs.mean / divisors]


def _not_idle(ranges: Tensor) -> Tensor:
    usual = ranges[ranges > 0].median().nan_to_num(1)
    return ranges.clamp(min=SMALLEST_RANGE * usual)
