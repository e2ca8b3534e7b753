"""The `finetune` section."""

from collections.abc import Mapping
from itertools import product
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from transformerbench.data.classes import ClassSize, check_classes
from transformerbench.study.settings import Axis, Choices, RowLimit, Section, Settings


class FoldJob(Settings):
    engine: str
    dtype: str
    batch_size: int
    learning_rate: float
    epochs: int
    fold: int  # from 1
    folds: int
    max_rows: int | None


class FinetuneSection(Section):
    libraries = (*Section.libraries, "accelerate", "scikit-learn")
    tables = ("finetune", "finetune_summary")
    needs_labels = True

    engines: Choices[Literal["padded"]] = ["padded"]
    dtypes: Choices[Literal["fp32"]] = ["fp32"]
    batch_sizes: Axis[PositiveInt] = [16]
    learning_rates: Axis[PositiveFloat] = [5e-5]
    epochs: Axis[PositiveInt] = [2]
    folds: int = Field(default=5, ge=2)
    max_rows: RowLimit = None

    def cells(self) -> int:
        return super().cells() * self.folds

    def jobs(self) -> list[dict[str, Any]]:
        axes = (self.engines, self.dtypes, self.batch_sizes, self.learning_rates, self.epochs)
        return [
            FoldJob(
                engine=engine,
                dtype=dtype,
                batch_size=batch_size,
                learning_rate=rate,
                epochs=epochs,
                fold=fold,
                folds=self.folds,
                max_rows=self.max_rows,
            ).model_dump()
            for engine, dtype, batch_size, rate, epochs in product(*axes)
            for fold in range(1, self.folds + 1)
        ]

    def check(self, classes: Mapping[str, ClassSize]) -> None:
        check_classes(classes, self.folds, self.max_rows)
