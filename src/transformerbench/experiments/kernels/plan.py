"""The kernels' jobs. C runs on a machine's CPU, whatever the study's device. MPS has no kernels."""

from importlib import metadata

from transformerbench.experiments.kernels.config import (
    CompileJob,
    FeedforwardJob,
    Gpt2Settings,
    KernelsSection,
)
from transformerbench.kernels import building
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import MODEL_LIBRARIES, Cost, Job, Step, model_cost, model_size
from transformerbench.storage import files

NVRTC = ("cuda-bindings", "nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")
SCALAR_FLOPS_PER_S, BYTES_PER_S = 2e9, 15e9


def _gpt2_cost(job: Job) -> Cost:
    settings = Gpt2Settings.model_validate(job.spec.settings)
    parameters = model_size(job).parameters
    processes, seconds = 1 + settings.repeats, 2000 * parameters / BYTES_PER_S
    if "scalar" in settings.versions:
        tokens = sum(settings.tokens) + len(settings.tokens) * settings.new_tokens
        seconds += processes * 2 * parameters * tokens / SCALAR_FLOPS_PER_S
    return model_cost(job, 3 * processes, seconds)


def _feedforward_cost(job: Job) -> Cost:
    assert job.spec.target
    settings = FeedforwardJob.model_validate(job.spec.settings)
    processes, seconds = 1 + settings.repeats, 0.05 * settings.cells()
    if job.spec.target.device == "cpu":
        weights = sum(width**2 for width in settings.widths) * sum(settings.depths)
        seconds += 6 * weights * sum(settings.batch_sizes) / SCALAR_FLOPS_PER_S
    return model_cost(job, processes, processes * seconds)


COMPILE = Step("compile", ("numpy",), lambda _: Cost(3))
GPT2 = Step("gpt2_kernels", (*MODEL_LIBRARIES, "tokenizers"), _gpt2_cost, tables=("gpt2_kernels",))
FEEDFORWARD = Step(
    "feedforward", MODEL_LIBRARIES, _feedforward_cost, tables=("feedforward", "saxpy", "crossovers")
)


def add_jobs(plan: Plan) -> None:
    if not (section := plan.study.section(KernelsSection)):
        return
    sources = CompileJob(sources=building.sources_digest(), compiler=building.toolchain())
    for target in plan.targets:
        cpu, inputs = target.model_copy(update={"device": "cpu"}), {}
        if section.gpt2 or target.device != "cuda":
            anyone = cpu.model_copy(update={"seed": 0, "threads": 1})
            inputs["built"] = plan.add(COMPILE, settings=sources, target=anyone).record
        if section.gpt2:
            plan.measure_peaks([cpu])
            for model in plan.study.models_of(section):
                plan.add(GPT2, settings=section.gpt2, model=model.name, target=cpu, inputs=inputs)
        if section.feedforward and target.device == "cuda":
            job = FeedforwardJob(
                **vars(section.feedforward),
                source=files.file_sha256(building.CUDA_SOURCE),
                nvrtc=[one.version for name in NVRTC for one in metadata.distributions(name=name)],
            )
            plan.add(FEEDFORWARD, settings=job, target=target)
        elif section.feedforward:
            plan.add(FEEDFORWARD, settings=section.feedforward, target=cpu, inputs=inputs)


EXPERIMENT = Experiment(
    name="kernels",
    section=KernelsSection,
    steps=(COMPILE, GPT2, FEEDFORWARD),
    plan=add_jobs,
    analyses=(
        "transformerbench.experiments.kernels.gpt2_analysis",
        "transformerbench.experiments.kernels.feedforward_analysis",
    ),
)
