"""What every engine does: token rows in, one representation for each row out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row


class UnsupportedModelError(Exception):
    """This engine cannot run this model. The message is the reason that the report gives."""


class Engine(ABC):
    def __init__(self, model: PreTrainedModel, batch_size: int) -> None:
        self.model = model
        self.batch_size = batch_size

    @abstractmethod
    def __call__(self, rows: Sequence[Row]) -> torch.Tensor:
        """The mean of each row's last hidden states: (rows, hidden), on the CPU, in order."""

    @abstractmethod
    def positions(self, lengths: Sequence[int]) -> int:
        """How many positions, padding included, a pass over rows of these lengths computes."""

    @abstractmethod
    def largest_batch(self, rows: Sequence[Row]) -> Sequence[Row]:
        """The rows of the batch that needs the most memory in a pass."""

    def batches(self, count: int) -> list[slice]:
        return [slice(i, i + self.batch_size) for i in range(0, count, self.batch_size)]
