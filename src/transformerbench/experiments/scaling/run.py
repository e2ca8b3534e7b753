"""Scaling: the same steps on one process and on several, which must give the same losses."""

import math
from statistics import fmean

from transformerbench.experiments.scaling.config import ScalingJob
from transformerbench.experiments.scaling.records import (
    ParallelConfig,
    RankResult,
    Scaling,
    parallel_configs,
)
from transformerbench.measure.benchmark import fail_on, recording_failure
from transformerbench.measure.context import too_few_devices, worker_context
from transformerbench.measure.host import allowed_cores
from transformerbench.measure.ranks import call_ranks
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec

WORKER = "transformerbench.experiments.scaling.worker"
# Of each step's loss, and relative for the first gradients. AdamW would hide a wrong scale of
# the gradients from the losses.
TOLERANCE = {"fp32": 1e-3, "tf32": 0.1, "fp16": 0.1, "bf16": 0.2}


def measure_scaling(spec: Spec, progress: Progress) -> Scaling:
    job = ScalingJob.model_validate(spec.settings)
    with worker_context(spec, progress) as bench:
        # As with GPUs, every further process brings cores of its own.
        each = bench.with_threads(bench.target.threads // max(job.processes))
        workers, found = Workers(WORKER, bench.target.device), parallel_configs(spec.settings)
        result = Scaling(
            teams=found,
            length=job.length,
            threads=each.target.threads,
            cores=len(allowed_cores()),
        )
        result.other_gpu_processes = bench.other_gpu_processes
        for team in found:
            if lack := too_few_devices(bench.target, team.processes):
                team.status, team.reason = "skipped", lack
        unused: list[str] = []
        turns = [team for _ in range(job.repeats) for team in found]
        for turn, team in enumerate(turns):
            if team.status != "ok":
                continue
            progress.report(turn / len(turns), f"{team.strategy} on {team.processes} process(es)")
            with recording_failure(team):
                try:
                    shares = call_ranks(workers, team.processes, "train", each, job, team, unused)
                except KilledForMemoryError as error:
                    raise MemoryError(str(error)) from error
                unused = shares[0].unused if team is found[0] else unused
                _note(result, team, shares)
                _check(team, found[0], TOLERANCE[job.dtype])
    if found[0].status == "failed" or not any(team.status == "ok" for team in found):
        fail_on(found[0])
    return result


def _note(result: Scaling, team: ParallelConfig, shares: list[RankResult]) -> None:
    first = shares[0]
    result.length = first.length
    if first.other_cores is not None:
        result.other_cores = max(first.other_cores, result.other_cores or 0)
    if not team.step_seconds:
        team.losses = [sum(terms) for terms in zip(*(s.losses for s in shares), strict=True)]
        team.gradient_norms = first.gradient_norms
        spent = [s.communication_share for s in shares if s.communication_share is not None]
        team.communication_share = fmean(spent) if len(spent) == len(shares) else None
    team.step_seconds.append([max(step) for step in zip(*(s.seconds for s in shares), strict=True)])
    team.peak_mib = max(filter(None, [team.peak_mib, *(s.peak_mib for s in shares)]), default=None)


def _check(team: ParallelConfig, single: ParallelConfig, tolerance: float) -> None:
    if not all(map(math.isfinite, team.losses + team.gradient_norms)):
        team.status, team.reason = "failed", "its loss or gradients are not finite"
        team.losses, team.gradient_norms = [], []
    elif single.status == "ok":
        team.loss_error = max(abs(a - b) for a, b in zip(team.losses, single.losses, strict=True))
        gap = abs(team.gradient_norms[0] / single.gradient_norms[0] - 1)
        if max(team.loss_error, gap) > tolerance:
            team.status = "failed"
            team.reason = (
                f"it does not train as one process does: its losses are up to "
                f"{team.loss_error:.2g} off, and its first gradients {gap:.2%}"
            )
