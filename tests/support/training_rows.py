"""Rows and models on which training engines are compared."""

import numpy as np
import torch

ROWS = [
    np.random.default_rng(seed).integers(4, 60, length).astype(np.int32)
    for seed, length in enumerate([5, 30, 5, 1, 17, 29, 8, 30])
]
ROWS[4][3] = 1  # the encoders' padding, as a user may type it
ROWS[6][-1] = 2  # and the decoders'
LABELS = torch.tensor([0, 1, 2, 0, 1, 2, 2, 1])
OTHERS = {
    "llama": {"num_key_value_heads": 1},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 4},
    "modernbert": {
        "local_attention": 8,
        "cls_token_id": 0,
        "sep_token_id": 2,
        "bos_token_id": 0,
        "eos_token_id": 2,
    },
}


def without_dropout(model, probability=0.0):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = probability
    return model
