"""The `finetune` section."""

import math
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

from transformerbench.classify.methods.fine_tuned.settings import (
    ALONE,
    LORA_RATE_FACTOR,
    PlannedFold,
)
from transformerbench.errors import suggest
from transformerbench.study.settings import (
    AnyCase,
    Axis,
    Choices,
    ClassifierSection,
    FinalistSection,
    LoraModules,
    LoraRank,
    Processes,
    RowLimit,
    Settings,
    Share,
    Text,
    as_list,
)
from transformerbench.training.traits import TRAINING_TRAITS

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
    "class_weights": "class_weights",
    "lora_ranks": "lora_rank",
}
# A study that names its learning rates or its epochs gets these for the other, and no warm-up.
PLAIN: dict[str, list[Any]] = {"learning_rates": [5e-5], "epochs": [2]}
WARMUP = 0.1
LEAST_EPOCHS = 2  # that an encoder must have time for, or else a quicker one is fine-tuned


class Published(Settings):
    name: Text
    accuracy: Share
    f1: Share | None = None
    train_rows: PositiveInt | None = None
    source: Text | None = None
    dataset: Text | None = None  # needed where the section has several


class FinetuneSection(ClassifierSection, FinalistSection):
    measures = (
        "min_accuracy",
        "min_f1",
        "min_precision",
        "min_recall",
        "min_spearman",
        "max_rmse",
        "max_training_memory_mib",
        "max_memory_mib",
        "max_seconds",
        "max_cost",
    )

    engines: Choices[Literal["auto", *TRAINING_TRAITS]] = ["auto"]  # type: ignore[valid-type]
    dtypes: Choices[Literal["fp32", "tf32", "fp16", "bf16"]] = ["fp32"]
    force_dtypes: bool = False
    batch_sizes: Axis[PositiveInt] = [16]
    learning_rates: Axis[PositiveFloat] | None = None
    epochs: Axis[PositiveInt] | None = None
    warmup: Annotated[Share, Field(lt=1)] | None = None
    head: Annotated[Literal["new", "probe"], AnyCase] | None = None
    class_weights: Axis[bool] = [False]
    minutes: PositiveFloat | None = None
    max_lengths: Axis[RowLimit] = [None]
    accumulation_steps: Axis[PositiveInt] = [1]
    gradient_checkpointing: Axis[bool] = [False]
    lora_ranks: Axis[LoraRank] = [None]
    lora_modules: LoraModules = []
    strategies: Choices[Literal["single", "ddp", "fsdp"]] = ["single"]
    processes: Axis[Processes] = [2]  # of every strategy but `single`
    published: Annotated[list[Published], BeforeValidator(lambda v: as_list(v or []))] = []
    save: bool = False

    @field_validator("engines")
    @classmethod
    def _auto_alone(cls, engines: list[str]) -> list[str]:
        if "auto" in engines and engines[1:]:
            raise ValueError("'auto' is one of 'packed' and 'padded'. To compare them, list those.")
        return engines

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if "processes" in self.model_fields_set and max(self.processes) > 1 and self._is_alone:
            raise ValueError("several `processes` need `strategies: [ddp]` or `[fsdp]`.")
        if self.head == "probe" and not self._is_alone:
            raise ValueError("`head: probe` trains on one process. Leave `strategies` out.")
        if self.lora_modules and not any(self.lora_ranks):
            raise ValueError("`lora_modules` needs `lora_ranks`.")
        if self.minutes and not (self.from_screen and self.is_automatic and not self.models):
            raise ValueError(
                "`minutes` chooses a model and its epochs by the speeds that `screen` measures. "
                "Set `from_screen`, and leave out `models`, `learning_rates` and `epochs`."
            )
        return self

    @property
    def is_automatic(self) -> bool:
        return not (self.learning_rates or self.epochs)

    @property
    def head_kind(self) -> str:
        """A listed model keeps the head that Transformers' own classes can load."""
        screened = self.from_screen and self.is_automatic and self._is_alone
        return self.head or ("probe" if screened else "new")

    @property
    def most_seconds(self) -> float | None:
        """As in `FoldJob`. Each configuration trains on its folds, and the best may train again."""
        if not self.minutes:
            return None
        passes = (self.from_screen or 1) * self.cells() * (self.folds - 1) / self.folds
        passes += not (self.holdout and self._is_alone)
        return 60 * self.minutes / passes

    @property
    def _trained_folds(self) -> int:
        return 1 if self.holdout else self.folds

    @property
    def _is_alone(self) -> bool:
        return self._parallel_configs() == [ALONE]

    def saves(self) -> bool:
        return self.save

    def _axes(self) -> list[list[Any]]:
        """`None` leaves a value to the job, which knows the model."""
        unnamed: dict[str, list[Any]] = {k: [None] for k in PLAIN} if self.is_automatic else PLAIN
        return [getattr(self, axis) or unnamed[axis] for axis in AXES]

    def _parallel_configs(self) -> list[dict[str, Any]]:
        """On one process, every strategy is the plain loop."""
        cells = product(self.strategies, self.processes)
        configs = [{"strategy": s, "processes": n} for s, n in cells if s != "single" and n > 1]
        if "single" in self.strategies or 1 in self.processes:
            return [ALONE, *configs]
        return configs

    def cells(self) -> int:
        axes = math.prod(map(len, self._axes()))
        return axes * len(self._parallel_configs()) * self._trained_folds

    def planned_folds(self) -> list[PlannedFold]:
        warmup = WARMUP * self.is_automatic if self.warmup is None else self.warmup
        common: dict[str, Any] = vars(self.splitting()) | {
            "warmup": warmup,
            "head": self.head_kind,
            "most_seconds": self.most_seconds,
            "force_dtypes": self.force_dtypes,
        }
        folds = [
            PlannedFold(
                **dict(zip(AXES.values(), cell, strict=True)) | parallel | common, fold=fold
            )
            for cell in product(*self._axes())
            for parallel in self._parallel_configs()
            for fold in range(1, self._trained_folds + 1)
        ]
        for fold in folds:
            fold.force_dtypes &= fold.dtype != "fp32"
            if fold.lora_rank:
                fold.lora_modules = self.lora_modules
                if fold.learning_rate and not self.learning_rates:
                    fold.learning_rate *= LORA_RATE_FACTOR
        return folds

    def check_datasets(self, names: list[str]) -> None:
        for result in self.published:
            if result.dataset not in names and (result.dataset or len(names) > 1):
                raise ValueError(
                    f"finetune.published: {result.name!r} needs the `dataset` that it was scored "
                    f"on. {suggest(result.dataset or '', names)}"
                )
