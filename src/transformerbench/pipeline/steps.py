"""Steps and their jobs, and roughly what a job will take. Expect to be off threefold.

This is the only estimate of a job's time. The dry run prints it, a cluster is asked for a multiple
of it, and the progress monitor corrects it by the jobs that have finished.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from transformerbench.checkpoints.sizes import ModelSize, config_path, size_of
from transformerbench.checkpoints.source import WEIGHT_FILES, ModelPin, holds
from transformerbench.jobs.spec import Spec
from transformerbench.storage.files import beside_log
from transformerbench.study.sizing import row_tokens

# What any job that runs a model depends on.
MODEL_LIBRARIES = ("numpy", "safetensors", "torch", "transformers")
# Those of any job that makes folds and fits a classifier.
FITTERS = ("numpy", "regex", "safetensors", "scikit-learn", "scipy", "threadpoolctl")

CHARACTERS_PER_S = 2e6
THREAD_FLOPS_PER_S, MOST_THREADS = 50e9, 16
FLOPS_PER_S = {"cuda": 8e12, "mps": 1.5e12}  # of a modest one
IMPORT_SECONDS, WORKER_SECONDS = 8, 1.5
PROCESS_MB = 3000  # torch and Transformers, with a batch's activations
RECORD_BYTES = 2e4


class Cost(NamedTuple):
    seconds: float
    memory_mb: float = PROCESS_MB  # of the host; a generous guess, for a cluster
    disk_bytes: float = 0  # that it keeps in results/, besides its record
    cpus: int = 1  # that it needs at least, whatever the study's `threads`
    clocked_seconds: float = 0  # those of `seconds` that a quicker machine would not shorten


@dataclass(frozen=True)
class Step:
    """A kind of job. Its rule has its name, and its script is scripts/run_<name>.py."""

    name: str
    libraries: tuple[str, ...]  # whose versions its result depends on
    cost: Callable[["Job"], Cost]
    tables: tuple[str, ...] = ()  # that aggregation writes when the study has such a job
    needs_weights: bool = True  # of its model, which are fetched beforehand on a cluster
    decides: bool = False  # its results bear on which classifier wins
    reads_outputs: bool = False  # of the folds, beside the records that it reads
    publishes: bool = False  # its model is copied to results/models/
    # That its script imports by name, such as one method's. Its key covers these, and no others.
    modules: tuple[str, ...] = ()
    # Where a winner is made from its record: what that would take, given the step's own job.
    refit_seconds: Callable[["Job"], float] | None = None


@dataclass(frozen=True, eq=False)
class Job:
    step: Step
    spec: Spec
    record: Path  # the spec's, which is slow to work out again
    title: str
    rows: int = 0  # of its dataset
    row_characters: float = 0  # their mean length
    # Each file that it reads, with the job that writes that file.
    reads: tuple[tuple[Path, "Job"], ...] = ()

    @cached_property
    def cost(self) -> Cost:
        return self.step.cost(self)

    @cached_property
    def log(self) -> Path:
        """Its progress, its result in words and its failure lie beside it."""
        return beside_log(self.record, ".log")

    @property
    def characters(self) -> float:
        return self.rows * self.row_characters

    def row_tokens(self, max_length: int | None = None) -> float:
        return min(row_tokens(self.row_characters), max_length or math.inf)

    def tokens(self, max_rows: int | None = None, max_length: int | None = None) -> float:
        """In one pass over its dataset."""
        return min(self.rows, max_rows or self.rows) * self.row_tokens(max_length)


def text_cost(job: Job, start_seconds: float = 4, disk_bytes: float = 0, copies: int = 1) -> Cost:
    """Of a job that goes through its dataset's text, and holds `copies` of it."""
    return Cost(
        start_seconds + job.characters / CHARACTERS_PER_S,
        PROCESS_MB + copies * job.characters / 1e6,
        disk_bytes,
    )


def model_cost(
    job: Job,
    workers: int,
    work_seconds: float,
    trains: bool = False,
    processes: int = 1,
    clocked_seconds: float = 0,
) -> Cost:
    """Of a job that starts `workers` in turn, and holds its model in `processes` at once."""
    assert job.spec.target
    # Bytes in the host for each parameter: a few copies of it, or all that training keeps.
    each = 32 if trains and job.spec.target.device == "cpu" else 16
    return Cost(
        IMPORT_SECONDS + WORKER_SECONDS * workers + work_seconds + clocked_seconds,
        processes * (PROCESS_MB + each * model_size(job).parameters / 1e6),
        cpus=processes,
        clocked_seconds=clocked_seconds,
    )


def token_seconds(job: Job, size: ModelSize | None = None) -> float:
    """Of one token in a forward pass. A training step takes three times as long."""
    target = job.spec.target
    assert target
    on_cpu = THREAD_FLOPS_PER_S * min(target.threads, MOST_THREADS)
    return 2 * (size or model_size(job)).layers / FLOPS_PER_S.get(target.device, on_cpu)


def model_size(job: Job) -> ModelSize:
    """Of its model or, if it has none, of the largest that it chooses among or reads from."""
    pins = _own_models(job) or [pin for _, other in job.reads for pin in _own_models(other)]
    return max(map(size_of, pins), key=lambda size: size.layers, default=ModelSize(0, 0, 0))


def _own_models(job: Job) -> list[ModelPin]:
    return [job.spec.model] if job.spec.model else list(job.spec.candidates.values())


def download_bytes(jobs: Iterable[Job]) -> float:
    """Of the weights that the hub's cache lacks, taken to be in fp32."""
    pins = (pin.base or pin for job in jobs if job.step.needs_weights for pin in _own_models(job))
    wanted = {(p.repository, p.revision): p for p in pins if p.repository and not p.random_weights}
    total = 0.0
    for pin in wanted.values():
        config = config_path(pin)
        if not (config and holds(config.parent, WEIGHT_FILES)):
            total += 4 * size_of(pin).parameters
    return total
