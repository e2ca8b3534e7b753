"""Packed rows through the fused encoder on a GPU, replayed from one CUDA graph for each bucket."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row
from transformerbench.errors import UnsupportedModelError
from transformerbench.models import bert_style, graphs
from transformerbench.models.batching import PackedTokens, pack, to_device
from transformerbench.models.config import first_position
from transformerbench.models.engine import Engine, Options
from transformerbench.models.graphs import CaptureError, GraphPool, StaticInput, bucket
from transformerbench.models.loading import HALVES
from transformerbench.models.packed import first_token_logits, packed_groups
from transformerbench.models.pooled import classifies
from transformerbench.models.pooling import pool_packed
from transformerbench.models.varlen import FIRST_FLASH, Route, fits_one_call, route_on

if TYPE_CHECKING:
    from transformerbench.models.gpu_encoder import GpuEncoder

DTYPES = {"fp32": torch.float32, "tf32": torch.float32, **HALVES}
MOST_TOKENS = 16_384  # in a batch; in half precision, BERT-base then needs about 300 MiB
TILE = 64  # tokens, below which neither a multiplication nor attention gets any faster
TOKEN_BUCKETS_PER_DOUBLING = 4  # so padding adds a quarter at most


class Bucket(NamedTuple):
    """All that a graph fixes. A batch fills it up with spare tokens, and with rows of no tokens."""

    tokens: int
    rows: int
    longest: int

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Bucket":
        tokens = bucket(sum(lengths), TOKEN_BUCKETS_PER_DOUBLING, TILE)
        return cls(tokens, bucket(len(lengths), 1, 1), min(tokens, bucket(max(lengths), 1, TILE)))


class _Graph(NamedTuple):
    inputs: StaticInput
    replay: Callable[[], None]
    output: torch.Tensor


class _Graphs:
    """A forward pass from the graph of its bucket, which is captured when it is first needed."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._lock = device, threading.Lock()
        self._pool = GraphPool(device) if graphs.has_graphs(device) else None
        self.captured: dict[Bucket, _Graph] = {}

    def __call__(
        self,
        forward: Callable[[Bucket, torch.Tensor], torch.Tensor],
        size: Bucket,
        values: NDArray[np.int64],
    ) -> torch.Tensor:
        with self._lock:
            if self._pool and size not in self.captured:
                self._capture(self._pool, partial(forward, size), size, values)
            if not (graph := self.captured.get(size)):
                return forward(size, to_device(values, self._device))
            graph.inputs.fill(values)
            graph.replay()
            return graph.output.clone()

    def _capture(
        self,
        pool: GraphPool,
        forward: Callable[[torch.Tensor], torch.Tensor],
        size: Bucket,
        values: NDArray[np.int64],
    ) -> None:
        inputs = StaticInput(values, self._device)
        work = partial(forward, inputs.tensor)
        work()
        try:
            self.captured[size] = _Graph(inputs, *pool.capture(work))
        except CaptureError as error:
            if not self.captured:  # another engine can still be chosen
                raise
            self._pool = None
            message = f"From now on, batches of new sizes run more slowly, since {error}."
            warnings.warn(message, stacklevel=1)


class GpuNative(Engine):
    usual_batch_size = 1024  # so that short rows fill `MOST_TOKENS`
    runs_ahead = True

    def __init__(
        self, model: PreTrainedModel, batch_size: int | None, options: Options = Options()
    ) -> None:
        super().__init__(model, batch_size, options)
        bert_style.check_bert_style(model, options.attention)
        if options.dtype not in DTYPES:
            raise UnsupportedModelError(f"the native engine has no {options.dtype} on a GPU")
        self._dtype, self._classifies = DTYPES[options.dtype], classifies(model)
        self._first_position = first_position(model.config)
        self._check_device()
        self._graphs = _Graphs(self.device)

    def _check_device(self) -> None:
        if torch.version.hip:
            raise UnsupportedModelError("the native engine runs only on NVIDIA's GPUs")
        old = self.device.type == "cuda" and (
            torch.cuda.get_device_capability(self.device) < FIRST_FLASH
        )
        if old and self._dtype == torch.bfloat16:
            raise UnsupportedModelError("the native engine has no bf16 on GPUs before Ampere")
        if not find_spec("triton"):
            raise UnsupportedModelError("on a GPU, the native engine needs Triton")
        from transformerbench.models.gpu_encoder import kernel_fault

        if fault := kernel_fault(self.device, self._dtype):
            raise UnsupportedModelError(f"Triton does not work here ({fault})") from fault

    @property
    def runs(self) -> PreTrainedModel:
        """Only its head is used."""
        return self.model

    @cached_property
    def route(self) -> Route | None:
        """`None` where no kernel takes the packed rows. None of them adds MPNet's position bias."""
        config = self.model.config
        fits = fits_one_call(config.hidden_size // config.num_attention_heads)
        route = route_on(self.device, self._dtype)
        return route if fits and route != "runs" and config.model_type != "mpnet" else None

    @cached_property
    def encoder(self) -> "GpuEncoder":
        from transformerbench.models.gpu_encoder import GpuEncoder

        with torch.inference_mode(False):
            weights = bert_style.encoder_weights(self.model)
            layers = bert_style.each_layer(self.model, self.options.alone)
            return GpuEncoder(weights, layers, self._dtype, self.route)

    def prepare(self, rows: Sequence[Row]) -> None:
        """Captures the graphs that these rows need. The largest comes first, to size the memory."""
        lengths, _ = [len(row) for row in rows], self.encoder
        batches = {Bucket.of([lengths[i] for i in batch]): batch for batch in self.batches(lengths)}
        for size in sorted(batches.keys() - self._graphs.captured.keys(), reverse=True):
            self([rows[index] for index in batches[size]])

    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        # Where attention pads, a long row counts for each of the rows beside it.
        return packed_groups(lengths, self.batch_size, MOST_TOKENS, padded=not self.route)

    def computed(self, lengths: Sequence[int]) -> int:
        return Bucket.of(lengths).tokens

    def run(self, batches: list[list[Row]]) -> Iterator[torch.Tensor]:
        return map(self._batch, batches)

    def _batch(self, rows: list[Row]) -> torch.Tensor:
        size = Bucket.of(list(map(len, rows)))
        tokens, weights = pack(rows, self._first_position, *size[:2]), self.encoder.weights
        fits = (
            tokens.ids.max() < len(weights.words)
            and tokens.positions.max() < len(weights.positions)
            and tokens.segments.max() < len(weights.segments)
        )
        if not (fits and all(map(len, rows))):  # the kernel would read outside its tables
            raise IndexError("a row is empty or too long, or has a token that the model lacks")
        return self._graphs(self._forward, size, np.concatenate(tokens))[: len(rows)]

    def _forward(self, size: Bucket, values: torch.Tensor) -> torch.Tensor:
        """An output for each row of the bucket, spare ones included."""
        tokens, pooling = PackedTokens.split(values, size.tokens), self.options.pooling
        with (
            torch.inference_mode(),
            graphs.without_autocast(self.device),
            torch.cuda.device_of(values),  # Triton launches on the current one
        ):
            if self._classifies:
                first = tokens.starts[:-1].clamp(max=size.tokens - 1)
                states = self.encoder(tokens, size.longest, only=first)
                return first_token_logits(self.model, states.float(), tokens.ids[first])
            states = self.encoder(tokens, size.longest)
            return pool_packed(
                pooling, states, tokens.pooled, tokens.owner, tokens.column, size.rows
            )
