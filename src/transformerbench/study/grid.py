"""An inference job's settings and their grid, which the job that scores its cells needs too."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from transformerbench.engines.traits import DTYPES, ENGINE_TRAITS, Attention, OutputKind
from transformerbench.measure.settling import FEWEST_PROCESSES
from transformerbench.study.settings import AnyCase, Axis, Choices, RowLimit, Settings

NoneIfAuto = BeforeValidator(lambda value: None if value == "auto" else value)


class InferenceGrid(Settings):
    """The keys that the `inference` section hands on to its jobs."""

    # Left out, it is `embeddings` for a model that has a recipe, and else `representations`.
    task: Annotated[OutputKind, AnyCase] | None = None
    engines: Choices[Literal[*ENGINE_TRAITS]] = ["padded", "packed"]  # type: ignore[valid-type]
    dtypes: Choices[Literal["auto", *DTYPES]] = ["fp32"]  # type: ignore[valid-type]
    force_dtypes: bool = False
    attentions: Choices[Attention] = ["sdpa"]
    batch_sizes: Axis[PositiveInt] = [32]
    max_lengths: Axis[RowLimit] = [None]
    threads: Axis[PositiveInt] | None = None
    max_rows: RowLimit = None
    repeats: Annotated[PositiveInt | None, NoneIfAuto] = None
    requests: Annotated[NonNegativeInt | None, NoneIfAuto] = None

    @property
    def automatic_dtypes(self) -> bool:
        return self.dtypes == ["auto"]


class InferenceSettings(InferenceGrid):
    task: OutputKind = "representations"
    dtypes_by_engine: dict[str, list[str]] = {}  # under `dtypes: auto`
    tools: dict[str, Any] = {}  # whatever can cause a skip, so that it is in the job's key

    @property
    def fewest_repeats(self) -> int:
        return self.repeats or FEWEST_PROCESSES

    def servings(self) -> Iterator[dict[str, Any]]:
        """Each combination of the settings that can change the outputs."""
        for (engine, dtype), attention, length in product(
            self.engines_and_dtypes(), self.attentions, self.max_lengths
        ):
            yield {"engine": engine, "dtype": dtype, "attention": attention, "max_length": length}

    def engines_and_dtypes(self) -> list[tuple[str, str]]:
        dtypes = self.dtypes_by_engine or dict.fromkeys(self.engines, self.dtypes)
        return [(engine, dtype) for engine in self.engines for dtype in dtypes.get(engine, [])]
