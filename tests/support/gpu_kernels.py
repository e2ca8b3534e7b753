"""What the Triton kernels must compute, in torch, and compiling them without a GPU.

As a program, it compiles every kernel as the encoder launches it, and prints what came of each.
"""

import json
import re
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.nn import functional

from transformerbench.kernels.encoder_weights import Affine, EncoderWeights

KERNELS = ("embed_kernel", "add_norm_kernel", "gelu_kernel", "gated_gelu_kernel", "rotate_kernel")
FUNCTIONS = ("embed", "add_norm", "add_gelu", "add_gated_gelu", "rotate")


def _norm(values, norm, epsilon):
    return functional.layer_norm(values, values.shape[1:], norm.weight, norm.bias, epsilon)


def embed(weights, ids, positions, segments, dtype):
    total = weights.words[ids] + weights.positions[positions] + weights.segments[segments]
    return _norm(total, weights.after_embedding, weights.epsilon).to(dtype)


def add_norm(product, residual, bias, norm, epsilon, keeps_sum=False):
    total = product.float() + bias + residual
    if keeps_sum:
        residual.copy_(total)
    return _norm(total, norm, epsilon).to(product.dtype)


def add_gelu(product, bias):
    return functional.gelu(product.float() + bias).to(product.dtype)


def add_gated_gelu(product, bias):
    inputs, gates = (product.float() + bias).chunk(2, 1)
    return (functional.gelu(inputs) * gates).to(product.dtype)


def rotate(qkv, positions, rotary):
    (cosine, sine), (x, y) = rotary[positions, :, None, None].unbind(1), qkv[:, :2].chunk(2, 3)
    qkv[:, :2] = torch.cat([x * cosine - y * sine, y * cosine + x * sine], 3)
    return qkv


def problems(width, dtype, device="cpu"):
    """The arguments of each function, by its name."""
    generator = torch.Generator().manual_seed(width)

    def values(*shape, kind=torch.float32):
        return (3 * torch.randn(*shape, width, generator=generator) + 1).to(device, kind)

    norm = Affine(values(), values())
    weights = EncoderWeights(1, 1, width, 1e-12, values(9), values(7), values(2), norm)
    ids = torch.tensor([[8, 0, 3], [0, 6, 1], [1, 0, 1]], device=device)
    return {
        "embed": (weights, *ids, dtype),
        "add_norm": (values(3, kind=dtype), values(3, kind=dtype), values(), norm, 0.5),
        "add_gelu": (values(3, kind=dtype), values()),
        "add_gated_gelu": (values(3, 2, kind=dtype).flatten(1), values(2).flatten()),
        "rotate": (values(3, 3, 3, 2, kind=dtype).flatten(3), ids[1], values(7, 2).sin()),
    }


class _Compiling:
    """Takes a kernel's place, and goes through all of a launch but loading and running it."""

    def __init__(self, kernel, found):
        self.kernel, self.found = kernel, found

    def __getitem__(self, grid):
        def compile_it(*given, **named):
            code = self.kernel.warmup(*given, grid=grid, **named).asm
            is_wide = any(f"st.global.{kind}" in code["ptx"] for kind in ("v4.b32", "v2.b64"))
            target = re.search(r"\.target sm_(\d+)", code["ptx"])[1]
            is_elf = code["cubin"].startswith(b"\x7fELF")
            self.found.append([target, self.kernel.__name__, str(given[0].dtype), is_elf, is_wide])

        return compile_it


def compile_all(capabilities):
    import triton
    from triton.backends.compiler import GPUTarget

    from transformerbench.kernels import encoder_triton

    found = []
    for name in KERNELS:
        setattr(encoder_triton, name, _Compiling(getattr(encoder_triton, name), found))
    for capability in capabilities:
        driver = SimpleNamespace(
            get_current_device=partial(int, capability),
            get_current_stream=int,
            get_current_target=partial(GPUTarget, "cuda", capability, 32),
        )
        triton.runtime.driver.set_active(driver)
        for dtype in (torch.float32, torch.float16, torch.bfloat16)[: 3 if capability >= 80 else 2]:
            for name, arguments in problems(768, dtype).items():
                getattr(encoder_triton, name)(*arguments)
    return found


if __name__ == "__main__":
    sys.path.append(str(Path(sys.prefix, "triton")))
    print(json.dumps(compile_all(map(int, sys.argv[1:]))))
