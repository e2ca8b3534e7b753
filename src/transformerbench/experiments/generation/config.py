"""The `generation` section."""

from typing import Literal

from pydantic import Field, PositiveInt

from transformerbench.engines.generation_traits import GENERATOR_TRAITS
from transformerbench.study.settings import Axis, Choices, Section, Settings


class GenerationSettings(Settings):
    engines: Choices[Literal[*GENERATOR_TRAITS]] = list(GENERATOR_TRAITS)  # type: ignore[valid-type]
    dtypes: Choices[Literal["fp32", "tf32", "fp16", "bf16", "int8"]] = ["fp32"]
    force_dtypes: bool = False
    prompt_tokens: Axis[PositiveInt] = [16, 64, 128]
    new_tokens: int = Field(default=16, ge=2)
    repeats: PositiveInt = 3


class GenerationSection(GenerationSettings, Section):
    runs_on_datasets = False
