"""The workload that is simulated, and what the simulator says about it."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator

from transformerbench.errors import Message
from transformerbench.simulator.catalogue import GpuSpec

Mode = Literal["training", "inference"]
Dtype = Literal["fp32", "tf32", "fp16", "bf16"]
Attention = Literal["sdpa", "eager"]
Head = Literal["classification", "masked-lm", "causal-lm"]
Optimizer = Literal["adamw", "sgd", "none"]
Weights = Literal["fp32", "bf16", "fp16", "nf4"]
OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD"}

Range = tuple[float, float, float]  # likely, low and high
Basis = Literal["calibrated", "assumed"]


def _names(given: object) -> object:
    """A table holds them between commas."""
    return given.replace(",", " ").split() if isinstance(given, str) else given or ()


class Workload(BaseModel, frozen=True):
    mode: Mode = "training"
    dtype: Dtype = "fp32"
    attention: Attention = "sdpa"
    head: Head = "classification"
    optimizer: Optimizer = "adamw"  # `none` in inference
    gradient_checkpointing: bool = False
    accumulates: bool = False  # gradients from earlier batches are there throughout
    weights: Weights | None = None  # by default, `dtype` and the optimizer decide
    lora_rank: int | None = None
    lora_modules: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()  # or peft's choice
    new_tokens: int | None = None  # that inference generates after each row

    @property
    def half(self) -> bool:
        return self.dtype in ("fp16", "bf16")

    @property
    def optimizes(self) -> bool:
        return self.mode == "training" and self.optimizer != "none"

    @property
    def held_in(self) -> str:
        """The weights' type. By default an optimizer gets fp32, and half precision is mixed."""
        return self.weights or (self.dtype if self.half and not self.optimizes else "fp32")

    @property
    def loaded_in(self) -> str:
        """The type of the weights that are not quantized. peft keeps them in fp32 for QLoRA."""
        if self.weights == "nf4":
            return "fp32" if self.mode == "training" else self.dtype
        return self.held_in

    @property
    def autocasts(self) -> bool:
        return self.half and (self.optimizes or self.loaded_in == "fp32")

    def conflict(self) -> Message | None:
        """Why its settings cannot be combined, if they cannot."""
        if self.weights in ("bf16", "fp16") and self.dtype != self.weights:
            return f"{self.weights} weights need the dtype {self.weights}"
        if self.weights == "nf4" and not self.half:
            return "nf4 weights need the dtype bf16 or fp16"
        frozen = {"nf4": self.mode == "training", "fp16": self.optimizes}.get(self.held_in)
        if frozen and not self.lora_rank:
            return f"{self.weights} weights can be trained only with LoRA"
        return None

    def words(self) -> Message:
        return (
            f"{self._work()}, {self._precision()}, {self.attention} attention, {self.head} head"
            + (", gradient checkpointing" if self.gradient_checkpointing else "")
        )

    def _work(self) -> Message:
        if self.new_tokens:
            return f"generating {self.new_tokens:,} token" + "s" * (self.new_tokens > 1)
        if self.mode == "inference":
            return "inference"
        if self.optimizes:
            return f"training with {OPTIMIZERS[self.optimizer]}{self._lora()}"
        return f"training without an optimizer{self._lora()}"

    def _lora(self) -> Message:
        modules = f" on {', '.join(self.lora_modules)}" if self.lora_modules else ""
        return f", LoRA of rank {self.lora_rank}{modules}" if self.lora_rank else ""

    def _precision(self) -> Message:
        if not self.half:
            return self.dtype
        if self.held_in == "nf4":
            return f"nf4 weights with {self.dtype}"
        return f"mixed {self.dtype}" if self.held_in == "fp32" else f"{self.dtype} weights"

    def but(self, **changes: object) -> "Workload":
        return self.model_copy(update=changes)


def dtype_for(weights: Weights | None, dtype: Dtype) -> Dtype:
    """The dtype in which such weights are multiplied, where `dtype` is only a wish."""
    if weights == "nf4":
        return dtype if dtype in ("fp16", "bf16") else "bf16"
    return weights if weights in ("fp16", "bf16") else dtype


class Memory(BaseModel):
    """At the moment when live tensors peak. The six parts add up to `used_mib`."""

    fits: bool
    allocated_mib: float  # live tensors, and cuBLAS's workspaces
    used_mib: float  # with the allocator's cache and the context
    weights_mib: float
    gradients_mib: float
    optimizer_mib: float
    activations_mib: float
    overhead_mib: float
    cache_mib: float = 0  # generation's keys and values


class Efficiency(BaseModel):
    share: float  # of the advertised FLOP/s, which large matmuls reach
    basis: Basis
    source: str


class Change(BaseModel):
    """A change of settings or of GPU with which a step would fit."""

    words: str
    used_mib: float
    barely: bool = False  # it leaves little memory to spare


class Bracket(BaseModel):
    """No length fits where `longest_fit` is 0. All that were tried do where none fails."""

    batch_size: int
    longest_fit: int
    shortest_failure: int | None = None


class Curve(BaseModel):
    """A step's cost at one batch size, for each of a list of lengths."""

    batch_size: int
    flops: list[float]
    seconds: list[Range]


class Fit(BaseModel):
    """The answer of `transformerbench fit` for one GPU. Times are in seconds."""

    gpu: GpuSpec
    workload: Workload  # as it ran, such as with eager attention if the model has no other
    memory: Memory
    step: Range
    prefill: Range | None  # of generation, until the first new token
    token: Range | None  # and the mean for each later one
    efficiency: Efficiency
    notes: list[str]
    longest_searched: int
    # These are searched for only where one GPU is asked about.
    longest_fit: int = 0
    changes: list[Change] = []  # each of which would fit, the smallest first
