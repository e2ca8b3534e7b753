"""What every inference engine does: token rows in, one output for each row out.

For a model without a head, that is the row's last hidden states, pooled as its recipe says: by
default, their mean. For a classifier, it is the logits.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from transformerbench.checkpoints.config import first_position
from transformerbench.checkpoints.lengths import longest_batched, restoring
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.tokens import Row, token_ids
from transformerbench.engines.cuda_settings import cuda_settings
from transformerbench.engines.forward import Pooled, classifies, padded_inputs
from transformerbench.engines.layouts import to_device
from transformerbench.engines.variants import Variant, convert, shared_variant

MOST_PINNED_BYTES = 2**27  # of one call's outputs; torch never gives such memory back


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    if count is None or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@dataclass(frozen=True)
class Options:
    dtype: str = "fp32"
    attention: str = "sdpa"
    threads: int | None = None  # of the CPU; by default, as many as torch has
    alone: bool = False  # no other engine needs the model, so it may be converted in place
    cache: Path | None = None  # a folder in which an export can be kept for this model
    pooling: tuple[str, ...] = ("mean",)
    projection: torch.nn.Module | None = None  # follows the pooling, on the model's device
    tokenizer: Tokenizer | None = None  # for the texts on which our own kernels calibrate int8
    middle_layers: tuple[int, ...] = ()  # the mean after each of these follows a row's vector


class Engine(ABC):
    usual_batch_size = 32
    fused = False  # its linear layers
    runs_ahead = False  # the host only queues its batches, and is free while the device runs them

    def __init__(
        self, model: PreTrainedModel, batch_size: int | None, options: Options = Options()
    ) -> None:
        self.model, self.options = model, options
        self.batch_size = batch_size or self.usual_batch_size
        # Transformers is slow to look these up, beside a small model's time for one row.
        self.device, self._has_decoder = model.device, model.config.is_encoder_decoder
        self.classifies = classifies(model)
        self.set_up()

    def set_up(self) -> None:  # noqa: B027
        """The end of creating it, where an engine refuses a model that it cannot run."""

    def __call__(self, rows: Sequence[Row], tick: Callable[[int], object] = int) -> Tensor:
        """(rows, outputs) in fp32, on the CPU, in order. `tick` is told each batch's row count."""
        return self.start(rows, tick)()

    def start(
        self, rows: Sequence[Row], tick: Callable[[int], object] = int
    ) -> Callable[[], Tensor]:
        """Gives the device all the work of a call. The result waits for that call's outputs."""
        batches = self.batches(list(map(len, rows)))
        batches = [part for batch in batches for part in self._alike(batch, rows)]
        options, outputs, done = self.options, None, 0
        with using_threads(options.threads), torch.inference_mode(), self.switches():
            for output in self._each([[rows[i] for i in batch] for batch in batches]):
                if len(batches) == 1:
                    outputs = output.float()
                else:
                    if outputs is None:  # many small outputs that are kept would fragment the heap
                        outputs = output.new_empty(len(rows), output.shape[1], dtype=torch.float32)
                    outputs[done : done + len(output)] = output
                done += len(output)
                tick(len(output))
            outputs = torch.empty(0) if outputs is None else outputs
            if options.projection:
                outputs = self._projected(outputs.to(self.device), options.projection)
        if len(rows) > 1:
            order = np.argsort(np.concatenate(batches))
            outputs = outputs.index_select(0, to_device(order, outputs.device))
        return _fetching(outputs)

    def _projected(self, outputs: Tensor, projection: torch.nn.Module) -> Tensor:
        if not (middle := len(self.options.middle_layers)):
            return torch.as_tensor(projection(outputs))
        own = outputs.shape[1] - middle * self.model.config.hidden_size
        return torch.cat([projection(outputs[:, :own]), outputs[:, own:]], 1)

    def pooled(self, model: PreTrainedModel) -> Pooled:
        return Pooled(model, self.options.pooling, self.options.middle_layers)

    def switches(self) -> AbstractContextManager[None]:
        return cuda_settings(self.options.dtype)

    def _alike(self, batch: list[int], rows: Sequence[Row]) -> Iterable[list[int]]:
        """BART's and T5's heads need as many end tokens in each row, and a text may hold one."""
        if not (self._has_decoder and self.classifies):
            return [batch]
        config, by_count = self.model.config, defaultdict(list)
        for index in batch:
            by_count[np.count_nonzero(token_ids(rows[index]) == config.eos_token_id)].append(index)
        return by_count.values()

    def _each(self, batches: list[list[Row]]) -> Iterator[Tensor]:
        """The rows that must run alone come first."""
        alone = [batch for batch in batches if self.runs_alone(len(batch[0]))]
        for batch in alone:
            with restoring(self.runs):
                yield self.plainly(batch)
        with restoring(self.runs) if self.longest_batched else nullcontext():
            yield from self.run(batches[len(alone) :])

    def plainly(self, rows: Sequence[Row]) -> Tensor:
        inputs = padded_inputs(self.model, rows, self.device)
        return torch.as_tensor(self.pooled(self.runs)(**inputs))

    @cached_property
    def first_position(self) -> int:
        return first_position(self.model.config)

    @cached_property
    def longest_batched(self) -> int | None:
        return longest_batched(self.model.config)

    def runs_alone(self, length: int) -> bool:
        return length > (self.longest_batched or length)

    def batches(self, lengths: Sequence[int]) -> list[list[int]]:
        """The rows of each batch, by their index."""
        if not self.longest_batched:
            return self.group(lengths)
        alone = [[index] for index, length in enumerate(lengths) if self.runs_alone(length)]
        rest = [index for index, length in enumerate(lengths) if not self.runs_alone(length)]
        groups = self.group([lengths[index] for index in rest])
        return alone + [[rest[place] for place in group] for group in groups]

    @cached_property
    def runs(self) -> PreTrainedModel:
        """The model as this engine has converted it."""
        variant = Variant(self.options.dtype, self.options.attention, self.fused)
        return (convert if self.options.alone else shared_variant)(self.model, variant)

    def run(self, batches: list[list[Row]]) -> Iterator[Tensor]:
        return map(self.run_batch, batches)

    def run_batch(self, rows: list[Row]) -> Tensor:
        return self.plainly(rows)

    @abstractmethod
    def group(self, lengths: Sequence[int]) -> list[list[int]]:
        """As `batches`, for rows that may share one."""

    def computed(self, lengths: Sequence[int]) -> int:
        """How many positions, padding included, a batch of these lengths computes."""
        return sum(lengths)

    def prepare(self, rows: Sequence[Row]) -> None:
        """Do what is needed only once: convert, export or compile."""
        _ = self.runs

    def positions(self, lengths: Sequence[int]) -> int:
        return sum(self.computed([lengths[i] for i in batch]) for batch in self.batches(lengths))

    def warm_up(self, rows: Sequence[Row]) -> None:
        """Pay what only the first pass over these rows would.

        On a CPU, that is growing the heap. A GPU also loads kernels for each batch's shape, which
        can double the time of a pass in half precision.
        """
        self(self.largest_batch(rows) if self.device.type == "cpu" else rows)

    def largest_batch(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows of the batch that needs the most memory in a pass."""
        batches = ([rows[i] for i in batch] for batch in self.batches([len(row) for row in rows]))
        return max(batches, key=lambda batch: self.computed([len(row) for row in batch]))


def _fetching(outputs: Tensor) -> Callable[[], Tensor]:
    """Queues the copy to the host now, so that it does not wait behind a later call's batches."""
    if not outputs.is_cuda or outputs.nbytes > MOST_PINNED_BYTES:
        return outputs.cpu
    on_host = outputs.to("cpu", non_blocking=True)
    copied = torch.cuda.current_stream(outputs.device).record_event()

    def wait() -> Tensor:
        copied.synchronize()
        return on_host

    return wait


def by_length(lengths: Sequence[int]) -> list[int]:
    return sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
