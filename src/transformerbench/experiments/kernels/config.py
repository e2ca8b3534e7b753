"""The `kernels` section, and the settings of its jobs."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, model_validator

from transformerbench.study.settings import Axis, Bare, Choices, Section, Settings

VersionName = Literal["scalar", "simd", "threads", "tiled", "int8", "pytorch"]


class CompileJob(Settings):
    sources: str  # their digest
    compiler: dict[str, Any] | None


class Gpt2Settings(Settings):
    versions: Choices[VersionName] = ["scalar", "simd", "threads", "tiled", "int8", "pytorch"]
    tokens: Axis[PositiveInt] = [16, 64, 128]
    new_tokens: PositiveInt = 32
    repeats: PositiveInt = 3


class FeedforwardSettings(Settings):
    widths: Axis[Annotated[int, Field(ge=1, le=16_384)]] = [5, 32, 128, 512]
    depths: Axis[Annotated[int, Field(ge=1, le=64)]] = [1, 4]
    batch_sizes: Axis[Annotated[int, Field(ge=1, le=65_536)]] = [1, 256]
    saxpy_sizes: Axis[Annotated[int, Field(ge=1, le=2**28)]] = [1_000, 100_000, 10_000_000]
    repeats: PositiveInt = 3

    def cells(self) -> int:
        return len(self.widths) * len(self.depths) * len(self.batch_sizes) * len(self.saxpy_sizes)


class FeedforwardJob(FeedforwardSettings):
    source: str | None = None  # on CUDA, the digest of the kernels and the versions of NVRTC
    nvrtc: list[str] = []


class KernelsSection(Section):
    runs_on_datasets = False

    gpt2: Annotated[Gpt2Settings | None, Bare] = None
    feedforward: Annotated[FeedforwardSettings | None, Bare] = None

    @model_validator(mode="before")
    @classmethod
    def _both_by_default(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.keys() & {"gpt2", "feedforward"}:
            return given | {"gpt2": {}, "feedforward": {}}
        return given

    def needs_models(self) -> bool:
        return self.gpt2 is not None

    def cells(self) -> int:
        passes = len(self.gpt2.versions) * len(self.gpt2.tokens) if self.gpt2 else 0
        return passes + (self.feedforward.cells() if self.feedforward else 0)
