"""The study's `frontier` section."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from transformerbench.experiments.frontier.records import Search
from transformerbench.simulator.records import (
    Attention,
    Dtype,
    Head,
    Mode,
    Optimizer,
    Weights,
    Workload,
    dtype_for,
)
from transformerbench.study.gpus import USUAL_GPUS, GpuList, prices_of
from transformerbench.study.settings import (
    AnyCase,
    Axis,
    Choices,
    FinalistSection,
    LoraModules,
    LoraRank,
)
from transformerbench.training.traits import PACKED_TRAINING, PLAIN_TRAINING, TRAINING_TRAITS

LARGEST_BATCH = 2**16
LONGEST = 2**21
BatchSize = Annotated[int, Field(gt=0, le=LARGEST_BATCH)]
Length = Annotated[int, Field(gt=0, le=LONGEST)]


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
    weights: Choices[Weights] | None = None
    lora_ranks: Axis[LoraRank] = [None]
    lora_modules: LoraModules = []
    new_tokens: Length | None = None
    gpus: GpuList = USUAL_GPUS
    engines: Choices[Literal[*TRAINING_TRAITS]] = [PLAIN_TRAINING, PACKED_TRAINING]  # type: ignore[valid-type]
    epoch_batch_sizes: Axis[BatchSize] | None = None
    epoch_length: Length | None = None
    measure: bool = True
    measured_modes: Choices[Mode] = ["training", "inference"]
    cpu_budget_mib: PositiveInt | None = None
    gpu_budget_mib: PositiveInt | None = None
    resolution: float = Field(default=0.03, ge=0, lt=1)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.gpus or self.measure):
            raise ValueError("there is nothing to do. List `gpus`, or set `measure: true`.")
        if unknown := set(self.epoch_batch_sizes or []) - set(self.batch_sizes):
            raise ValueError(f"`epoch_batch_sizes` has {min(unknown)}, which `batch_sizes` lacks.")
        if self.max_length and (self.epoch_length or 0) > self.max_length:
            raise ValueError("`epoch_length` is over `max_length`.")
        if self.new_tokens and (self.head != "causal-lm" or "inference" not in self.modes):
            raise ValueError("`new_tokens` needs `head: causal-lm`, and `inference` in `modes`.")
        if any(self.lora_ranks) and "training" not in self.modes:
            raise ValueError("`lora_ranks` needs `training` in `modes`.")
        if self.lora_modules and not any(self.lora_ranks):
            raise ValueError("`lora_modules` needs `lora_ranks`.")
        conflicts = [workload.conflict() for workload in self._workloads()]
        if any(conflicts) and not any(self.lora_ranks):
            raise ValueError(f"{next(filter(None, conflicts))}. Add `lora_ranks`.")
        return self

    def needs_device(self) -> bool:
        return self.measure

    def has_prices(self) -> bool:
        return bool(prices_of(self.gpus))

    def cells(self) -> int:
        return len(self.searches()) * len(self.batch_sizes) * (len(self.gpus) + self.measure)

    def searches(self) -> list[Search]:
        sizes = sorted(self.batch_sizes)
        possible = (workload for workload in self._workloads() if not workload.conflict())
        return [Search(workload=w, batch_sizes=sizes, max_length=self.max_length) for w in possible]

    def _workloads(self) -> list[Workload]:
        axes = self.dtypes, self.attentions, self.gradient_checkpointing, self.lora_ranks
        workloads = []
        held: Sequence[Weights | None] = self.weights or (None,)
        for mode, weights in product(self.modes, held):
            trains = mode == "training"
            workloads += [
                Workload(
                    mode=mode,
                    dtype=dtype_for(weights, dtype),
                    attention=attention,
                    head=self.head,
                    optimizer=self.optimizer if trains else "none",
                    gradient_checkpointing=checkpointing and trains,
                    weights=weights,
                    lora_rank=rank if trains else None,
                    lora_modules=tuple(self.lora_modules) if trains and rank else (),
                    new_tokens=None if trains else self.new_tokens,
                )
                for dtype, attention, checkpointing, rank in product(*axes)
            ]
        return list(dict.fromkeys(workloads))
