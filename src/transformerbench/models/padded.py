"""The loop that users write: batches in file order, each padded to its longest row."""

from collections.abc import Sequence

import numpy as np
import torch

from transformerbench.data.tokens import Row, padded_positions
from transformerbench.models.engine import Engine


def pad(rows: Sequence[Row], pad_id: int, left: bool = False) -> dict[str, torch.Tensor]:
    """Padding on the right leaves every real token's position alone."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    mask = mask[:, ::-1].copy() if left else mask
    ids = np.full(mask.shape, pad_id, np.int64)
    ids[mask] = np.concatenate(rows)
    return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}


class Padded(Engine):
    @torch.inference_mode()
    def __call__(self, rows: Sequence[Row]) -> torch.Tensor:
        means = []
        for batch in self.batches(len(rows)):
            padded = pad(rows[batch], self.model.config.pad_token_id or 0)
            inputs = {name: tensor.to(self.model.device) for name, tensor in padded.items()}
            hidden = self.model(**inputs).last_hidden_state  # (rows, longest, hidden)
            mask = inputs["attention_mask"].unsqueeze(-1)
            means.append(((hidden * mask).sum(1) / mask.sum(1)).cpu())
        return torch.cat(means)

    def largest_batch(self, rows: Sequence[Row]) -> Sequence[Row]:
        batches = (rows[batch] for batch in self.batches(len(rows)))
        return max(batches, key=lambda batch: len(batch) * max(map(len, batch)))

    def positions(self, lengths: Sequence[int]) -> int:
        return padded_positions(lengths, self.batch_size)
