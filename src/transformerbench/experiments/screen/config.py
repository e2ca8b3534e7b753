"""The `screen` section."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from transformerbench.checkpoints.source import ModelPin
from transformerbench.study.encoders import curated_encoders
from transformerbench.study.settings import AnyCase, ClassifierSection, Splitting


class ScreenJob(Splitting):
    metric: str
    minutes: float | None
    other_rows: int
    sizes_rows: bool  # it chooses `max_rows` by the time
    may_hold_out: bool  # and `holdout` too, since no other section has planned its folds
    max_length: int | None
    precision: str  # the section's `dtype`
    blend: bool
    models: dict[str, ModelPin]
    order: list[str]  # in which to try them


class ScreenSection(ClassifierSection):
    measures = (
        "min_accuracy",
        "min_f1",
        "min_precision",
        "min_recall",
        "min_spearman",
        "max_rmse",
        "max_latency_ms",
        "max_training_memory_mib",
        "max_memory_mib",
        "max_seconds",
        "max_cost",
    )

    curated: Annotated[Literal["english", "multilingual"], AnyCase] | None = None
    minutes: PositiveFloat | None = None
    other_rows: NonNegativeInt = 0
    max_length: PositiveInt | None = None
    dtype: Annotated[Literal["auto", "fp32"], AnyCase] = "auto"
    blend: bool = True

    def needs_models(self) -> bool:
        return False

    def suggested_models(self, study_has_models: bool) -> dict[str, str]:
        if study_has_models and not self.curated:
            return {}
        return {encoder.name: encoder.source for encoder in curated_encoders(self.curated)}
