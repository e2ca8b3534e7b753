"""The `profile` section."""

from itertools import product
from typing import Any, Literal

from pydantic import PositiveInt

from transformerbench.study.settings import Axis, Choices, RowLimit, Section, Settings


class ProfileJob(Settings):
    engine: str
    dtype: str
    batch_size: int
    max_rows: int | None


class ProfileSection(Section):
    tables = ("operators", "kernels")

    engines: Choices[Literal["padded", "packed"]] = ["padded"]
    dtypes: Choices[Literal["fp32"]] = ["fp32"]
    batch_sizes: Axis[PositiveInt] = [32]
    max_rows: RowLimit = 64

    def jobs(self) -> list[dict[str, Any]]:
        return [
            ProfileJob(engine=e, dtype=d, batch_size=b, max_rows=self.max_rows).model_dump()
            for e, d, b in product(self.engines, self.dtypes, self.batch_sizes)
        ]
