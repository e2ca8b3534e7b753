"""The measured frontier: real steps in a fresh process for each length that is tried."""

import os
import platform
from functools import partial

import psutil

from transformerbench.errors import UserError
from transformerbench.experiments.frontier.records import (
    CPU_BUDGET_MIB,
    FrontierJob,
    MeasuredFrontier,
    MemoryProbe,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.context import WorkerContext, worker_context
from transformerbench.measure.gpu import MIB
from transformerbench.measure.worker import OverBudgetError, Workers
from transformerbench.simulator.memory import bracket
from transformerbench.simulator.records import Bracket
from transformerbench.storage.progress import Progress

WORKER = "transformerbench.experiments.frontier.worker"
CPU_BUDGET_SHARE = 0.25  # of the host's memory, that the default budget takes at most
# A resident set goes on creeping up after the first steps, as the heap fragments.
CPU_HEADROOM = 0.05
ALLOCATOR_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
NEARLY_FULL = 0.75
SPILL_SLOWDOWN = 3


def measure_frontier(spec: Spec, progress: Progress) -> MeasuredFrontier:
    assert spec.target
    job = FrontierJob.model_validate(spec.settings)
    if spec.target.device == "mps":
        reason = "MPS has no limit of its own, and keeps no peak"
        return MeasuredFrontier(status="skipped", reason=reason)
    with worker_context(spec, progress) as context:
        prober = _Prober(context, job, progress)
        if prober.result.status == "ok":
            prober.search()
    return prober.result


def spilled(probe: MemoryProbe, earlier: list[MemoryProbe]) -> bool:
    """Windows' drivers page a full GPU out to the host, and go on at a fraction of the speed.

    That shows as more memory than the GPU had, or as a step far slower than its size explains.
    """
    assert probe.used_mib and probe.room_mib and probe.reserved_mib and probe.step_seconds
    if probe.reserved_mib + probe.context_mib > probe.room_mib:
        return True
    # No step's time grows faster than its rows, or than the square of its length.
    bounds = [
        other.step_seconds
        * max(1, probe.batch_size / other.batch_size)
        * max(1, probe.length / other.length) ** 2
        for other in earlier
        if other.step_seconds and not other.failure
    ]
    slow = bool(bounds) and probe.step_seconds > SPILL_SLOWDOWN * min(bounds)
    return slow and probe.used_mib > NEARLY_FULL * probe.room_mib


class _Prober:
    """Searches for each batch size's longest length, starting from the predicted one."""

    def __init__(self, context: WorkerContext, job: FrontierJob, progress: Progress) -> None:
        self.context, self.job, self.progress = context, job, progress
        self.cuda = context.target.device == "cuda"
        self.may_spill = self.cuda and "microsoft" in platform.release().lower()  # WSL
        self.allowance: float | None = None  # what torch may reserve, under a budget on CUDA
        self.workers = Workers(WORKER, context.target.device, shares_imports=False)
        self.result: MeasuredFrontier = self.workers.call("describe", context, job)
        self.result.other_gpu_processes = context.other_gpu_processes

    def search(self) -> None:
        job, result, longest = self.job, self.result, self.result.longest_searched
        assert longest
        result.budgeted = not self.cuda or job.budget_mib is not None
        smallest = self._settle_capacity()
        if smallest.failure:
            result.brackets = [
                Bracket(batch_size=rows, longest_fit=0, shortest_failure=1)
                for rows in job.batch_sizes
            ]
            return
        predicted: list[Bracket] = self.workers.call(
            "predicted_frontier", self.context, job, result, smallest
        )
        result.predicted = predicted if self.cuda else []
        guesses, bias = {found.batch_size: found.longest_fit for found in predicted}, 1.0
        for rows in job.batch_sizes:
            guess = guesses.get(rows, longest)
            start = guess if guess == longest else round(bias * guess)
            if self.may_spill and start > 1 and len(result.probes) == 1:
                self.probe(rows, start // 2)  # a normal step time, by which to tell a spill
            fit, failure = bracket(partial(self.fits, rows), start, longest, job.resolution)
            result.brackets.append(
                Bracket(batch_size=rows, longest_fit=fit, shortest_failure=failure)
            )
            if fit and 0 < guess < longest:
                bias = fit / guess

    def _settle_capacity(self) -> MemoryProbe:
        """Returns the smallest step, which shows what is there besides tensors."""
        result, budget = self.result, self.job.budget_mib
        if not self.cuda:
            result.capacity_mib = _cpu_budget(budget)
            return self.probe(1, 1)
        result.allocator_settings = next(filter(None, map(os.getenv, ALLOCATOR_SETTINGS)), None)
        smallest = self.probe(1, 1)
        assert smallest.room_mib
        result.capacity_mib = budget or smallest.room_mib
        if budget and budget > smallest.room_mib:
            raise UserError(
                f"`gpu_budget_mib` is {budget:,.0f}, but the GPU has "
                f"{smallest.room_mib:,.0f} MiB free."
            )
        if budget and smallest.used_mib and smallest.reserved_mib:
            self.allowance = budget - (smallest.used_mib - smallest.reserved_mib)
            if smallest.used_mib > budget:
                smallest.failure = "over the budget"
        return smallest

    def fits(self, rows: int, length: int) -> bool:
        tried = (p for p in self.result.probes if (p.batch_size, p.length) == (rows, length))
        return not (next(tried, None) or self.probe(rows, length)).failure

    def probe(self, rows: int, length: int) -> MemoryProbe:
        result, probe = self.result, MemoryProbe(batch_size=rows, length=length)
        done = len(result.brackets) / len(self.job.batch_sizes)
        self.progress.report(max(done, 0.01), f"trying batch {rows} at length {length}")
        limit = None if self.cuda else result.capacity_mib
        try:
            probe = self.workers.call(
                "take_steps", self.context, self.job.workload, probe, self.allowance, most_mib=limit
            )
        except OverBudgetError:
            probe.failure = "over the budget"
        if limit and probe.used_mib and probe.used_mib > limit * (1 - CPU_HEADROOM):
            probe.failure = "over the budget" if probe.used_mib > limit else "too near the budget"
        if self.may_spill and not probe.failure and spilled(probe, result.probes):
            probe.failure = "spilled into host memory"
        result.probes.append(probe)
        return probe


def _cpu_budget(asked: float | None) -> float:
    host = psutil.virtual_memory()
    budget = asked or min(CPU_BUDGET_MIB, 1024 * round(host.total / MIB / 1024) * CPU_BUDGET_SHARE)
    if budget > host.available / MIB:
        raise UserError(
            f"The budget of {budget:,.0f} MiB is over the {host.available / MIB:,.0f} MiB that the "
            "host has free. Lower `cpu_budget_mib`, or close other programs."
        )
    return budget
