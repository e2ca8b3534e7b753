"""SAXPY and a fully connected network, in every implementation. Each reads the same tensors."""

import ctypes
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from transformerbench.kernels.building import longs, pointers
from transformerbench.kernels.nvrtc import THREADS

INPUTS, OUTPUTS = 4, 1
FACTOR = 2.5  # SAXPY's a
TILE, GROUP = 64, 32  # as in feedforward.cu
FEWEST_TILES = 16  # under which a layer is thin

Work = Callable[[], Tensor]  # gives the output, which the next call may overwrite
Launcher = Callable[..., Callable[[], None]]  # from a kernel's name, its blocks and its arguments


@dataclass(frozen=True)
class Problem:
    """Without layers, it is SAXPY of two inputs."""

    inputs: list[Tensor]
    layers: list[tuple[Tensor, Tensor]]  # weights (outputs, inputs), and bias

    def to(self, device: str, dtype: torch.dtype = torch.float32) -> "Problem":
        layers = [(w.to(device, dtype), b.to(device, dtype)) for w, b in self.layers]
        return Problem([tensor.to(device, dtype) for tensor in self.inputs], layers)

    def activations(self) -> list[Tensor]:
        """The input, and room for each layer's output."""
        first = self.inputs[0]
        return [first, *(first.new_empty(len(first), len(bias)) for _, bias in self.layers)]


def saxpy(size: int, seed: int) -> Problem:
    draw = torch.Generator().manual_seed(seed)
    return Problem([torch.randn(size, generator=draw) for _ in "xy"], [])


def network(width: int, depth: int, rows: int, seed: int) -> Problem:
    """`depth` hidden layers with ReLU. He's scale keeps the values from dying out or growing."""
    draw = torch.Generator().manual_seed(seed)
    layers = [
        (torch.randn(m, n, generator=draw) * math.sqrt(2 / n), torch.rand(m, generator=draw) / 4)
        for n, m in pairwise([INPUTS, *[width] * depth, OUTPUTS])
    ]
    # Of one sign, or a single row's output might cancel to nothing, and rounding look like a fault.
    layers[-1][0].abs_()
    return Problem([torch.randn(rows, INPUTS, generator=draw)], layers)


def eager(problem: Problem) -> Work:
    if not problem.layers:
        x, y = problem.inputs
        return partial(torch.add, y, x, alpha=FACTOR, out=torch.empty_like(x))
    *hidden, last = problem.layers

    def work() -> Tensor:
        activations = problem.inputs[0]
        for weights, bias in hidden:
            activations = nn.functional.linear(activations, weights, bias).relu_()
        return nn.functional.linear(activations, *last)

    return work


def graphed(problem: Problem) -> Work:
    """The same kernels as `eager`, in one launch."""
    plain, graph, stream = eager(problem), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        plain()  # cuBLAS cannot set itself up while it is recorded
    with torch.cuda.graph(graph, stream=stream):
        output = plain()
    return _giving(output, [graph.replay], plain)


def _giving(output: Tensor, calls: list[Callable[[], object]], *kept: object) -> Work:
    def work(_: object = kept) -> Tensor:
        for call in calls:
            call()
        return output

    return work


def in_c(problem: Problem, library: ctypes.CDLL, tiled: bool, threads: int) -> Work:
    if not problem.layers:
        x, y, out = *problem.inputs, torch.empty_like(problem.inputs[0])
        kernel = library.saxpy_tiled if tiled else library.saxpy_plain
        given = (out.data_ptr(), FACTOR, x.data_ptr(), y.data_ptr(), len(x), threads)
        return _giving(out, [partial(kernel, *given)], problem)
    activations = problem.activations()
    tensors = pointers([tensor.numpy() for layer in problem.layers for tensor in layer])
    sizes = longs([each.shape[1] for each in activations])
    version = b"tiled" if tiled else b"scalar"
    if not (handle := library.network_open(version, len(problem.layers), sizes, tensors, threads)):
        raise MemoryError("there is not enough memory for the weights")
    places = pointers([each.numpy() for each in activations])
    run = partial(library.network_run, handle, places, len(activations[0]))
    weakref.finalize(run, library.network_close, handle)
    return _giving(activations[-1], [run], problem, activations)


def in_cuda(problem: Problem, launcher: Launcher, tiled: bool) -> Work:
    def each(name: str, threads: int, *arguments: object) -> Callable[[], None]:
        return launcher(name, math.ceil(threads / THREADS), *arguments)

    if not problem.layers:
        x, y, out = *problem.inputs, torch.empty_like(problem.inputs[0])
        name, threads = ("saxpy_tiled", math.ceil(len(x) / 4)) if tiled else ("saxpy_plain", len(x))
        return _giving(out, [each(name, threads, out, FACTOR, x, y, len(x))])
    activations, calls = problem.activations(), list[Callable[[], object]]()
    for (weights, bias), (given, out) in zip(problem.layers, pairwise(activations), strict=True):
        (rows, inputs), outputs, count = given.shape, len(bias), out.numel()
        hidden = int(out is not activations[-1])
        tiles = math.ceil(rows / TILE) * math.ceil(outputs / TILE)
        fused = (out, given, weights, bias, rows, inputs, outputs, hidden)
        if not tiled:
            calls.append(each("multiply_plain", count, out, given, weights, rows, inputs, outputs))
            calls.append(each("add_bias", count, out, bias, count, outputs))
            if hidden:
                calls.append(each("relu", count, out, count))
        elif inputs >= GROUP and (tiles < FEWEST_TILES or min(rows, outputs) < TILE // 4):
            calls.append(each("layer_thin", count * GROUP, *fused))
        else:
            calls.append(launcher("layer_tiled", tiles, *fused))
    return _giving(activations[-1], calls)
