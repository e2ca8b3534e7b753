"""A model's size, as planning reads it."""

import json
from pathlib import Path

from transformerbench.checkpoints.sizes import size_of
from transformerbench.checkpoints.source import ModelPin


def test_another_model_in_the_same_place_has_its_own_size(here):
    (folder := Path("model")).mkdir()
    for width in (32, 64):
        config = {"hidden_size": width, "num_hidden_layers": 2, "vocab_size": 100}
        (folder / "config.json").write_text(json.dumps(config))
        pin = ModelPin(repository=None, folder=folder, revision=str(width), random_weights=False)
        assert size_of(pin) == (width, 2, 100)
