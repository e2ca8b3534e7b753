"""What a job's key covers."""

import ast
import re
import sys
from importlib import metadata

import pytest

from project import ROOT
from transformerbench.experiments.finetune.config import FinetuneSection
from transformerbench.experiments.frontier.config import FrontierSection
from transformerbench.experiments.generation.config import GenerationSection
from transformerbench.experiments.inference.config import InferenceSection
from transformerbench.experiments.kernels.config import KernelsSection
from transformerbench.experiments.profile.config import ProfileSection
from transformerbench.experiments.scaling.config import ScalingSection
from transformerbench.pipeline.keys import reachable
from transformerbench.pipeline.plan import LIBRARIES

SECTIONS = {"inference": InferenceSection, "profile": ProfileSection, "finetune": FinetuneSection}
SECTIONS |= {
    "frontier": FrontierSection,
    "generation": GenerationSection,
    "scaling": ScalingSection,
}
KEYED = LIBRARIES | {"gpt2_kernels": KernelsSection.libraries}
KEYED |= {step: section.libraries for step, section in SECTIONS.items()}
# These fetch, lock, store or watch, and no result depends on their version.
PLUMBING = {"filelock", "huggingface-hub", "nvidia-ml-py", "psutil", "pydantic"}


@pytest.fixture(scope="module")
def distributions():
    return metadata.packages_distributions()


@pytest.mark.parametrize("step", KEYED)
def test_every_library_that_a_job_imports_is_in_its_key(step, distributions):
    imported = set()
    for path in reachable(ROOT / "scripts" / f"run_{step}.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    imported -= {"onnx", "onnxruntime", "cuda"}  # in the settings of the jobs that use them
    others = imported - sys.stdlib_module_names - {"transformerbench", "compression", "backports"}
    needed = {re.sub("[_.]", "-", distributions[name][0].lower()) for name in others}
    assert needed - PLUMBING <= set(KEYED[step])


@pytest.mark.parametrize("step", SECTIONS)
def test_a_job_reaches_its_worker_and_no_other_sections_settings(step):
    files = reachable(ROOT / "scripts" / f"run_{step}.py")
    assert {f.stem for f in files if f.parent.name == "sections"} == {"__init__", step}
    assert {f.stem for f in files if f.stem.endswith("_worker")} == {f"{step}_worker"}
    assert not {f.parent.name for f in files} & {"analysis", "traces", "reporting", "cli"}
