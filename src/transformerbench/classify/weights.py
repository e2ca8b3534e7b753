"""The arrays of a linear model, stored without pickling."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from transformerbench.errors import UserError


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_as_bytes(arrays))


def arrays_as_text(arrays: Mapping[str, Any]) -> str:
    """For a record."""
    return base64.b64encode(_as_bytes(arrays)).decode()


def arrays_from_text(text: str) -> dict[str, Any]:
    return load(base64.b64decode(text))


def _as_bytes(arrays: Mapping[str, Any]) -> bytes:
    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        return load(path.read_bytes())
    except (FileNotFoundError, SafetensorError):
        raise UserError(f"{path} is missing or damaged. Copy the model's folder whole.") from None
