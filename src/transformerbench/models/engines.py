"""The engines by name, and the plain computation that each must reproduce."""

from collections.abc import Iterable

import torch
from transformers import PreTrainedModel

from transformerbench.data.tokens import Row
from transformerbench.models.engine import Engine
from transformerbench.models.packed import Packed
from transformerbench.models.padded import Padded

ENGINES: dict[str, type[Engine]] = {"padded": Padded, "packed": Packed}


@torch.inference_mode()
def plain_representations(model: PreTrainedModel, rows: Iterable[Row]) -> torch.Tensor:
    """One row at a time: no padding, mask or packing that could be wrong."""
    batches = (torch.tensor(row, dtype=torch.long, device=model.device)[None] for row in rows)
    return torch.stack([model(input_ids=ids).last_hidden_state[0].mean(0).cpu() for ids in batches])
