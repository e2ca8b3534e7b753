"""The workload that is simulated, and what the simulator says about it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from transformerbench.errors import Message

Mode = Literal["training", "inference"]
Dtype = Literal["fp32", "tf32", "fp16", "bf16"]
Attention = Literal["sdpa", "eager"]
Head = Literal["classification", "masked-lm", "causal-lm"]
Optimizer = Literal["adamw", "sgd", "none"]
OPTIMIZERS = {"adamw": "AdamW", "sgd": "SGD"}

Basis = Literal["calibrated", "assumed"]


class Workload(BaseModel):
    model_config = ConfigDict(frozen=True)

    mode: Mode = "training"
    dtype: Dtype = "fp32"
    attention: Attention = "sdpa"
    head: Head = "classification"
    optimizer: Optimizer = "adamw"  # `none` in inference
    gradient_checkpointing: bool = False
    accumulates: bool = False  # gradients from earlier batches are there throughout

    @property
    def half(self) -> bool:
        return self.dtype in ("fp16", "bf16")

    @property
    def optimizes(self) -> bool:
        """With an optimizer, half precision is mixed. Without one, the weights are halved."""
        return self.mode == "training" and self.optimizer != "none"

    def words(self) -> Message:
        return (
            f"{self._task()}, {self._precision()}, {self.attention} attention, {self.head} head"
            + (", gradient checkpointing" if self.gradient_checkpointing else "")
        )

    def _task(self) -> Message:
        if self.optimizes:
            return "training with " + OPTIMIZERS[self.optimizer]
        return "inference" if self.mode == "inference" else "training without an optimizer"

    def _precision(self) -> Message:
        if not self.half:
            return self.dtype
        return f"mixed {self.dtype}" if self.optimizes else f"{self.dtype} weights"

    def but(self, **changes: object) -> "Workload":
        return self.model_copy(update=changes)


class Memory(BaseModel):
    """At the moment when live tensors peak. The five parts add up to `used_mib`."""

    fits: bool
    allocated_mib: float  # live tensors, and cuBLAS's workspaces
    used_mib: float  # with the allocator's cache and the context
    weights_mib: float
    gradients_mib: float
    optimizer_mib: float
    activations_mib: float
    overhead_mib: float


class Efficiency(BaseModel):
    share: float  # of the advertised FLOP/s, which large matmuls reach
    basis: Basis
    source: str


class Change(BaseModel):
    """A change of settings or of GPU with which a step would fit."""

    words: str
    used_mib: float


class Bracket(BaseModel):
    """No length fits where `longest_fit` is 0. All that were tried do where none fails."""

    batch_size: int
    longest_fit: int
    shortest_failure: int | None


class Fit(BaseModel):
    """One answer of `transformerbench fit`."""

    attention: str  # eager where the model has no other
    memory: Memory
    longest_fit: int
    longest_searched: int
    step_ms: tuple[float, float, float]  # likely, low and high
    efficiency: Efficiency
    changes: list[Change]  # each of which would fit, the smallest first
    notes: list[str]
