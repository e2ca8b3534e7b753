"""A recorded step's time on one GPU, from the share of its advertised FLOP/s that it delivers."""

import csv
from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np

from transformerbench.errors import Message
from transformerbench.pipeline.files import GPU_EFFICIENCIES
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.recording import Kind, Recording
from transformerbench.simulator.records import Efficiency

FIRST_TENSOR_CORES = 7
SAME_CORES = {"bf16": "fp16"}

# The same for every GPU and model. docs/frontier.md says where they come from.
BANDWIDTH_SHARE = 0.85
KERNEL_SECONDS = 2e-6
HOST_SECONDS = 25e-6  # for each operator
FUSED_SHARE = {False: 0.6, True: 0.35}  # of a matmul's FLOP/s, in fp32 and in half precision
UNALIGNED_SPEEDUP = 3  # times the fp32 FLOP/s, at most: loading then holds tensor cores back


class Calibration(NamedTuple):
    """A row of datasets/gpu_efficiencies.csv."""

    gpu: str
    dtype: str
    attention: str
    share: float
    source: str


@cache
def calibrations() -> tuple[Calibration, ...]:
    with GPU_EFFICIENCIES.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return tuple(
        Calibration(r["gpu"], r["dtype"], r["attention"], float(r["share"]), r["source"])
        for r in rows
    )


def efficiency_of(
    gpu: GpuSpec, dtype: str, attention: str, known: Sequence[Calibration]
) -> Efficiency:
    """Without its own figure, a GPU takes the nearest that there is."""
    gpus = {listed.name: listed for listed in catalogue()}
    same_chip = [row for row in known if _chip(gpus[row.gpu]) == _chip(gpu)]
    for row in same_chip:
        same_setting = (row.gpu, row.dtype, row.attention) == (gpu.name, dtype, attention)
        if same_setting and _throughputs(gpu) == _throughputs(gpus[row.gpu]):
            return Efficiency(share=row.share, basis="calibrated", source=row.source)
    if dtype != "fp32" and (gpu.capability or FIRST_TENSOR_CORES) < FIRST_TENSOR_CORES:
        # torch accumulates matmuls in fp32, which only tensor cores do faster.
        delivered = efficiency_of(gpu, "fp32", attention, known).share * gpu.fp32_tflops * 1e12
        share = delivered / (gpu.flops_per_s(dtype) or delivered)
        message: Message = "no faster than in fp32, without tensor cores"
        return Efficiency(share=share, basis="assumed", source=message)
    if near := _in_dtype(same_chip, dtype):
        row = max(near, key=lambda row: (row.gpu == gpu.name, row.attention == attention))
        message = f"as the {row.gpu} in {row.dtype} with {row.attention} attention"
        return Efficiency(share=row.share, basis="assumed", source=message)
    share = _typical(known, dtype)
    message = f"the median of the GPUs calibrated in {dtype}"
    # A GPU that falls short in fp32 is held back by its power, and will be in any dtype.
    if (own := _in_dtype(same_chip, "fp32")) and own[0].share < _typical(known, "fp32"):
        share *= own[0].share / _typical(known, "fp32")
        message = message + ", less this GPU's shortfall in fp32"
    return Efficiency(share=share, basis="assumed", source=message)


def _chip(gpu: GpuSpec) -> tuple[float | None, float]:
    return gpu.capability, gpu.fp32_tflops


def _throughputs(gpu: GpuSpec) -> tuple[float | None, ...]:
    return gpu.gb_per_s, gpu.tf32_tflops, gpu.fp16_tflops, gpu.bf16_tflops


def _in_dtype(rows: Sequence[Calibration], dtype: str) -> list[Calibration]:
    alike = [r for r in rows if SAME_CORES.get(r.dtype, r.dtype) == SAME_CORES.get(dtype, dtype)]
    return [row for row in alike if row.dtype == dtype] or alike


def _typical(known: Sequence[Calibration], dtype: str) -> float:
    rows = _in_dtype(known, SAME_CORES.get(dtype, dtype)) or known
    return median(median(r.share for r in rows if r.gpu == name) for name in {r.gpu for r in rows})


def step_seconds(
    recording: Recording,
    gpu: GpuSpec,
    dtype: str,
    shares: tuple[float, float],
    gpu_slowdown: float = 1,
    host_slowdown: float = 1,
) -> float:
    """`shares` are the efficiencies of fp32 and of `dtype`. The slowdowns give a range its ends."""
    full = gpu.fp32_tflops * 1e12 * shares[0]
    own = (gpu.flops_per_s(dtype) or 0) * shares[1]
    fused = recording.kinds == Kind.ATTENTION
    # Fused attention ignores the switch for TF32.
    speeds = np.where(
        recording.halved | (dtype == "fp32") | (~fused & (dtype == "tf32")), own, full
    )
    speeds[fused] *= np.where(recording.halved[fused], FUSED_SHARE[True], FUSED_SHARE[False])
    unaligned = recording.kinds == Kind.UNALIGNED
    speeds[unaligned] = speeds[unaligned].clip(max=UNALIGNED_SPEEDUP * gpu.fp32_tflops * 1e12)
    moving = recording.traffic / (gpu.gb_per_s * 1e9 * BANDWIDTH_SHARE)
    kernels = gpu_slowdown * (np.maximum(recording.flops / speeds, moving) + KERNEL_SECONDS)
    launched = host_slowdown * HOST_SECONDS * np.arange(1, len(kernels) + 1)
    return float((launched + kernels[::-1].cumsum()[::-1]).max())
