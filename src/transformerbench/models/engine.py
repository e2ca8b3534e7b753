"""What every inference engine does: token rows in, one output for each row out.

For a model without a head, that is the mean of the row's last hidden states. For a classifier, it
is the logits.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row


def classifies(model: PreTrainedModel) -> bool:
    return model.base_model is not model


@contextmanager
def precision(dtype: str) -> Iterator[None]:
    """TF32 is a switch of the whole process, so it is set for each call and put back."""
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "tf32" if dtype == "tf32" else "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@dataclass(frozen=True)
class Options:
    dtype: str = "fp32"
    attention: str = "sdpa"
    threads: int | None = None  # of the CPU; by default, as many as torch has
    alone: bool = False  # no other engine needs the model, so it may be converted in place
    cache: Path | None = None  # a folder in which an export can be kept for this model


class Engine(ABC):
    def __init__(
        self, model: PreTrainedModel, batch_size: int, options: Options = Options()
    ) -> None:
        self.model, self.batch_size, self.options = model, batch_size, options

    def __call__(self, rows: Sequence[Row]) -> torch.Tensor:
        """(rows, outputs) in fp32, on the CPU, in order."""
        batches = self.batches([len(row) for row in rows])
        with self._running():
            outputs = torch.cat(list(self.run([[rows[i] for i in batch] for batch in batches])))
        order = torch.tensor([index for batch in batches for index in batch])
        return outputs.cpu()[order.argsort()].float()  # the only wait for the device

    @contextmanager
    def _running(self) -> Iterator[None]:
        before = torch.get_num_threads()
        if changed := self.options.threads not in (None, before):
            torch.set_num_threads(self.options.threads or before)
        try:
            with torch.inference_mode(), precision(self.options.dtype):
                yield
        finally:
            if changed:
                torch.set_num_threads(before)

    @property
    @abstractmethod
    def runs(self) -> PreTrainedModel:
        """The model as this engine has converted it."""

    @abstractmethod
    def run(self, batches: list[list[Row]]) -> Iterator[torch.Tensor]:
        """Each batch's outputs."""

    @abstractmethod
    def batches(self, lengths: Sequence[int]) -> list[list[int]]:
        """The rows of each batch, by their index."""

    @abstractmethod
    def computed(self, lengths: Sequence[int]) -> int:
        """How many positions, padding included, a batch of these lengths computes."""

    def prepare(self, rows: Sequence[Row]) -> None:
        """Do what is needed only once: convert, export or compile."""
        _ = self.runs

    def positions(self, lengths: Sequence[int]) -> int:
        return sum(self.computed([lengths[i] for i in batch]) for batch in self.batches(lengths))

    def largest_batch(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows of the batch that needs the most memory in a pass."""
        batches = ([rows[i] for i in batch] for batch in self.batches([len(row) for row in rows]))
        return max(batches, key=lambda batch: self.computed([len(row) for row in batch]))


def by_length(lengths: Sequence[int]) -> list[int]:
    return sorted(range(len(lengths)), key=lambda index: -lengths[index])
