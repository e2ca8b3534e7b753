"""The `inference` section."""

import os
import shutil
from importlib import metadata
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from transformerbench.study.settings import AnyCase, Axis, Choices, FinalistSection, RowLimit, Share

EngineName = Literal["single", "padded", "sorted", "packed", "compiled", "onnxruntime"]
Task = Literal["representations", "embeddings", "classification"]
EXTRA = {"onnx", "onnxruntime", "onnxruntime-gpu", "onnxscript"}


class InferenceSection(FinalistSection):
    measures = ("max_latency_ms", "max_memory_mib", "max_seconds", "max_cost")

    # Left out, it is `embeddings` for a model that has a recipe, and else `representations`.
    task: Annotated[Task, AnyCase] | None = None
    engines: Choices[EngineName] = ["padded", "packed"]
    dtypes: Choices[Literal["fp32", "tf32", "fp16", "bf16", "int8"]] = ["fp32"]
    force_dtypes: bool = False
    attentions: Choices[Literal["sdpa", "eager"]] = ["sdpa"]
    batch_sizes: Axis[PositiveInt] = [32]
    max_lengths: Axis[RowLimit] = [None]
    threads: Axis[PositiveInt] | None = None
    max_rows: RowLimit = None
    repeats: PositiveInt = 3
    requests: Annotated[
        NonNegativeInt | None, BeforeValidator(lambda v: None if v == "auto" else v)
    ] = None
    min_agreement: Share = 0.99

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
        return tools
