"""The model's own code on a padded batch, with one output for each row. Training shares it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from transformerbench.checkpoints.config import has_segments
from transformerbench.checkpoints.loading import padding_id
from transformerbench.checkpoints.pooling import pool_padded
from transformerbench.data.tokens import Row, is_pooled
from transformerbench.engines.layouts import pad


def classifies(model: PreTrainedModel) -> bool:
    return model.base_model is not model


def padded_inputs(
    model: PreTrainedModel,
    rows: Sequence[Row],
    device: torch.device | str,
    width: int = 0,
    fixed: bool = False,
) -> dict[str, Tensor]:
    """The arguments of `Pooled`. A compiled graph needs a `fixed` set of them."""
    inputs = pad(rows, padding_id(model), width=width)
    mask, pooled = inputs["attention_mask"], is_pooled(np.concatenate(rows))
    if fixed and has_segments(model.config.get_text_config()):
        inputs.setdefault("token_type_ids", torch.zeros_like(mask))
    if not classifies(model) and (fixed or not pooled.all()):
        inputs["pooling_mask"] = mask.masked_scatter(mask.bool(), torch.from_numpy(pooled).long())
    return {name: tensor.to(device) for name, tensor in inputs.items()}


class Pooled(torch.nn.Module):
    def __init__(
        self, model: PreTrainedModel, pooling: tuple[str, ...], middle_layers: Sequence[int] = ()
    ) -> None:
        super().__init__()
        self.model, self.pooling, self.classifies = model, pooling, classifies(model)
        self.middle_layers, self.training = middle_layers, False

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        token_type_ids: Tensor | None = None,
        pooling_mask: Tensor | None = None,
    ) -> Tensor:
        more: dict[str, object] = (
            {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        )
        if self.middle_layers:
            more["output_hidden_states"] = True
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, **more)
        if self.classifies:
            return torch.as_tensor(output.logits.float())
        pooled = attention_mask if pooling_mask is None else pooling_mask
        last = pool_padded(self.pooling, output.last_hidden_state, pooled)
        means = [
            pool_padded(("mean",), output.hidden_states[n], pooled) for n in self.middle_layers
        ]
        return torch.cat([last, *means], 1) if means else last
