"""The `finetune` section."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from transformerbench.data.classes import ClassSize, check_classes
from transformerbench.errors import suggest
from transformerbench.study.settings import (
    Axis,
    Choices,
    Processes,
    RowLimit,
    Section,
    Settings,
    Share,
    Text,
    as_list,
)

# Each list of the section, and the key of its value in a job.
AXES = {
    "engines": "engine",
    "dtypes": "dtype",
    "batch_sizes": "batch_size",
    "learning_rates": "learning_rate",
    "epochs": "epochs",
    "max_lengths": "max_length",
    "accumulation_steps": "accumulation_steps",
    "gradient_checkpointing": "gradient_checkpointing",
}
ALONE = {"strategy": "single", "processes": 1}


class StepSettings(Settings):
    """All that decides what one forward and backward pass costs."""

    dtype: str
    batch_size: int
    max_length: int | None = None
    gradient_checkpointing: bool = False
    force_dtypes: bool = False


class FoldJob(StepSettings):
    engine: str
    learning_rate: float
    epochs: int
    accumulation_steps: int = 1
    strategy: str = "single"
    processes: int = 1
    fold: int  # from 1
    folds: int
    max_rows: int | None


class Published(Settings):
    name: Text
    accuracy: Share
    f1: Share | None = None
    train_rows: PositiveInt | None = None
    source: Text | None = None
    dataset: Text | None = None  # needed where the section has several


class FinetuneSection(Section):
    measures = (
        "min_accuracy",
        "min_f1",
        "max_training_memory_mib",
        "max_memory_mib",
        "max_seconds",
        "max_cost",
    )
    needs_labels = True

    engines: Choices[Literal["auto", "padded", "sorted", "packed"]] = ["auto"]
    dtypes: Choices[Literal["fp32", "tf32", "fp16", "bf16"]] = ["fp32"]
    force_dtypes: bool = False
    batch_sizes: Axis[PositiveInt] = [16]
    learning_rates: Axis[PositiveFloat] = [5e-5]
    epochs: Axis[PositiveInt] = [2]
    max_lengths: Axis[RowLimit] = [None]
    accumulation_steps: Axis[PositiveInt] = [1]
    gradient_checkpointing: Axis[bool] = [False]
    strategies: Choices[Literal["single", "ddp", "fsdp"]] = ["single"]
    processes: Axis[Processes] = [2]  # of every strategy but `single`
    folds: int = Field(default=5, ge=2)
    max_rows: RowLimit = None
    published: Annotated[list[Published], BeforeValidator(lambda v: as_list(v or []))] = []
    save: bool = False

    @field_validator("engines")
    @classmethod
    def _auto_alone(cls, engines: list[str]) -> list[str]:
        if "auto" in engines and engines[1:]:
            raise ValueError("'auto' is one of 'packed' and 'padded'. To compare them, list those.")
        return engines

    @model_validator(mode="after")
    def _processes_have_a_strategy(self) -> Self:
        if (
            "processes" in self.model_fields_set
            and max(self.processes) > 1
            and self._parallel_configs() == [ALONE]
        ):
            raise ValueError("several `processes` need `strategies: [ddp]` or `[fsdp]`.")
        return self

    def _parallel_configs(self) -> list[dict[str, Any]]:
        """On one process, every strategy is the plain loop."""
        cells = product(self.strategies, self.processes)
        configs = [{"strategy": s, "processes": n} for s, n in cells if s != "single" and n > 1]
        if "single" in self.strategies or 1 in self.processes:
            return [ALONE, *configs]
        return configs

    def cells(self) -> int:
        axes = math.prod(len(getattr(self, axis)) for axis in AXES)
        return axes * len(self._parallel_configs()) * self.folds

    def jobs(self) -> list[dict[str, Any]]:
        shared = {"folds": self.folds, "max_rows": self.max_rows}
        cells = (
            dict(zip(AXES.values(), cell, strict=True)) | parallel
            for cell in product(*(getattr(self, a) for a in AXES))
            for parallel in self._parallel_configs()
        )
        return [
            FoldJob.model_validate(
                cell
                | shared
                | {"fold": fold, "force_dtypes": self.force_dtypes and cell["dtype"] != "fp32"}
            ).model_dump()
            for cell in cells
            for fold in range(1, self.folds + 1)
        ]

    def check(self, classes: Mapping[str, ClassSize]) -> None:
        check_classes(classes, self.folds, self.max_rows)

    def check_datasets(self, names: list[str]) -> None:
        for result in self.published:
            if result.dataset not in names and (result.dataset or len(names) > 1):
                raise ValueError(
                    f"finetune.published: {result.name!r} needs the `dataset` that it was scored "
                    f"on. {suggest(result.dataset or '', names)}"
                )
