"""An encoder in C. The structs mirror those of c/encoder/encoder.h."""

import ctypes
import math
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import c_bool, c_float, c_long, c_void_p
from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transformerbench.kernels.encoder_weights import (
    Affine,
    EncoderWeights,
    Geometry,
    Heads,
    LayerWeights,
    gates_by_group,
    lay_out,
    padded,
    rounded_up,
)

ALIGNMENT = 64  # bytes
SHORTEST_WORKSPACE = 512  # tokens of a row


class Output(IntEnum):
    EVERY_TOKEN = 0
    FIRST_TOKEN = 1  # the last layer then skips the others
    MEAN = 2


def _fields(kind: type, *names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names]


class _LinearStruct(ctypes.Structure):
    _fields_ = _fields(c_long, "groups", "strips") + _fields(
        c_void_p, "words", "bias", "scales", "input_gain", "input_shift"
    )


class _Norm(ctypes.Structure):
    _fields_ = _fields(c_void_p, "gain", "bias")


class _LayerStruct(ctypes.Structure):
    _fields_ = (
        *_fields(_LinearStruct, "qkv", "out", "up", "down"),
        *_fields(_Norm, "after_attention", "after_feedforward"),
        ("window", c_long),
        ("rotary", c_void_p),
    )


class _Encoder(ctypes.Structure):
    _fields_ = (
        *_fields(c_long, "depth", "width", "heads", "head_size", "heads_together"),
        *_fields(c_long, "vocabulary", "positions", "segments", "norms_first", "gated"),
        ("epsilon", c_float),
        *_fields(c_void_p, "word_table", "position_table", "segment_table", "distance_bias"),
        ("after_embedding", _Norm),
        ("layers", ctypes.POINTER(_LayerStruct)),
    )


class _Batch(ctypes.Structure):
    _fields_ = (
        ("rows", c_long),
        *_fields(c_void_p, "starts", "ids", "positions", "segments", "pooled"),
        *_fields(c_long, "output", "middle_layers"),
        ("outputs", c_void_p),
    )


class _Workspace:
    def __init__(self, library: ctypes.CDLL, model: _Encoder, threads: int, longest: int) -> None:
        self.threads, self.longest = threads, longest
        self.handle = library.workspace_open(model, threads, longest)
        if not self.handle:
            raise MemoryError("there is not enough memory for the encoder's activations")
        weakref.finalize(self, library.workspace_close, self.handle).atexit = False


