"""The `inference` section."""

from typing import Literal

from pydantic import PositiveInt

from transformerbench.study.settings import Axis, Choices, RowLimit, Section


class InferenceSection(Section):
    tables = ("inference", "comparisons")

    engines: Choices[Literal["padded", "packed"]] = ["padded", "packed"]
    dtypes: Choices[Literal["fp32"]] = ["fp32"]
    batch_sizes: Axis[PositiveInt] = [32]
    max_rows: RowLimit = None
    repeats: PositiveInt = 3
