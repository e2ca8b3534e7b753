"""The memory and time that a job asks a cluster for. They are generous guesses, not predictions."""

import math

from transformerbench.study import estimates
from transformerbench.study.plan import Job, most_processes
from transformerbench.study.tickets import MOST_MINUTES

PROCESS_MB = 3000  # torch and Transformers, with a batch's activations
FIRST_MINUTES = 15
MARGIN = 5  # over the estimated time
KEEPING_GRADIENTS = (*estimates.TRAINING, "choose", "profile", "scaling")


def memory_mb(job: Job) -> int:
    spec = job.spec
    if not spec.target:
        in_memory = job.size * (20 if spec.step == "floors" else 1)
        return math.ceil(PROCESS_MB + in_memory / 1e6)
    on_cpu = spec.target.device == "cpu"
    if spec.step == "frontier" and on_cpu:
        return math.ceil(PROCESS_MB + 1.1 * (spec.settings["budget_mib"] or 4096))
    # Bytes in the host for each parameter: a few copies of it, or all that training keeps.
    each = 32 if on_cpu and spec.step in KEEPING_GRADIENTS else 16
    weights = each * estimates.size_of(spec).parameters / 1e6
    return math.ceil(most_processes(spec.settings) * (PROCESS_MB + weights))


def minutes(job: Job) -> int:
    return min(FIRST_MINUTES + math.ceil(MARGIN * estimates.seconds(job) / 60), MOST_MINUTES)
