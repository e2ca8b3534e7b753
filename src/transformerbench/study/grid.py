"""The cells of an inference job's grid, which the job that scores them needs too."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

# Each list of the section, and the name of its value in a cell.
AXES = {
    "engines": "engine",
    "dtypes": "dtype",
    "attentions": "attention",
    "threads": "threads",
    "max_lengths": "max_length",
    "batch_sizes": "batch_size",
}


def inference_cells(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Under `dtypes: auto`, the plan has given each engine its own dtypes."""
    dtypes_by_engine = settings.get("dtypes_by_engine") or dict.fromkeys(
        settings["engines"], settings["dtypes"]
    )
    for engine in settings["engines"]:
        own = {**settings, "engines": [engine], "dtypes": dtypes_by_engine.get(engine, [])}
        axes = {name: own[key] for key, name in AXES.items() if own.get(key) is not None}
        yield from (dict(zip(axes, cell, strict=True)) for cell in product(*axes.values()))
