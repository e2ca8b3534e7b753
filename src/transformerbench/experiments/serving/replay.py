"""Serving on GPUs that are not here: the same kind of arrivals, over predicted batch times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from transformerbench.checkpoints.config import load_config
from transformerbench.errors import UnsupportedModelError
from transformerbench.experiments.serving.config import ReplayJob
from transformerbench.experiments.serving.records import (
    CapacityForecast,
    MeasuredCapacity,
    Replayed,
    Setting,
    Trial,
)
from transformerbench.experiments.serving.search import CURVE_SHARES, highest_rate
from transformerbench.experiments.serving.served import served_model
from transformerbench.experiments.serving.traffic import (
    LATE_SHARE,
    judged,
    poisson_arrivals,
    replay,
)
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import recording_status
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.memory import fits
from transformerbench.simulator.predictor import HOST_SPREAD, Predictor
from transformerbench.simulator.records import Workload
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record

FEWEST_REQUESTS, MOST_REQUESTS = 3000, 40_000
RESOLUTION = 1.02
LEAST_LONGEST = 128  # tokens; traces of fewer could not be interpolated

Floats = NDArray[np.float64]
Times = Callable[[Sequence[float]], float]  # the seconds of a batch, from the sizes of its rows


@dataclass
class BatchTimes:
    """A batch's seconds on one GPU, from the FLOPs that each of its rows would take."""

    flops: Floats
    seconds: Floats  # by rows from 1, and then by the length that has each of `flops`
    host_seconds: float
    packs: bool

    def __call__(self, rows: Sequence[float]) -> float:
        typical = sum(rows) / len(rows) if self.packs else max(rows)
        on_gpu = np.interp(typical, self.flops, self.seconds[len(rows) - 1])
        return float(on_gpu) + len(rows) * self.host_seconds


def replay_serving(spec: Spec, progress: Progress) -> Replayed:
    job, result = ReplayJob.model_validate(spec.settings), Replayed()
    measured = read_record(spec.inputs["measured"], MeasuredCapacity).result
    if not measured.lengths:  # TF-IDF needs no GPU, and a failure is reported already
        return result
    with recording_status(result):
        progress.report(0, "tracing a batch")
        served = served_model(spec, job, weights=False)
        remote_code = served.options["trust_remote_code"]
        config = load_config(served.encoders[0], remote_code)
        if config.is_encoder_decoder:
            raise UnsupportedModelError("serving is not predicted for encoder-decoder models")
        # What is exact here stays exact there. A GPU's usual lower precision is fp16.
        exact = measured.options.get("dtype", "fp32") == "fp32"
        workload = Workload(mode="inference", optimizer="none", dtype="fp32" if exact else "fp16")
        predictor = Predictor(config, workload, max(LEAST_LONGEST, *measured.lengths), remote_code)
        result.engine, result.dtype = "packed" if predictor.packs else "padded", workload.dtype
        for done, gpu in enumerate(job.gpus):
            progress.report((done + 1) / (len(job.gpus) + 1), f"replaying on the {gpu.name}")
            result.forecasts.append(_forecast(predictor, gpu, job, measured))
    return result


def _forecast(
    predictor: Predictor, gpu: GpuSpec, job: ReplayJob, measured: MeasuredCapacity
) -> CapacityForecast:
    if lack := gpu.lacks(predictor.workload.dtype):
        return CapacityForecast(gpu=gpu, status="skipped", reason=lack)
    at, longest = predictor.recordings(gpu).at, max(measured.lengths)
    each = measured.rows_per_request
    if not (sizes := [size for size in job.batch_sizes if fits(at(each * size, longest), gpu)]):
        reason = f"a batch of {job.batch_sizes[0]} is predicted not to fit"
        return CapacityForecast(gpu=gpu, status="out_of_memory", reason=reason)
    lengths = predictor.curve_lengths([gpu])
    most_rows = each * sizes[-1]
    traced = sorted({most_rows, *(2**power for power in range(most_rows.bit_length()))})
    curves = [predictor.curve(gpu, rows, lengths) for rows in traced]
    flops, by_traced = np.array(curves[0].flops), np.array([curve.seconds for curve in curves])
    every = each * np.arange(1, sizes[-1] + 1)
    seconds = np.apply_along_axis(lambda column: np.interp(every, traced, column), 0, by_traced)
    likely, quickest, slowest = (
        BatchTimes(flops, seconds[..., end], host * measured.host_seconds, predictor.packs)
        for end, host in enumerate((1, 1 / HOST_SPREAD, HOST_SPREAD))
    )
    rows = np.interp(measured.lengths, lengths, flops)
    forecast = capacity(gpu, job, rows, sizes, likely)
    forecast.basis = predictor.efficiency(gpu).basis
    ends = (_best(job, rows, sizes, times) for times in (slowest, quickest))
    low, high = (trial.rate if trial else 0 for trial in ends)
    rate = forecast.highest.rate if forecast.highest else 0
    forecast.rate_low, forecast.rate_high = min(low, rate), max(high, rate)
    return forecast


def capacity(
    gpu: GpuSpec, job: ReplayJob, rows: Floats, sizes: list[int], times: Times
) -> CapacityForecast:
    """`rows` has the size of each text, in the terms that `times` takes."""
    unloaded = times([float(np.quantile(rows, 1 - LATE_SHARE, method="lower"))])
    forecast = CapacityForecast(gpu=gpu, unloaded_p99_ms=1e3 * unloaded)
    if best := _best(job, rows, sizes, times):
        attempt = partial(_trial, job, rows, times, best.setting)
        forecast.highest, forecast.curve = best, [attempt(s * best.rate) for s in CURVE_SHARES]
    return forecast


def _best(job: ReplayJob, rows: Floats, sizes: list[int], times: Times) -> Trial | None:
    best = None
    for size in sizes:
        batches = np.resize(rows, (-(-len(rows) // size), size))
        throughput = batches.size / sum(map(times, batches.tolist()))
        attempt = partial(_trial, job, rows, times, Setting(batch_size=size))
        best = highest_rate(attempt, throughput, best.rate if best else 0, RESOLUTION) or best
    return best


def _trial(job: ReplayJob, rows: Floats, times: Times, setting: Setting, rate: float) -> Trial:
    requests = int(np.clip(rate * job.seconds, FEWEST_REQUESTS, MOST_REQUESTS))
    due, texts = poisson_arrivals(rate, requests, len(rows), [job.seed])
    sent = rows[texts].tolist()
    latencies = replay(due, setting.batch_size, lambda start, end: times(sent[start:end]))
    return judged(setting, rate, latencies, job.p99_ms)
