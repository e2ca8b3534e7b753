"""The `scaling` section."""

from itertools import product
from typing import Literal

from pydantic import Field, PositiveInt

from transformerbench.study.settings import Axis, Choices, Processes, Section, Settings


class ScalingSettings(Settings):
    strategies: list[str]
    processes: list[int]
    dtype: str
    batch_size: int  # of all processes together
    length: int
    steps: int
    repeats: int


class ScalingSection(Section):
    runs_on_datasets = False

    strategies: Choices[Literal["ddp", "zero", "fsdp", "tensor", "pipeline", "data_tensor"]] = [
        "ddp"
    ]
    processes: Axis[Processes] = [1, 2]
    dtypes: Choices[Literal["fp32", "tf32", "fp16", "bf16"]] = ["fp32"]
    batch_sizes: Axis[PositiveInt] = [8]
    lengths: Axis[PositiveInt] = [64]
    steps: int = Field(default=5, ge=3)
    repeats: PositiveInt = 3

    def jobs(self) -> list[ScalingSettings]:
        shared = self.model_dump(include={"strategies", "processes", "steps", "repeats"})
        return [
            ScalingSettings(dtype=dtype, batch_size=rows, length=length, **shared)
            for dtype, rows, length in product(self.dtypes, self.batch_sizes, self.lengths)
        ]
