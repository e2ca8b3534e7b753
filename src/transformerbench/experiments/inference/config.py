"""The `inference` section."""

import os
import shutil
from importlib import metadata
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt, field_validator

from transformerbench.kernels.building import toolchain
from transformerbench.measure.settling import FEWEST_PROCESSES
from transformerbench.study.settings import AnyCase, Axis, Choices, FinalistSection, RowLimit, Share

EngineName = Literal["single", "padded", "sorted", "packed", "native", "compiled", "onnxruntime"]
Task = Literal["representations", "embeddings", "classification"]
EXTRA = {"onnx", "onnxruntime", "onnxruntime-gpu", "onnxscript"}
STOCK_ENGINES = ("single", "padded", "sorted")  # in fp32, they run the model as it was loaded
# What `dtypes: auto` tries. It leaves int8 out on a GPU, where we have no fused kernels for it.
USUAL_DTYPES = {
    "cpu": ["fp32", "bf16", "int8"],
    "cuda": ["fp32", "fp16", "bf16"],
    "mps": ["fp32", "fp16"],
}
NoneIfAuto = BeforeValidator(lambda value: None if value == "auto" else value)


class InferenceSection(FinalistSection):
    measures = ("max_latency_ms", "max_memory_mib", "max_seconds", "max_cost")

    # Left out, it is `embeddings` for a model that has a recipe, and else `representations`.
    task: Annotated[Task, AnyCase] | None = None
    engines: Choices[EngineName] = ["padded", "packed"]
    dtypes: Choices[Literal["auto", "fp32", "tf32", "fp16", "bf16", "int8"]] = ["fp32"]
    force_dtypes: bool = False
    attentions: Choices[Literal["sdpa", "eager"]] = ["sdpa"]
    batch_sizes: Axis[PositiveInt] = [32]
    max_lengths: Axis[RowLimit] = [None]
    threads: Axis[PositiveInt] | None = None
    max_rows: RowLimit = None
    repeats: Annotated[PositiveInt | None, NoneIfAuto] = None
    requests: Annotated[NonNegativeInt | None, NoneIfAuto] = None
    min_agreement: Share = 0.99

    @field_validator("dtypes")
    @classmethod
    def _auto_alone(cls, dtypes: list[str]) -> list[str]:
        if "auto" in dtypes and dtypes[1:]:
            raise ValueError(
                "'auto' chooses the dtypes by itself. Give it alone, or list them all."
            )
        return dtypes

    @property
    def fewest_repeats(self) -> int:
        return self.repeats or FEWEST_PROCESSES

    def dtypes_by_engine(self, device: str) -> dict[str, list[str]]:
        """For `dtypes: auto`. Lower precisions are left to the fast engines, if there are any."""
        engines = [e for e in self.engines if e != "native" or device != "mps"] or self.engines
        fast = [engine for engine in engines if engine not in STOCK_ENGINES] or engines
        return {engine: USUAL_DTYPES[device] if engine in fast else ["fp32"] for engine in engines}

    def jobs(self) -> list[dict[str, Any]]:
        """The threshold is applied in aggregation."""
        (settings,) = super().jobs()
        del settings["min_agreement"]
        return [settings | {"tools": self._tools()}]

    def _tools(self) -> dict[str, object]:
        """Whatever can cause a skip is in the key."""
        tools: dict[str, object] = {}
        if "onnxruntime" in self.engines:
            tools |= {n: d.version for n in sorted(EXTRA) for d in metadata.distributions(name=n)}
        if "compiled" in self.engines:
            tools["compiler"] = bool(shutil.which(os.environ.get("CXX", "c++")))
        if "native" in self.engines:
            tools["c_compiler"] = toolchain()
            tools["triton"] = [each.version for each in metadata.distributions(name="triton")]
        return tools
