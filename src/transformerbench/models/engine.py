"""What every engine does: token rows in, one representation for each row out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row
from transformerbench.models.agreement import ROW_TOLERANCE, relative_error

PROBE_TOKENS = 16


class UnsupportedModelError(Exception):
    """This engine cannot run this model. The message is the reason that the report gives."""


def unequal_pair(rows: Sequence[Row]) -> list[Row]:
    """Two short rows, of which a batch pads the second."""
    longest = max(rows, key=len)
    return [longest[:PROBE_TOKENS], longest[-(min(PROBE_TOKENS, len(longest)) + 1) // 2 :]]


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

    def check_rows_stay_apart(self, rows: Sequence[Row]) -> None:
        """Some models mix positions outside attention, or ignore masks or position ids."""
        pair = unequal_pair(rows)
        alone = np.concatenate([self([row]).numpy() for row in pair])
        if max(map(relative_error, self(pair).numpy(), alone)) > ROW_TOLERANCE:
            raise UnsupportedModelError(
                f"in {self.model.config.model_type} models, a row's output would depend on the "
                "other rows of its batch"
            )

    def batches(self, count: int) -> list[slice]:
        return [slice(i, i + self.batch_size) for i in range(0, count, self.batch_size)]
