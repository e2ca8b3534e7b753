"""The `profile` section."""

from itertools import product
from typing import Literal

from pydantic import PositiveInt

from transformerbench.engines.traits import ENGINE_TRAITS, PLAIN_ENGINE
from transformerbench.study.settings import Axis, Choices, FinalistSection, RowLimit, Settings
from transformerbench.training.traits import TRAINING_TRAITS

# Those that both modes have. Sorting would make no difference within a training step's one batch.
ENGINES = [name for name, own in TRAINING_TRAITS.items() if name in ENGINE_TRAITS and not own.sorts]


class ProfileSettings(Settings):
    mode: str
    engine: str
    dtype: str
    batch_size: int
    max_rows: int | None = None


class ProfileSection(FinalistSection):
    modes: Choices[Literal["inference", "training"]] = ["inference", "training"]
    engines: Choices[Literal[*ENGINES]] = [PLAIN_ENGINE]  # type: ignore[valid-type]
    dtypes: Choices[Literal["fp32"]] = ["fp32"]
    batch_sizes: Axis[PositiveInt] = [32]
    training_batch_sizes: Axis[PositiveInt] = [16]
    max_rows: RowLimit = 64

    def cells(self) -> int:
        return len(self.jobs())

    def jobs(self) -> list[ProfileSettings]:
        sizes: dict[str, list[tuple[int, int | None]]] = {
            "inference": [(size, self.max_rows) for size in self.batch_sizes],
            "training": [(size, size) for size in self.training_batch_sizes],  # one batch
        }
        return [
            ProfileSettings(mode=mode, engine=engine, dtype=dtype, batch_size=size, max_rows=rows)
            for mode, engine, dtype in product(self.modes, self.engines, self.dtypes)
            for size, rows in sizes[mode]
        ]
