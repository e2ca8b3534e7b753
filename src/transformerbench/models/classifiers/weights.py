"""The arrays of a linear model, stored without pickling."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from transformerbench.errors import UserError


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def read_arrays(path: Path) -> dict[str, Any]:
    try:
        return dict(load(path.read_bytes()))
    except (FileNotFoundError, SafetensorError):
        raise UserError(f"{path} is missing or damaged. Copy the model's folder whole.") from None
