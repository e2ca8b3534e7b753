"""The study's `frontier` section, and the settings of its two jobs."""

from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from transformerbench.errors import UserError
from transformerbench.simulator.catalogue import GpuSpec, find_gpu
from transformerbench.simulator.records import Attention, Dtype, Head, Mode, Optimizer, Workload
from transformerbench.study.settings import (
    AnyCase,
    Axis,
    Choices,
    FinalistSection,
    Settings,
    Text,
    as_list,
)

REQUIRED_FIGURES = ("memory_gb", "gb_per_s", "fp32_tflops")
LARGEST_BATCH = 2**16
LONGEST = 2**21
BatchSize = Annotated[int, Field(gt=0, le=LARGEST_BATCH)]
Length = Annotated[int, Field(gt=0, le=LONGEST)]


class GpuSettings(Settings):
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
    source: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"name": given}

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        try:
            self.spec()
        except UserError as error:
            missing = [key for key in REQUIRED_FIGURES if getattr(self, key) is None]
            raise ValueError(f"{error} That takes {', '.join(missing)}.") from None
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


class Search(Settings):
    """What the measured and the predicted frontier share."""

    workload: Workload
    batch_sizes: list[int]
    max_length: int | None


class PredictJob(Search):
    cards: list[GpuSpec]  # stored results use this name for the GPUs
    catalogue: str  # a digest of the files of GPUs and of their efficiencies


class MeasureJob(Search):
    budget_mib: float | None
    resolution: float


class FrontierSection(FinalistSection):
    measures = ("max_seconds", "max_cost")
    runs_on_datasets = False

    modes: Choices[Mode] = ["training"]
    dtypes: Choices[Dtype] = ["fp32"]
    attentions: Choices[Attention] = ["sdpa"]
    gradient_checkpointing: Axis[bool] = [False]
    head: Annotated[Head, AnyCase] = "classification"
    optimizer: Annotated[Optimizer, AnyCase] = "adamw"
    batch_sizes: Axis[BatchSize] = [8, 16, 32]
    max_length: Length | None = None
    gpus: Annotated[list[GpuSettings], BeforeValidator(lambda v: as_list(v or []))] = [
        GpuSettings(name=name) for name in ("T4", "L4", "A100 SXM 40GB", "H100 SXM")
    ]
    engines: Choices[Literal["padded", "sorted"]] = ["padded"]
    epoch_batch_sizes: Axis[BatchSize] | None = None
    epoch_length: Length | None = None
    measure: bool = True
    measured_modes: Choices[Mode] = ["training", "inference"]
    cpu_budget_mib: PositiveInt | None = None
    gpu_budget_mib: PositiveInt | None = None
    resolution: float = Field(default=0.03, ge=0, lt=1)

    @field_validator("gpus")
    @classmethod
    def _each_once(cls, gpus: list[GpuSettings]) -> list[GpuSettings]:
        names = [gpu.spec().name for gpu in gpus]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the {twice[0]} is listed twice.")
        return gpus

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.gpus or self.measure):
            raise ValueError("there is nothing to do. List `gpus`, or set `measure: true`.")
        if unknown := set(self.epoch_batch_sizes or []) - set(self.batch_sizes):
            raise ValueError(f"`epoch_batch_sizes` has {min(unknown)}, which `batch_sizes` lacks.")
        if self.max_length and (self.epoch_length or 0) > self.max_length:
            raise ValueError("`epoch_length` is over `max_length`.")
        return self

    def needs_device(self) -> bool:
        return self.measure

    def has_prices(self) -> bool:
        return any(gpu.price_per_hour is not None for gpu in self.gpus)

    def cells(self) -> int:
        return len(self.jobs()) * len(self.batch_sizes) * (len(self.gpus) + self.measure)

    def jobs(self) -> list[dict[str, Any]]:
        grid = product(self.modes, self.dtypes, self.attentions, self.gradient_checkpointing)
        workloads = dict.fromkeys(
            Workload(
                mode=mode,
                dtype=dtype,
                attention=attention,
                head=self.head,
                optimizer=self.optimizer if mode == "training" else "none",
                gradient_checkpointing=checkpointing and mode == "training",
            )
            for mode, dtype, attention, checkpointing in grid
        )
        shared = {"batch_sizes": sorted(self.batch_sizes), "max_length": self.max_length}
        return [{"workload": workload.model_dump(), **shared} for workload in workloads]
