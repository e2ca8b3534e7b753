"""Packed rows through the fused encoder on a GPU, replayed from CUDA graphs."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from transformerbench.checkpoints.config import position_limit
from transformerbench.checkpoints.loading import HALVES
from transformerbench.checkpoints.pooling import pool_packed
from transformerbench.data.tokens import Row
from transformerbench.engines import graphs
from transformerbench.engines.base import Engine
from transformerbench.engines.graphs import GraphPool, StaticInput, bucket
from transformerbench.engines.layouts import PackedTokens, pack, to_device
from transformerbench.engines.native import bert_style
from transformerbench.engines.packed import first_token_logits, packed_groups
from transformerbench.engines.varlen import (
    FIRST_FLASH,
    MASK_ALIGNMENT,
    Route,
    fits_one_call,
    route_on,
)
from transformerbench.errors import UnsupportedModelError
from transformerbench.kernels.encoder_weights import rounded_up

if TYPE_CHECKING:
    from transformerbench.engines.native.gpu_encoder import GpuEncoder

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, **HALVES}
MOST_TOKENS = 16_384  # in a batch
# A larger batch keeps the GPU busy while the host launches it, and a graph would only add padding.
MOST_GRAPH_TOKENS = 4096
TILE = 64  # tokens, below which a multiplication gets no faster
# The longest row that a graph takes, and its tokens for each row. Spare rows cost attention time.
ROW_KINDS = {128: 8, 512: 16}


class Bucket(NamedTuple):
    """All that a graph fixes. A batch fills it up with spare tokens, and with rows of no tokens."""

    tokens: int
    rows: int
    longest: int


def graph_buckets(longest_row: int, one_call: bool) -> list[Bucket]:
    """From the smallest. Unless attention takes `one_call`, it would pad every spare row."""
    sizes = sorted({bucket(n, 2, TILE) for n in range(TILE, MOST_GRAPH_TOKENS + 1, TILE)})
    if not one_call:
        return [Bucket(n, 1, n) for n in sizes if n <= bucket(longest_row, 2, TILE)]
    found, covered = [], 0
    for longest, each in ROW_KINDS.items():
        if longest_row > covered:
            found += [Bucket(n, n // each, min(n, longest)) for n in sizes if n > covered]
        covered = longest
    return sorted(found, key=lambda size: (size.tokens, size.longest))


class _Graph(NamedTuple):
    inputs: StaticInput
    replay: Callable[[], None]
    output: Tensor


class GpuNative(Engine):
    usual_batch_size = 1024  # so that short rows fill `MOST_TOKENS`
    runs_ahead = True

    def set_up(self) -> None:
        tokenizer = self.options.tokenizer
        bert_style.check_bert_style(self.model, tokenizer.limit if tokenizer else None)
        self.runs = self.model  # only its head is used
        self._dtype, self._one_replay_at_a_time = DTYPES[self.options.dtype], threading.Lock()
        if torch.version.hip:
            raise UnsupportedModelError("the native engine runs only on NVIDIA's GPUs")
        old = self.device.type == "cuda" and (
            torch.cuda.get_device_capability(self.device) < FIRST_FLASH
        )
        if old and self._dtype == torch.bfloat16:
            raise UnsupportedModelError("the native engine has no bf16 on GPUs before Ampere")
        if not find_spec("triton"):
            raise UnsupportedModelError("on a GPU, the native engine needs Triton")
        from transformerbench.engines.native.gpu_encoder import kernel_fault

        if fault := kernel_fault(self.device, self._dtype):
            raise UnsupportedModelError(f"Triton does not work here ({fault})") from fault

    @cached_property
    def route(self) -> Route | None:
        """`None` where no kernel takes the packed rows.

        None of them adds MPNet's position bias, and only flash attention has ModernBERT's window.
        """
        config = self.model.config
        fits = fits_one_call(config.hidden_size // config.num_attention_heads)
        route = route_on(self.device, self._dtype)
        able = {"mpnet": (), "modernbert": ("flash",)}.get(
            config.model_type, ("flash", "efficient")
        )
        return route if fits and route in able else None

    @cached_property
    def encoder(self) -> "GpuEncoder":
        from transformerbench.engines.native.gpu_encoder import GpuEncoder

        with torch.inference_mode(False):
            weights = bert_style.encoder_weights(self.model)
            layers = bert_style.each_layer(self.model, self.options.alone)
            return GpuEncoder(weights, layers, self._dtype, self.route)

    @cached_property
    def buckets(self) -> list[Bucket]:
        longest = position_limit(self.model.config) or MOST_GRAPH_TOKENS
        return graph_buckets(longest, bool(self.route)) if graphs.has_graphs(self.device) else []

    @cached_property
    def captured(self) -> dict[Bucket, _Graph]:
        """All at once, so that no request waits for one. The largest sizes their shared memory."""
        if not self.buckets:
            return {}
        pool, found = GraphPool(self.device), {}
        with self.switches():
            for size in reversed(self.buckets):
                inputs = StaticInput(self._values([np.zeros(1, np.int32)], size), self.device)
                work = partial(self._forward, size, inputs.tensor)
                work()
                found[size] = _Graph(inputs, *pool.capture(work))
        return found

    def prepare(self, rows: Sequence[Row]) -> None:
        _ = self.encoder, self.captured

    def size_of(self, lengths: Sequence[int]) -> Bucket:
        """The smallest bucket that holds the batch or, failing that, about its own size."""
        tokens, rows, longest = sum(lengths), len(lengths), max(lengths)
        for size in self.buckets:
            if tokens <= size.tokens and rows <= size.rows and longest <= size.longest:
                return size
        return Bucket(rounded_up(tokens, TILE), rows, rounded_up(longest, MASK_ALIGNMENT))

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        # Where attention pads, a long row counts for each of the rows beside it.
        return packed_groups(lengths, self.batch_size, MOST_TOKENS, padded=not self.route)

    def computed(self, lengths: Sequence[int]) -> int:
        return self.size_of(lengths).tokens

    def run_batch(self, rows: list[Row]) -> Tensor:
        size = self.size_of(list(map(len, rows)))
        values = self._values(rows, size)
        if not (graph := self.captured.get(size)):
            return self._forward(size, to_device(values, self.device))[: len(rows)]
        with self._one_replay_at_a_time:
            graph.inputs.fill(values)
            graph.replay()
            return graph.output[: len(rows)].clone()

    def _values(self, rows: list[Row], size: Bucket) -> NDArray[np.int64]:
        tokens, weights = pack(rows, self.first_position, *size[:2]), self.encoder.weights
        fits = (
            tokens.ids.max() < len(weights.words)
            and tokens.positions.max() < len(weights.positions)
            and tokens.segments.max() < len(weights.segments)
        )
        if not (fits and all(map(len, rows))):  # the kernel would read outside its tables
            raise IndexError("a row is empty or too long, or has a token that the model lacks")
        return np.concatenate(tokens)

    def _forward(self, size: Bucket, values: Tensor) -> Tensor:
        """An output for each row of the bucket, spare ones included."""
        tokens, pooling = PackedTokens.split(values, size.tokens), self.options.pooling
        with (
            torch.inference_mode(),
            graphs.without_autocast(self.device),
            torch.cuda.device_of(values),  # Triton launches on the current one
        ):
            first = tokens.starts[:-1].clamp(max=size.tokens - 1)
            if self.classifies and bert_style.reads_first_token(self.model):
                states = self.encoder(tokens, size.longest, only=first)
                return first_token_logits(self.model, states.float(), tokens.ids[first])
            means, rows = [], (tokens.pooled, tokens.owner, tokens.column, size.rows)

            def after_layer(done: int, states: Tensor) -> None:
                if done in self.options.middle_layers:
                    means.append(pool_packed(("mean",), states, *rows))

            states = self.encoder(tokens, size.longest, after_layer=after_layer)
            if not self.classifies:
                last = pool_packed(pooling, states, *rows)
                return torch.cat([last, *means], 1) if means else last
            is_real = torch.arange(size.tokens, device=values.device) < tokens.starts[-1]
            mean = pool_packed(("mean",), states, is_real, *rows[1:])
            return first_token_logits(self.model, mean, tokens.ids[first])
