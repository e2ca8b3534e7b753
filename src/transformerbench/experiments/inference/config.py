"""The `inference` section."""

import os
import shutil
from importlib import metadata

from pydantic import field_validator

from transformerbench.checkpoints.source import ModelPin
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.kernels.building import toolchain
from transformerbench.study.grid import InferenceGrid, InferenceSettings
from transformerbench.study.settings import FinalistSection, Settings, Share

# What `dtypes: auto` tries. It leaves int8 out on a GPU, where we have no fused kernels for it.
USUAL_DTYPES = {
    "cpu": ["fp32", "bf16", "int8"],
    "cuda": ["fp32", "fp16", "bf16"],
    "mps": ["fp32", "fp16"],
}


class HeadToHeadSettings(Settings):
    models: dict[str, ModelPin]  # numbered from 0, in the study's order
    repeats: int | None


class InferenceSection(InferenceGrid, FinalistSection):
    measures = ("max_latency_ms", "max_memory_mib", "max_seconds", "max_cost")

    min_agreement: Share = 0.99  # it is applied in aggregation, and so is in no job's key

    @field_validator("dtypes")
    @classmethod
    def _auto_alone(cls, dtypes: list[str]) -> list[str]:
        if "auto" in dtypes and dtypes[1:]:
            raise ValueError(
                "'auto' chooses the dtypes by itself. Give it alone, or list them all."
            )
        return dtypes

    def dtypes_by_engine(self, device: str) -> dict[str, list[str]]:
        """For `dtypes: auto`. Lower precisions are left to the fast engines, if there are any."""
        listed = [ENGINE_TRAITS[name] for name in self.engines]
        # `init` lists our own kernels for any device, so their absence needs no word in the report.
        kept = [each for each in listed if each.runs_on(device) or not each.own_kernels] or listed
        fast = [each for each in kept if not each.stock] or kept
        return {each.name: USUAL_DTYPES[device] if each in fast else ["fp32"] for each in kept}

    def job(self, task: str, device: str, tools: dict[str, object]) -> InferenceSettings:
        given = self.model_dump(include=set(InferenceGrid.model_fields))
        if self.automatic_dtypes:
            given["dtypes_by_engine"] = self.dtypes_by_engine(device)
        return InferenceSettings.model_validate(given | {"task": task, "tools": tools})

    def tools(self) -> dict[str, object]:
        """Slow, since it runs the compiler."""
        tools: dict[str, object] = {}
        for traits in map(ENGINE_TRAITS.__getitem__, self.engines):
            tools |= {n: d.version for n in traits.packages for d in metadata.distributions(name=n)}
            if traits.compiler == "C++":
                tools["compiler"] = bool(shutil.which(os.environ.get("CXX", "c++")))
            elif traits.compiler:
                tools["c_compiler"] = toolchain()
        return tools
