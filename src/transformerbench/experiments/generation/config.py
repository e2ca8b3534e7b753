"""The `generation` section."""

from typing import Literal

from pydantic import Field, PositiveInt

from transformerbench.study.settings import Axis, Choices, Section


class GenerationSection(Section):
    runs_on_datasets = False

    engines: Choices[Literal["cached", "uncached", "static"]] = ["cached", "uncached", "static"]
    dtypes: Choices[Literal["fp32", "tf32", "fp16", "bf16", "int8"]] = ["fp32"]
    force_dtypes: bool = False
    prompt_tokens: Axis[PositiveInt] = [16, 64, 128]
    new_tokens: int = Field(default=16, ge=2)
    repeats: PositiveInt = 3
