"""The GPUs that a study, or the `fit` command, asks about."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from transformerbench.errors import UserError
from transformerbench.simulator.catalogue import GpuSpec, find_gpu
from transformerbench.study.settings import NamedSettings, Text, as_list, repeated

REQUIRED_FIGURES = ("memory_gb", "gb_per_s", "fp32_tflops")


class GpuSettings(NamedSettings):
    """A GPU of the catalogue, with any figures replaced, or one that is described in full."""

    name: Text
    price_per_hour: NonNegativeFloat | None = None
    released: Annotated[str, Field(pattern=r"^\d{4}-(0[1-9]|1[0-2])$")] | None = None
    capability: PositiveFloat | None = None
    memory_gb: PositiveFloat | None = None
    usable_mib: PositiveFloat | None = None
    context_mib: NonNegativeFloat | None = None
    gb_per_s: PositiveFloat | None = None
    fp32_tflops: PositiveFloat | None = None
    tf32_tflops: PositiveFloat | None = None
    fp16_tflops: PositiveFloat | None = None
    bf16_tflops: PositiveFloat | None = None
    watts: PositiveFloat | None = None
    source: Text | None = None

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        try:
            self.spec()
        except UserError as error:
            missing = [key for key in REQUIRED_FIGURES if getattr(self, key) is None]
            raise ValueError(
                f"{error} To describe a GPU of your own, give its {', '.join(missing)}."
            ) from None
        return self

    def spec(self) -> GpuSpec:
        given = self.model_dump(exclude_none=True, exclude={"price_per_hour"})
        if all(key in given for key in REQUIRED_FIGURES):
            return GpuSpec.model_validate({"source": "the study"} | given)
        listed = find_gpu(given.pop("name"))
        if "memory_gb" in given:
            given.setdefault("usable_mib", None)
        if given:
            given.setdefault("source", f"the study, and {listed.source}")
        return listed.model_copy(update=given)


def _each_once(gpus: list[GpuSettings]) -> list[GpuSettings]:
    if twice := repeated(gpu.spec().name for gpu in gpus):
        raise ValueError(f"the {twice[0]} is listed twice.")
    return gpus


GpuList = Annotated[
    list[GpuSettings], BeforeValidator(lambda v: as_list(v or [])), AfterValidator(_each_once)
]
USUAL_GPUS = [GpuSettings(name=name) for name in ("T4", "L4", "A100 SXM 40GB", "H100 SXM")]


def prices_of(gpus: list[GpuSettings]) -> dict[str, float]:
    """Of an hour, by the GPU's full name."""
    return {gpu.spec().name: gpu.price_per_hour for gpu in gpus if gpu.price_per_hour is not None}
