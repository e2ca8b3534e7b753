"""A model's size, from its config.json alone. Planning uses this, so it imports no torch."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from transformerbench.checkpoints.source import ModelPin


class ModelSize(NamedTuple):
    width: int
    depth: int
    vocabulary: int

    @property
    def layers(self) -> float:
        """The parameters in its layers."""
        return 12.0 * self.width**2 * self.depth

    @property
    def parameters(self) -> float:
        return self.layers + self.width * self.vocabulary


USUAL_SIZE = ModelSize(1024, 24, 50_000)  # where no config is read


def size_of(pin: ModelPin) -> ModelSize:
    return _size(config_path(pin), (pin.base or pin).revision)


def config_path(pin: ModelPin) -> Path | None:
    """Pinning the model has fetched it."""
    pin = pin.base or pin
    if pin.folder:
        return pin.folder / "config.json"
    return _cached_config(pin.repository, pin.revision)


@cache
def _cached_config(repository: str | None, revision: str) -> Path | None:
    from huggingface_hub.constants import HF_HUB_CACHE  # its client is slow to import

    cached = Path(HF_HUB_CACHE, f"models/{repository}".replace("/", "--"), "snapshots", revision)
    return cached / "config.json" if cached.exists() else None


@cache
def _size(path: Path | None, revision: str) -> ModelSize:
    """`revision` keeps the cache from confusing two models that have the same relative path."""
    try:
        config = json.loads(path.read_bytes() if path else "")
        width, depth = (
            next(config[name] for name in names if name in config)
            for names in (
                ("hidden_size", "n_embd", "dim", "d_model"),
                ("num_hidden_layers", "n_layer", "n_layers"),
            )
        )
        return ModelSize(int(width), int(depth), int(config["vocab_size"]))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError):
        return USUAL_SIZE
