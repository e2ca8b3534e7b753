"""The workload that is simulated, and what the simulator says about it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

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

    def words(self) -> str:
        precision = f"{self.dtype} weights" if self.half else self.dtype
        if self.optimizes:
            doing = f"training with {OPTIMIZERS[self.optimizer]}"
            precision = f"mixed {self.dtype}" if self.half else self.dtype
        else:
            doing = "inference" if self.mode == "inference" else "training without an optimizer"
        words = [doing, precision, f"{self.attention} attention", f"{self.head} head"]
        return ", ".join(words + ["gradient checkpointing"] * self.gradient_checkpointing)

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
    share: float  # of the advertised rate, that large matrix products reach
    basis: Basis
    source: str


class Change(BaseModel):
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
