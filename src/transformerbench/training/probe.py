"""Training engines for an encoder whose pooled vector goes into a linear head, as in `screen`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import HALVES
from transformerbench.checkpoints.pooling import Projection, pool_packed
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.data.tokens import Row
from transformerbench.engines.forward import Pooled, padded_inputs
from transformerbench.errors import UnsupportedModelError
from transformerbench.training.packed import packing
from transformerbench.training.padded import Batch, Trainable, TrainingEngine, agree, evaluating


class PooledEngine(TrainingEngine):
    """Pads each batch to its longest row. `model` has no head of its own."""

    def __init__(
        self,
        model: PreTrainedModel,
        dtype: str,
        rows: Sequence[Row],
        recipe: Recipe,
        classes: int,
        random_weights: bool,
    ) -> None:
        Trainable.__init__(self)
        self.model, self.mixed, self.pooling = model, HALVES.get(dtype), recipe.pooling
        self.projection = Projection(recipe, random_weights).to(model.device)
        together, alone = self.together_and_alone(rows)
        with evaluating(self):
            width = self.projection(alone).shape[1]
        exact = agree(together, alone)
        if self.packs and not exact:
            raise UnsupportedModelError(
                f"a {model.config.model_type} model gives other vectors for packed rows"
            )
        self.padding_side = "right" if exact else None
        self.head = torch.nn.Linear(width, classes).to(model.device)  # drawn with the host's seed

    def forward(self, batch: Batch) -> Tensor:
        """What follows the encoder stays in fp32, since the head magnifies small differences."""
        with torch.autocast(self.model.device.type, enabled=False):  # the Trainer's, in fp16
            return torch.as_tensor(self.head(self.vectors(batch)))

    def vectors(self, batch: Batch) -> Tensor:
        return torch.as_tensor(self.projection(super().forward(batch)))

    def padded(self, rows: Sequence[Row]) -> Tensor:
        inputs = padded_inputs(self.model, rows, self.model.device)
        return Pooled(self.model, self.pooling).forward(**inputs)

    def embed(self, rows: Sequence[Row], batch_size: int) -> NDArray[np.float32]:
        """The head's input for each row, without dropout."""
        return self._in_batches(self.vectors, rows, batch_size, by_length=True).numpy()


class PackedPooledEngine(PooledEngine):
    """Lays rows end to end."""

    packs = True

    def installed(self, vocabulary: Row | None = None) -> AbstractContextManager[object]:
        return packing(self.model, vocabulary)

    def outputs(self, batch: Batch) -> Tensor:
        layout = self.layout(batch)
        states, tokens = self.model(**layout.inputs()).last_hidden_state[0], layout.tokens
        by_token = tokens.pooled, tokens.owner, tokens.column
        pooled = pool_packed(self.pooling, states, *by_token, len(layout.back))
        return pooled.index_select(0, layout.back)
