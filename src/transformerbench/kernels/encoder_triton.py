"""What lies between an encoder's matrix multiplications on a GPU, as Triton kernels.

Each reads its activations once and writes them once. It computes in fp32, whatever their dtype.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from transformerbench.kernels.encoder_weights import Affine, EncoderWeights

GELU_BLOCK = 1024
VALUES_PER_WARP = 256  # eight for each thread, which is one 16-byte load in half precision
MOST_WARPS = 8


@triton.jit
def _store_normalised(
    target: tl.tensor,  # the start of a token's output
    values: tl.tensor,  # (block,), with zeros beyond `width`
    gain: tl.tensor,
    shift: tl.tensor,
    epsilon: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    column = tl.arange(0, block)
    inside = column < width
    centred = tl.where(inside, values - tl.sum(values) / width, 0.0)
    scaled = centred / tl.sqrt(tl.sum(centred * centred) / width + epsilon)
    output = scaled * tl.load(gain + column, inside) + tl.load(shift + column, inside)
    tl.store(target + column, output.to(target.dtype.element_ty), inside)


@triton.jit
def embed_kernel(
    output: tl.tensor,  # (tokens, width)
    ids: tl.tensor,  # (tokens,) in int64, as are the next two
    position_ids: tl.tensor,
    segment_ids: tl.tensor,
    words: tl.tensor,  # (entries, width), as are the next two
    positions: tl.tensor,
    segments: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    epsilon: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    token, column = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    inside = column < width
    values = tl.load(words + tl.load(ids + token) * width + column, inside, 0.0)
    values += tl.load(segments + tl.load(segment_ids + token) * width + column, inside, 0.0)
    values += tl.load(positions + tl.load(position_ids + token) * width + column, inside, 0.0)
    _store_normalised(output + token * width, values, gain, shift, epsilon, width, block)


@triton.jit
def add_norm_kernel(
    product: tl.tensor,  # (tokens, width), as is the residual
    residual: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    epsilon: tl.constexpr,
    keeps_sum: tl.constexpr,  # in the residual
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    start, column = tl.program_id(0).to(tl.int64) * width, tl.arange(0, block)
    inside = column < width
    values = tl.load(product + start + column, inside, 0.0).to(tl.float32)
    values += tl.load(bias + column, inside, 0.0)
    values += tl.load(residual + start + column, inside, 0.0).to(tl.float32)
    if keeps_sum:
        tl.store(residual + start + column, values.to(residual.dtype.element_ty), inside)
    _store_normalised(product + start, values, gain, shift, epsilon, width, block)


@triton.jit
def _gelu(values: tl.tensor) -> tl.tensor:
    return 0.5 * values * (1 + tl.erf(values * 0.7071067811865476))  # over the root of 2


@triton.jit
def gelu_kernel(
    product: tl.tensor,  # (tokens, width)
    bias: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    column = tl.program_id(1) * block + tl.arange(0, block)
    place, inside = product + tl.program_id(0).to(tl.int64) * width + column, column < width
    values = tl.load(place, inside).to(tl.float32) + tl.load(bias + column, inside)
    tl.store(place, _gelu(values).to(product.dtype.element_ty), inside)


@triton.jit
def gated_gelu_kernel(
    output: tl.tensor,  # (tokens, width)
    product: tl.tensor,  # (tokens, 2, width): the inputs, and their gates
    bias: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    column = tl.program_id(1) * block + tl.arange(0, block)
    start, inside = tl.program_id(0).to(tl.int64) * width, column < width
    place = product + 2 * start + column
    values = tl.load(place, inside).to(tl.float32) + tl.load(bias + column, inside)
    gates = tl.load(place + width, inside).to(tl.float32) + tl.load(bias + width + column, inside)
    tl.store(output + start + column, (_gelu(values) * gates).to(output.dtype.element_ty), inside)


@triton.jit
def rotate_kernel(
    qkv: tl.tensor,  # (tokens, 3, heads, 2, half)
    position_ids: tl.tensor,
    rotary: tl.tensor,  # (positions, 2, half): the cosines and the sines
    heads: tl.constexpr,
    half: tl.constexpr,
    block: tl.constexpr,
) -> None:
    token, pair = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    inside = pair < 2 * heads * half  # of the queries and the keys
    place = qkv + token * 6 * heads * half + pair // half * 2 * half + pair % half
    angle = rotary + tl.load(position_ids + token) * 2 * half + pair % half
    x, y = tl.load(place, inside).to(tl.float32), tl.load(place + half, inside).to(tl.float32)
    cosine, sine = tl.load(angle, inside), tl.load(angle + half, inside)
    tl.store(place, (x * cosine - y * sine).to(qkv.dtype.element_ty), inside)
    tl.store(place + half, (y * cosine + x * sine).to(qkv.dtype.element_ty), inside)


def embed(
    weights: EncoderWeights, ids: Tensor, positions: Tensor, segments: Tensor, dtype: torch.dtype
) -> Tensor:
    """The layer norm of the sum of each token's three embeddings. No id is checked."""
    output = weights.words.new_empty(len(ids), weights.words.shape[1], dtype=dtype)
    tables, norm = (weights.words, weights.positions, weights.segments), weights.after_embedding
    given = (output, ids, positions, segments, *tables, norm.weight, norm.bias, weights.epsilon)
    embed_kernel[len(ids),](*given, **_whole_token(output))
    return output


def add_norm(
    product: Tensor,
    residual: Tensor,
    bias: Tensor,
    norm: Affine,
    eps: float,
    keeps_sum: bool = False,
) -> Tensor:
    """The layer norm of the sum of the first three, in the place of `product`.

    With `keeps_sum`, that sum replaces the residual.
    """
    given = (product, residual, bias, norm.weight, norm.bias, eps, keeps_sum)
    add_norm_kernel[len(product),](*given, **_whole_token(product))
    return product


def add_gelu(product: Tensor, bias: Tensor) -> Tensor:
    """The exact GELU of their sum, in the place of `product`."""
    tokens, width = product.shape
    grid, warps = (tokens, -(-width // GELU_BLOCK)), GELU_BLOCK // VALUES_PER_WARP
    gelu_kernel[grid](product, bias, width=width, block=GELU_BLOCK, num_warps=warps)
    return product


def add_gated_gelu(product: Tensor, bias: Tensor) -> Tensor:
    """Of their sum: the exact GELU of its first half, times its second."""
    tokens, width = len(product), product.shape[1] // 2
    grid, warps = (tokens, -(-width // GELU_BLOCK)), GELU_BLOCK // VALUES_PER_WARP
    output = product.new_empty(tokens, width)
    gated_gelu_kernel[grid](output, product, bias, width=width, block=GELU_BLOCK, num_warps=warps)
    return output


def rotate(qkv: Tensor, positions: Tensor, rotary: Tensor) -> Tensor:
    """Turns the queries and keys of (tokens, 3, heads, head size), in place."""
    options = _whole_token(qkv[:, 0].flatten(1))
    del options["width"]
    rotate_kernel[len(qkv),](qkv, positions, rotary, qkv.shape[2], rotary.shape[2], **options)
    return qkv


def _whole_token(activations: Tensor) -> dict[str, int]:
    """The launch options of a kernel that gives each token to one block of threads."""
    width = activations.shape[1]
    block = 2 ** (width - 1).bit_length()
    warps = min(MOST_WARPS, max(1, block // VALUES_PER_WARP))
    return {"width": width, "block": block, "num_warps": warps}
