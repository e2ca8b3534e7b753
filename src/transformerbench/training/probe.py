"""Training engines for an encoder whose pooled vector goes into a linear head, as in `screen`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import HALVES, padding_id
from transformerbench.checkpoints.pooling import Projection, pool_packed, pool_padded
from transformerbench.checkpoints.recipe import Recipe
from transformerbench.data.tokens import NOT_POOLED, Row, is_pooled
from transformerbench.engines.layouts import blaming_the_model, pad, unequal_pair
from transformerbench.errors import UnsupportedModelError
from transformerbench.training.packed import packing
from transformerbench.training.padded import Batch, Classifier, TrainingEngine, agree, evaluating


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
        Classifier.__init__(self)
        self.model, self.mixed, self.pooling = model, HALVES.get(dtype), recipe.pooling
        self.projection = Projection(recipe, random_weights).to(model.device)
        # These short rows may hold only the prompt, so it is pooled here whatever the recipe says.
        short = [row & ~NOT_POOLED for row in (*unequal_pair(rows), rows[0][:3])]
        with evaluating(self):
            alone = torch.cat([PooledEngine.pooled(self, Batch([row])) for row in short])
            with self.installed(), blaming_the_model(model):
                together = self.pooled(Batch(short))
            width = self.projection(alone).shape[1]
        exact = agree(together, alone)
        if self.packs and not exact:
            raise UnsupportedModelError(
                f"a {model.config.model_type} model gives other vectors for packed rows"
            )
        self.padding_side = "right" if exact else None
        self.head = torch.nn.Linear(width, classes).to(model.device)  # drawn with the host's seed

    def forward(self, batch: Batch) -> torch.Tensor:
        """What follows the encoder stays in fp32, since the head magnifies small differences."""
        with torch.autocast(self.model.device.type, enabled=False):  # the Trainer's, in fp16
            return torch.as_tensor(self.head(self.vectors(batch)))

    def vectors(self, batch: Batch) -> torch.Tensor:
        with torch.autocast(self.model.device.type, self.mixed, enabled=self.mixed is not None):
            pooled = self.pooled(batch)
        return torch.as_tensor(self.projection(pooled.float()))

    def pooled(self, batch: Batch) -> torch.Tensor:
        padded = pad(batch.rows, padding_id(self.model))
        mask, counted = padded["attention_mask"], is_pooled(np.concatenate(batch.rows))
        counted_there = mask.masked_scatter(mask.bool(), torch.from_numpy(counted).long())
        device = self.model.device
        states = self.model(**{k: v.to(device) for k, v in padded.items()}).last_hidden_state
        return pool_padded(self.pooling, states, counted_there.to(device))

    def embed(self, rows: Sequence[Row], batch_size: int) -> NDArray[np.float32]:
        """The head's input for each row, without dropout."""
        order = np.argsort([-len(row) for row in rows]).tolist()
        return np.asarray(self._in_batches(self.vectors, rows, order, batch_size).numpy())


class PackedPooledEngine(PooledEngine):
    """Lays rows end to end."""

    packs = True

    @contextmanager
    def installed(self, vocabulary: Row | None = None) -> Iterator[None]:
        with packing(self.model, vocabulary):
            yield

    def pooled(self, batch: Batch) -> torch.Tensor:
        layout = self.layout(batch)
        states, tokens = self.model(**layout.inputs()).last_hidden_state[0], layout.tokens
        by_token = tokens.pooled, tokens.owner, tokens.column
        pooled = pool_packed(self.pooling, states, *by_token, len(layout.back))
        return pooled.index_select(0, layout.back)
