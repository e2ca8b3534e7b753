"""What each inference engine can do. Planning and the report read this, so it imports no torch.

To add an engine, write its class and declare it here. A job that reaches this module has the code
of every engine in its key, so training must not reach it.
"""

from dataclasses import dataclass
from typing import Literal

from transformerbench.errors import Message, UnsupportedModelError

OutputKind = Literal["representations", "embeddings", "classification"]  # the public `task`
Attention = Literal["sdpa", "eager"]
FLOATS = ("fp32", "tf32", "fp16", "bf16")
DTYPES = (*FLOATS, "int8")
# The simplest engines that pad and that pack. The first, in fp32, is the baseline of a speed-up.
PLAIN_ENGINE, PACKED_ENGINE = "padded", "packed"


@dataclass(frozen=True)
class EngineTraits:
    name: str
    code: str  # its class
    message: Message  # what the report says of it, after its name
    cuda_code: str | None = None  # another class, for CUDA
    dtypes: dict[str, tuple[str, ...]] | None = None  # by device, unless it takes any anywhere
    stock: bool = False  # in fp32, it runs the model as it was loaded
    batches: bool = True
    packs: bool = False  # it computes no padding, and so has no eager attention
    own_kernels: bool = False  # ours, only for models that are known to keep their rows apart
    compiles: bool = False  # or exports the model, once for all processes of a job
    compiler: Literal["C", "C++"] | None = None  # that it needs
    packages: tuple[str, ...] = ()  # optional ones, which decide whether and how it runs
    auto_rank: int | None = None  # in the order in which `auto` tries engines, from the fastest

    @property
    def predicted_as(self) -> str:
        """The engine whose time on another GPU stands for its own."""
        return PACKED_ENGINE if self.packs else self.name

    @property
    def checked_as(self) -> str | None:
        """The engine that shows whether a model can be batched this way, if that is in doubt."""
        if self.own_kernels or not self.batches:
            return None
        return PACKED_ENGINE if self.packs else PLAIN_ENGINE

    def runs_on(self, device: str) -> bool:
        return not self.dtypes or device in self.dtypes

    def check(self, device: str, dtype: str, attention: str) -> None:
        if not self.runs_on(device):
            raise UnsupportedModelError(f"the {self.name} engine does not run on {device}")
        if self.dtypes and dtype not in self.dtypes[device]:
            raise UnsupportedModelError(f"the {self.name} engine has no {dtype} on {device}")
        if self.packs and attention == "eager":
            raise UnsupportedModelError(f"the {self.name} engine has only fused attention")


_DECLARED = (
    EngineTraits(
        "single",
        "transformerbench.engines.padded.Single",
        message="takes one row at a time",
        stock=True,
        batches=False,
        auto_rank=4,
    ),
    EngineTraits(
        PLAIN_ENGINE,
        "transformerbench.engines.padded.Padded",
        message="takes batches in the file's order and pads them to their longest row",
        stock=True,
    ),
    EngineTraits(
        "sorted",
        "transformerbench.engines.padded.Sorted",
        message="pads batches of rows sorted by length",
        stock=True,
        auto_rank=3,
    ),
    EngineTraits(
        PACKED_ENGINE,
        "transformerbench.engines.packed.Packed",
        message="computes no padding, and fuses its linear layers",
        packs=True,
        auto_rank=2,
    ),
    EngineTraits(
        "native",
        "transformerbench.engines.native.cpu.Native",
        message="runs packed rows through our own fused code, which a GPU replays from CUDA graphs",
        cuda_code="transformerbench.engines.native.gpu.GpuNative",
        dtypes={"cpu": ("fp32", "bf16", "int8"), "cuda": FLOATS},
        packs=True,
        own_kernels=True,
        compiler="C",
        packages=("triton",),
        auto_rank=1,
    ),
    # `auto` leaves these out, since compiling or exporting would take longer than most jobs.
    EngineTraits(
        "compiled",
        "transformerbench.engines.padded.Compiled",
        message="runs sorted batches under torch.compile",
        dtypes={"cpu": FLOATS, "cuda": FLOATS},
        compiles=True,
        compiler="C++",
    ),
    EngineTraits(
        "onnxruntime",
        "transformerbench.engines.onnx.OnnxEngine",
        message="runs sorted batches in ONNX Runtime",
        dtypes={"cpu": ("fp32", "int8"), "cuda": ("fp32", "tf32", "fp16")},
        compiles=True,
        packages=("onnx", "onnxruntime", "onnxruntime-gpu", "onnxscript"),
    ),
)
ENGINE_TRAITS = {traits.name: traits for traits in _DECLARED}
FASTEST_ENGINE = next(traits.name for traits in _DECLARED if traits.auto_rank == 1)
