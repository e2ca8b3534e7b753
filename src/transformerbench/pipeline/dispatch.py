"""A planned job's command and environment, and the resources that it takes or requests."""

import math
import re
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Protocol

import yaml
from pydantic import BaseModel

from transformerbench.errors import UserError
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.worker import ON_CLUSTER
from transformerbench.pipeline.plan import Plan
from transformerbench.pipeline.steps import Job
from transformerbench.storage import files
from transformerbench.storage.files import LOGS, PACKAGE, write_text
from transformerbench.study.schema import checked_gpu_model

GROWTH = 2  # of memory and time, with each further try
FIRST_MINUTES = 15
MARGIN = 5  # over a job's estimated time
MOST_MINUTES = 12 * 60  # a job that asks for more than its partition's limit would wait for ever

AMOUNTS = {"mem_mb", "runtime"}

ENVIRONMENT = Path("envs", "environment.yaml")
REQUIREMENTS = Path("envs", "requirements.txt")
CONDA_FOLDER = Path(".snakemake", "transformerbench")


class JobRequest(BaseModel):
    title: str
    command: list[str]
    inputs: list[str]
    due: bool  # if not, it has a valid result, and its inputs' file times say nothing
    priority: int
    threads: int
    gpus: int
    mem_mb: int
    minutes: int
    placement: dict[str, str | int]  # partition, account and the like, as Snakemake's resources


class Keyed(Protocol):
    """A rule's wildcards."""

    key: str


def request_path(key: str) -> Path:
    return LOGS / "requests" / f"{key}.request"


def stored_request(key: str) -> JobRequest:
    return JobRequest.model_validate_json(request_path(key).read_bytes())


class JobRequests:
    """Each method answers one directive of a rule. `placing` names all keys of any placement."""

    def __init__(self, find: Callable[[str], JobRequest], placing: Iterable[str] = ()) -> None:
        self.of = cache(find)
        self.placement = {name: partial(self._placed, name) for name in placing}

    def title(self, wildcards: Keyed) -> str:
        return self.of(wildcards.key).title

    def command(self, wildcards: Keyed) -> list[str]:
        return self.of(wildcards.key).command

    def priority(self, wildcards: Keyed) -> int:
        return self.of(wildcards.key).priority

    def threads(self, wildcards: Keyed) -> int:
        return self.of(wildcards.key).threads

    def gpus(self, wildcards: Keyed) -> int:
        return self.of(wildcards.key).gpus

    def mem_mb(self, wildcards: Keyed, attempt: int) -> int:
        return int(self.of(wildcards.key).mem_mb * GROWTH ** (attempt - 1))

    def minutes(self, wildcards: Keyed, attempt: int) -> int:
        first = self.of(wildcards.key).minutes  # over the limit only if the study says so
        return int(min(first * GROWTH ** (attempt - 1), max(first, MOST_MINUTES)))

    def _placed(self, name: str, wildcards: Keyed) -> str | int | None:
        return self.of(wildcards.key).placement.get(name)


@dataclass(frozen=True)
class Launch:
    """How Snakemake was started."""

    cluster: bool = False
    in_conda: bool = False
    dry: bool = False
    quiet: bool = False  # Snakemake's own output stays off the terminal
    cores: int = 1
    gpus: int | None = None  # of `--resources`
    defaults: dict[str, str] = field(default_factory=dict)  # a profile's `default-resources`


