"""Scaling: the same steps on one process and on several, which must give the same losses."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from transformerbench.experiments.scaling.config import ScalingSettings
from transformerbench.experiments.scaling.records import (
    SINGLE,
    ParallelConfig,
    RankResult,
    Scaling,
    parallel_configs,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import (
    Repeat,
    fail_on,
    highest,
    recording_failure,
    run_benchmark,
)
from transformerbench.measure.context import WorkerContext, too_few_devices, worker_context
from transformerbench.measure.host import allowed_cores
from transformerbench.measure.ranks import call_ranks
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress

WORKER = "transformerbench.experiments.scaling.worker"
# Of each step's loss, and relative for the first gradients. AdamW would hide a wrong scale of
# the gradients from the losses.
TOLERANCE = {"fp32": 1e-3, "tf32": 0.1, "fp16": 0.1, "bf16": 0.2}


def measure_scaling(spec: Spec, progress: Progress) -> Scaling:
    settings = ScalingSettings.model_validate(spec.settings)
    configs = parallel_configs(settings)
    with worker_context(spec, progress) as context:
        for config in configs:
            if lack := too_few_devices(context.target, config.processes):
                config.status, config.reason = "skipped", lack
        # As with GPUs, every further process brings cores of its own.
        threads = context.target.threads // max(settings.processes)
        launcher = _Launcher(context.with_threads(threads), settings, settings.length)
        result = run_benchmark(
            configs,
            launcher.check,
            launcher.time,
            settings.repeats,
            progress,
            check_alone=True,
            first_repeat=1,
        )
    single = result.cases[0]
    if single.status == "failed":  # then nothing has checked the others
        fail_on(single)
    return Scaling(
        teams=result.cases,
        length=launcher.length,
        threads=launcher.context.target.threads,
        cores=len(allowed_cores()),
        other_cores=highest([launcher.other_cores_in_checks, result.other_cores]),
        other_gpu_processes=context.other_gpu_processes,
    )


@dataclass
class _Launcher:
    """Every launch is timed. A configuration's first launch also gives the losses to check."""

    context: WorkerContext
    settings: ScalingSettings
    length: int  # which the model's limit may shorten
    single: ParallelConfig | None = None  # once it has run
    unused: list[str] = field(default_factory=list)  # the weights that its loss did not reach
    other_cores_in_checks: float | None = None

    def check(self, configs: list[ParallelConfig]) -> list[ParallelConfig]:
        (config,) = configs
        ranks = self._launch(config)
        self.length = ranks[0].length
        self.other_cores_in_checks = highest([self.other_cores_in_checks, ranks[0].other_cores])
        config.losses = [sum(terms) for terms in zip(*(r.losses for r in ranks), strict=True)]
        config.gradient_norms = ranks[0].gradient_norms
        shares = [r.communication_share for r in ranks if r.communication_share is not None]
        config.communication_share = fmean(shares) if len(shares) == len(ranks) else None
        if config.strategy == SINGLE:
            self.single, self.unused = config, ranks[0].unused
        _judge(config, self.single, TOLERANCE[self.settings.dtype])
        return [config]

    def time(self, configs: list[ParallelConfig], repeat: int) -> Repeat[ParallelConfig]:
        other_cores = []
        for config in configs:
            with recording_failure(config):
                other_cores.append(self._launch(config)[0].other_cores)
        return Repeat(configs, highest(other_cores))

    def _launch(self, config: ParallelConfig) -> list[RankResult]:
        workers = Workers(WORKER, self.context.target.device)
        given = (self.context, self.settings, config, self.unused)
        ranks: list[RankResult] = call_ranks(workers, config.processes, "train", *given)
        steps = zip(*(rank.seconds for rank in ranks), strict=True)
        config.step_seconds.append([max(step) for step in steps])
        config.peak_mib = highest([config.peak_mib, *(rank.peak_mib for rank in ranks)])
        return ranks


def _judge(config: ParallelConfig, single: ParallelConfig | None, tolerance: float) -> None:
    if not all(map(math.isfinite, config.losses + config.gradient_norms)):
        config.status, config.reason = "failed", "its loss or gradients are not finite"
        config.losses, config.gradient_norms = [], []
    elif single and single.status == "ok":
        config.loss_error = max(
            abs(a - b) for a, b in zip(config.losses, single.losses, strict=True)
        )
        gap = abs(config.gradient_norms[0] / single.gradient_norms[0] - 1)
        if max(config.loss_error, gap) > tolerance:
            config.status = "failed"
            config.reason = (
                f"it does not train as one process does: its losses are up to "
                f"{config.loss_error:.2g} off, and its first gradients {gap:.2%}"
            )
