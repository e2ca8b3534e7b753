"""The jobs that record a profile, and those that analyse a trace which the study lists."""

from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.profile.config import (
    ProfileSection,
    ProfileSettings,
)
from transformerbench.pipeline.plan import Experiment, Plan
from transformerbench.pipeline.steps import (
    MODEL_LIBRARIES,
    Cost,
    Job,
    Step,
    model_cost,
    token_seconds,
)
from transformerbench.traces.records import TraceJob

TABLES = ("profiles", "breakdown", "roofline", "operators", "kernels")
TRACE_BYTES = 1e6


def _cost(job: Job) -> Cost:
    settings = ProfileSettings.model_validate(job.spec.settings)
    rows = settings.max_rows or settings.batch_size
    seconds = 12 * rows * job.row_tokens() * token_seconds(job)
    return model_cost(job, 1, seconds, trains=True)._replace(disk_bytes=TRACE_BYTES)


PROFILE = Step("profile", (*MODEL_LIBRARIES, "tokenizers"), _cost, tables=TABLES)
TRACE = Step("trace", ("numpy",), lambda _: Cost(3), tables=(*TABLES, "side_by_side"))


def add_jobs(plan: Plan) -> None:
    for name, pin in plan.lock.traces.items():
        plan.add(TRACE, settings=TraceJob(sha256=pin.sha256), trace=name, source=pin.path)
    section = plan.study.section(ProfileSection)
    if section or any(trace.here for trace in plan.study.traces):
        plan.measure_peaks(plan.targets)
    if not section:
        return
    grid = section.jobs()
    lightest = min(grid, key=_weight)
    for subject in plan.subjects(section):
        for settings in grid:
            plan.add(
                PROFILE, settings=settings, must_work=settings is lightest, **subject._asdict()
            )


def _weight(settings: ProfileSettings) -> tuple[float, ...]:
    """Orders the jobs by how likely they are to run out of memory."""
    pads = not ENGINE_TRAITS[settings.engine].packs
    return settings.mode == "training", settings.batch_size, pads


EXPERIMENT = Experiment(
    name="profile",
    section=ProfileSection,
    steps=(PROFILE, TRACE),
    plan=add_jobs,
    analyses=("transformerbench.experiments.profile.analysis",),
)