class NativeEncoder:
    """It reads the embedding tables in place, and keeps nothing else of the weights it is given."""

    def __init__(
        self, library: ctypes.CDLL, weights: EncoderWeights, layers: Iterable[LayerWeights]
    ) -> None:
        self._library, self._geometry = library, _declare(library)
        self._kept: list[Tensor] = []  # all that the structs point to
        self._idle: list[_Workspace] = []
        self.width = weights.words.shape[1]
        self._padded_width = rounded_up(self.width, self._geometry.group)
        heads = Heads(weights.heads, self.width, self._geometry, weights.modern)
        tables = (weights.words, weights.positions, weights.segments)
        distance_bias = None
        if weights.distance_bias is not None:
            distances = weights.distance_bias.shape[1] + self._geometry.queries
            in_base_two = weights.distance_bias * math.log2(math.e)
            distance_bias = self._keep(padded(in_base_two, heads.count, distances))
        self._model = _Encoder(
            *(weights.depth, self.width, heads.count, heads.size, heads.together),
            *map(len, tables),
            weights.modern,
            weights.modern,
            weights.epsilon,
            *map(self._keep, tables),
            distance_bias,
            self._norm(weights.after_embedding),
            (_LayerStruct * weights.depth)(*self._layers(weights, heads, layers)),
        )

    def __call__(
        self,
        starts: NDArray[np.int32],
        tokens: NDArray[np.int32],
        output: Output,
        threads: int,
        middle_layers: Sequence[int] = (),
    ) -> NDArray[np.float32]:
        """`starts` has each row's first token, and ends with their count.

        `tokens` is (4, count): their ids, positions and segments, and whether a mean includes them.
        The rows' means after each of `middle_layers`, in rising order, follow the `output`.
        """
        starts, tokens = (np.ascontiguousarray(each, np.int32) for each in (starts, tokens))
        rows, count = len(starts) - 1, int(starts[-1])
        if rows < 1 or starts[0] or tokens.shape != (4, count) or threads < 1:
            raise ValueError("the rows' starts do not match their tokens")
        own = count if output == Output.EVERY_TOKEN else rows
        outputs = np.empty((own + rows * len(middle_layers), self.width), "float32")
        wanted = sum(1 << layer for layer in middle_layers)
        first = tokens.ctypes.data
        columns = range(first, first + tokens.nbytes, 4 * count)
        batch = _Batch(rows, starts.ctypes.data, *columns, output, wanted, outputs.ctypes.data)
        longest = count if count <= SHORTEST_WORKSPACE else int(np.diff(starts).max())
        workspace = self._workspace(threads, longest)
        fitted = self._library.encoder_forward(self._model, workspace.handle, batch)
        self._idle.append(workspace)
        if not fitted:
            raise IndexError("a row is empty or too long, or has a token that the model lacks")
        return outputs

    def _workspace(self, threads: int, longest: int) -> _Workspace:
        """It is taken from the list while it is in use, so that two threads cannot share it."""
        with suppress(IndexError):
            idle = self._idle.pop()
            if idle.threads == threads and idle.longest >= longest:
                return idle
        longest = rounded_up(longest, SHORTEST_WORKSPACE)
        return _Workspace(self._library, self._model, threads, longest)

    def _layers(
        self, weights: EncoderWeights, heads: Heads, layers: Iterable[LayerWeights]
    ) -> list[_LayerStruct]:
        geometry, width, context = self._geometry, self._padded_width, heads.count * heads.size
        wide = rounded_up(weights.wide, geometry.group)
        shapes = [
            (3 * context, width),
            (width, context),
            (wide << weights.modern, width),
            (width, wide),
        ]
        sizes = [geometry.words(*shape) for shape in shapes]
        # One array in the order of use, which is read as a stream. NumPy asks for huge pages.
        memory = np.empty(weights.depth * sum(sizes) + ALIGNMENT // 4, np.int32)
        aligned = memory[-memory.ctypes.data % ALIGNMENT // 4 :][: weights.depth * sum(sizes)]
        places, structs = torch.from_numpy(aligned).view(weights.depth, -1), []
        for layer, place in zip(layers, places, strict=True):
            up = gates_by_group(layer.up, wide, geometry.group) if weights.modern else layer.up
            linears = (heads.qkv(layer.qkv), heads.out(layer.out), up, layer.down)
            laid = map(self._linear, linears, shapes, place.split(sizes))
            norms = map(self._norm, (layer.after_attention, layer.after_feedforward))
            rotary = layer.rotary
            table = (
                None
                if rotary is None
                else self._keep(padded(rotary, len(rotary), 2, heads.size // 2))
            )
            structs.append(_LayerStruct(*laid, *norms, layer.window, table))
        return structs

    def _linear(self, layer: Affine, shape: tuple[int, int], words: Tensor) -> _LinearStruct:
        geometry, (outputs, inputs) = self._geometry, shape
        vectors = lay_out(layer, outputs, inputs, geometry, words)
        pointers = map(self._keep, [words, *vectors])
        return _LinearStruct(inputs // geometry.group, outputs // geometry.strip, *pointers)

    def _norm(self, norm: Affine) -> _Norm:
        vectors = (padded(values, self._padded_width).clone() for values in norm[:2])
        return _Norm(*map(self._keep, vectors))

    def _keep(self, values: Tensor) -> int:
        assert values.is_cpu and values.dtype in (torch.float32, torch.int32)
        self._kept.append(values.detach().contiguous())
        return self._kept[-1].data_ptr()


def _declare(library: ctypes.CDLL) -> Geometry:
    model = ctypes.POINTER(_Encoder)
    library.workspace_open.argtypes = [model, c_long, c_long]
    library.workspace_open.restype = c_void_p
    library.workspace_close.argtypes = [c_void_p]
    library.workspace_close.restype = None
    library.encoder_forward.argtypes = [model, c_void_p, ctypes.POINTER(_Batch)]
    library.encoder_forward.restype = c_bool
    return Geometry(*(c_long * len(Geometry._fields)).in_dll(library, "encoder_geometry"))
