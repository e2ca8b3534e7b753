"""The share of its advertised FLOP/s that a GPU delivers, as calibrated or as assumed."""

from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

from pydantic import TypeAdapter

from transformerbench.errors import Message
from transformerbench.simulator.catalogue import GpuSpec, catalogue, filled_cells
from transformerbench.simulator.records import Efficiency
from transformerbench.storage.files import GPU_EFFICIENCIES

FIRST_TENSOR_CORES = 7  # a compute capability, as is the next
FIRST_DOUBLED_FP32 = 8.6
SAME_CORES = {"bf16": "fp16"}
# The watts for each TFLOP that a GPU needs to hold its clock, as a share of its flagship's.
ENOUGH_POWER = 0.8


class CalibratedShare(NamedTuple):
    """A row of datasets/gpu_efficiencies.csv."""

    gpu: str
    dtype: str
    attention: str
    share: float
    source: str


@cache
def calibrations() -> tuple[CalibratedShare, ...]:
    return TypeAdapter(tuple[CalibratedShare, ...]).validate_python(filled_cells(GPU_EFFICIENCIES))


def efficiency_of(
    gpu: GpuSpec, dtype: str, attention: str, known: Sequence[CalibratedShare]
) -> Efficiency:
    """Without its own figure, a GPU takes the nearest that there is."""
    same_chip = [row for row in known if chip(_listed(row)) == chip(gpu)]
    for row in same_chip:
        same_setting = (row.gpu, row.dtype, row.attention) == (gpu.name, dtype, attention)
        if same_setting and _figures(gpu) == _figures(_listed(row)):
            return Efficiency(share=row.share, basis="calibrated", source=row.source)
    if dtype != "fp32" and (gpu.capability or FIRST_TENSOR_CORES) < FIRST_TENSOR_CORES:
        # torch accumulates matmuls in fp32, which only tensor cores do faster.
        delivered = efficiency_of(gpu, "fp32", attention, known).share * gpu.fp32_tflops * 1e12
        share = delivered / (gpu.flops_per_s(dtype) or delivered)
        message: Message = "no faster than in fp32, without tensor cores"
        return Efficiency(share=share, basis="assumed", source=message)
    if near := _in_dtype(same_chip, dtype):
        row = max(near, key=lambda row: (row.gpu == gpu.name, row.attention == attention))
        rows = [row]
        message = f"as the {row.gpu} in {row.dtype} with {row.attention} attention"
    else:
        rows = _most_alike(known, gpu, dtype)
        message = f"the median of the most similar GPUs calibrated in {rows[0].dtype}"
    share = median(row.share for row in rows)
    unlimited = median(row.share / clock_share(_listed(row)) for row in rows)
    if (limited := unlimited * clock_share(gpu)) < 0.99 * share:
        share, message = limited, message + f", lowered for its limit of {gpu.watts:g} W"
    return Efficiency(share=share, basis="assumed", source=message)


def clock_share(gpu: GpuSpec) -> float:
    """How much of its advertised clock a GPU's power limit lets it keep up under load.

    It is judged against the GPU of its generation that may draw the most.
    """
    rivals = [other for other in catalogue() if _generation(other) == _generation(gpu)]
    flagship = max(rivals, key=lambda other: other.watts or 0, default=gpu)
    if not (gpu.capability and gpu.watts and flagship.watts):
        return 1
    power = gpu.watts / gpu.fp32_tflops / (flagship.watts / flagship.fp32_tflops)
    return min(1, power / ENOUGH_POWER)


def chip(gpu: GpuSpec) -> tuple[float | None, float]:
    return gpu.capability, gpu.fp32_tflops


def _listed(row: CalibratedShare) -> GpuSpec:
    return next(gpu for gpu in catalogue() if gpu.name == row.gpu)


def _generation(gpu: GpuSpec) -> float:
    capability = gpu.capability or 0
    return capability if capability >= FIRST_TENSOR_CORES else int(capability)


def _figures(gpu: GpuSpec) -> tuple[float | None, ...]:
    return gpu.gb_per_s, gpu.tf32_tflops, gpu.fp16_tflops, gpu.bf16_tflops, gpu.watts


def _has_slowed_tensor_cores(gpu: GpuSpec) -> bool:
    """GeForce's run at half their rate, which a matmul comes much closer to."""
    full = 8 if (gpu.capability or FIRST_DOUBLED_FP32) < FIRST_DOUBLED_FP32 else 4
    return (gpu.fp16_tflops or gpu.bf16_tflops or 0) < 0.75 * full * gpu.fp32_tflops


def _in_dtype(rows: Sequence[CalibratedShare], dtype: str) -> list[CalibratedShare]:
    alike = [r for r in rows if SAME_CORES.get(r.dtype, r.dtype) == SAME_CORES.get(dtype, dtype)]
    return [row for row in alike if row.dtype == dtype] or alike


def _most_alike(
    known: Sequence[CalibratedShare], gpu: GpuSpec, dtype: str
) -> list[CalibratedShare]:
    """One row for each chip."""
    rows = _in_dtype(known, SAME_CORES.get(dtype, dtype))
    if dtype != "fp32":
        slowed = _has_slowed_tensor_cores(gpu)
        same = [row for row in known if _has_slowed_tensor_cores(_listed(row)) == slowed]
        rows = [row for row in rows if row in same] or _in_dtype(same, "fp16") or rows
    return list({chip(_listed(row)): row for row in rows or known}.values())
