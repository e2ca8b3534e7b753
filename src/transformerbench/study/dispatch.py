"""A planned job's command, and what it takes of this host or asks of a cluster."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from transformerbench.errors import UserError
from transformerbench.measure.worker import ON_CLUSTER
from transformerbench.results import files
from transformerbench.study import conda, demands
from transformerbench.study.machines import checked_gpu_model
from transformerbench.study.plan import Job, Plan, most_processes
from transformerbench.study.spec import Spec
from transformerbench.study.tickets import Ticket

AMOUNTS = {"mem_mb", "runtime"}
WITHOUT_WEIGHTS = ("tokenize", "predict")


@dataclass(frozen=True)
class Launch:
    """How Snakemake was started."""

    cluster: bool = False
    in_conda: bool = False
    dry: bool = False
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
        self.placing = sorted(named | {"slurm_partition", "gpu_model", "nodes"}) * launch.cluster
        # Data first, then the study's order, in which compared models run back to back.
        in_order = sorted(plan.jobs, key=lambda key: plan.jobs[key].spec.area != files.DATA)
        self._priorities = {key: rank for rank, key in enumerate(reversed(in_order))}

    def ticket(self, key: str) -> Ticket:
        job = self.plan.jobs[key]
        spec, paths = job.spec, [*job.spec.inputs.values(), *job.waits]
        own = self._resources.get(spec.target.machine, {}) if spec.target else {}
        threads, gpus = self._asked(spec) if self.launch.cluster else self._taken(spec)
        placement: dict[str, str | int] = self.launch.defaults | own
        if gpus and "slurm_partition" not in own and "gpu_partition" in placement:
            placement["slurm_partition"] = placement["gpu_partition"]
        if gpus:
            placement["nodes"] = 1  # or Slurm may spread a job's GPUs over several
        else:
            placement.pop("gpu_model", None)
        # A finished job forgets an input that is gone, or remaking that would rerun it.
        finished = spec.record.exists()
        return Ticket(
            title=job.title,
            command=self.command(spec),
            inputs=[str(path) for path in paths if not finished or path.exists()],
            priority=self._priorities.get(key, 0),
            threads=threads,
            gpus=gpus,
            mem_mb=own.get("mem_mb") or demands.memory_mb(job),
            minutes=own.get("runtime") or demands.minutes(job),
            placement={name: placement[name] for name in self.placing if name in placement},
        )

    def command(self, spec: Spec) -> list[str]:
        """The report is always made on this host, in its Python."""
        python, settings = sys.executable, []
        if spec.area != files.CURRENT and self.launch.in_conda:
            python, settings = "python", [f"PYTHONPATH={conda.FOLDER.resolve()}"]
        if spec.area != files.CURRENT and self.launch.cluster:
            settings += ["HF_HUB_OFFLINE=1", f"{ON_CLUSTER}=1"]
        script = str(self.plan.script(spec.step))
        prefix = ["env", *settings] if settings else []
        return [*prefix, python, "-P", script, spec.model_dump_json(exclude_defaults=True)]

    def _asked(self, spec: Spec) -> tuple[int, int]:
        """A cluster's CPUs and GPUs."""
        if not (target := spec.target):
            return 1, 0
        swept = spec.settings.get("threads") or []
        threads = max([target.threads, most_processes(spec.settings), *swept])
        return threads, target.gpus * (target.device == "cuda")

    def _taken(self, spec: Spec) -> tuple[int, int]:
        """Shares of `--cores` and of the `gpu` resource, so that timed jobs disturb no others."""
        cores, allowed = self.launch.cores, self.launch.gpus
        if not (target := spec.target):
            return 1, 0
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
        (
            pin.repository,
            pin.revision,
            pin.random_weights,
            job.spec.step not in WITHOUT_WEIGHTS,
        ): pin
        for job in due
        if (pin := job.spec.model) and pin.repository
    }
    for (*_, weights), pin in wanted.items():
        pin.fetch(weights)


def environment_of(root: Path, launch: Launch) -> Path:
    return conda.prepare(root) if launch.in_conda else root / conda.ENVIRONMENT