class Dispatcher:
    def __init__(self, plan: Plan, launch: Launch) -> None:
        self.plan, self.launch = plan, launch
        if launch.cluster and (model := launch.defaults.get("gpu_model")):
            try:
                checked_gpu_model(model)
            except ValueError as error:
                raise UserError(f"gpu_model, in the profile's default-resources: {error}") from None
        self._resources = {
            machine.name: machine.resources.model_dump(exclude_none=True)
            for machine in plan.study.machines
            if machine.resources
        }
        named = {key for own in self._resources.values() for key in own} - AMOUNTS
        self.placing = (
            sorted(named | {"slurm_partition", "gpu_model", "nodes"}) if launch.cluster else []
        )
        # Data first, then the study's order, in which compared models run back to back.
        in_order = sorted(plan.jobs, key=lambda key: plan.jobs[key].spec.area != files.DATA)
        self._priorities = {key: rank for rank, key in enumerate(reversed(in_order))}

    def request(self, key: str, due: Collection[Job]) -> JobRequest:
        job = self.plan.jobs[key]
        target = job.spec.target
        own = self._resources.get(target.machine, {}) if target else {}
        threads, gpus = 1, 0
        if target and self.launch.cluster:
            threads = max(target.threads, job.cost.cpus)
            gpus = target.gpus if target.device == "cuda" else 0
        elif target:
            threads, gpus = self._taken(target)
        placement: dict[str, str | int] = self.launch.defaults | own
        if gpus:
            placement["nodes"] = 1  # or Slurm may spread a job's GPUs over several
            if "slurm_partition" not in own and "gpu_partition" in placement:
                placement["slurm_partition"] = placement["gpu_partition"]
        else:
            placement.pop("gpu_model", None)
        # Snakemake runs a job below a due one only through an input that is not `ancient`, forced
        # or not. So a due job has plain inputs, and a finished job none that will be made again.
        inputs = [
            str(path)
            for path, writer in job.reads
            if job in due or (writer not in due and path.exists())
        ]
        minutes = FIRST_MINUTES + math.ceil(MARGIN * job.cost.seconds / 60)
        return JobRequest(
            title=job.title,
            command=self.command(job.spec),
            inputs=inputs,
            due=job in due,
            priority=self._priorities[key],
            threads=threads,
            gpus=gpus,
            mem_mb=own.get("mem_mb") or math.ceil(job.cost.memory_mb),
            minutes=own.get("runtime") or min(minutes, MOST_MINUTES),
            placement={name: placement[name] for name in self.placing if name in placement},
        )

    def command(self, spec: Spec) -> list[str]:
        python, settings = sys.executable, []
        if self.launch.in_conda and not spec.is_report:
            python, settings = "python", [f"PYTHONPATH={CONDA_FOLDER.resolve()}"]
        if self.launch.cluster and not spec.is_report:
            settings += ["HF_HUB_OFFLINE=1", f"{ON_CLUSTER}=1"]
        script = str(self.plan.script(spec.step))
        prefix = ["env", *settings] if settings else []
        return [*prefix, python, "-P", script, spec.model_dump_json(exclude_defaults=True)]

    def _taken(self, target: Target) -> tuple[int, int]:
        """Shares of `--cores` and of the `gpu` resource, so that timed jobs disturb no others."""
        cores, allowed = self.launch.cores, self.launch.gpus
        if target.device != "cuda":
            return cores, allowed or 0
        together = max(1, min(allowed or 1, self.plan.lock.gpus))
        taken = min(target.gpus, together)
        # With fewer cores than GPUs that is none, and only the GPUs limit the jobs.
        return cores * taken // together, taken * max(1, (allowed or 1) // together)

    def check(self, due: list[Job]) -> None:
        timed = next((job.spec.target for job in due if job.spec.target), None)
        if timed and timed.named and not self.launch.cluster:
            raise UserError(
                f"The study's `machines` are a cluster's, and a time from this host must not pass "
                f"for {timed.machine}'s. Run with --profile profiles/slurm, or leave `machines` "
                "out and join the results of several hosts with `transformerbench compare`."
            )


def fetch_models(due: list[Job]) -> None:
    """For nodes that have no network."""
    wanted = {
        (pin.model_dump_json(), job.step.needs_weights): pin
        for job in due
        if (pin := job.spec.model) and (pin.repository or pin.base) and not pin.finalist
    }
    for (_, weights), pin in wanted.items():
        pin.fetch(weights)
    for pin in (pin for job in due for pin in job.spec.candidates.values() if not pin.finalist):
        with suppress(UserError, OSError):  # the job goes on without it, and says so
            pin.for_output("embeddings").fetch(weights=True)


def pinned_versions(root: Path) -> dict[str, str]:
    """What the environment holds, whatever the submitting Python has."""
    text = "".join((root / name).read_text("utf-8") for name in (ENVIRONMENT, REQUIREMENTS))
    pins = re.findall(r"^(?:  - )?([\w.-]+)==?([\w.]+)", text, re.MULTILINE)
    return {re.sub("[_.]", "-", name).lower(): version for name, version in pins}


def prepare_environment(root: Path) -> Path:
    """Snakemake copies an environment's file away from its requirements, so this one holds them.

    The link beside it lends the jobs this package, and none of the libraries around it.
    """
    environment = yaml.safe_load((root / ENVIRONMENT).read_bytes())
    lines = (root / REQUIREMENTS).read_text("utf-8").splitlines()
    environment["dependencies"][-1]["pip"] = [line for line in lines if line[:1].isalpha()]
    write_text(prepared_environment(), yaml.safe_dump(environment))
    if (link := CONDA_FOLDER / PACKAGE.name).resolve() != PACKAGE:
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE)
    return prepared_environment()


def prepared_environment() -> Path:
    return (CONDA_FOLDER / ENVIRONMENT.name).resolve()
