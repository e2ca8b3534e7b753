"""A traced step's time on one GPU, from the share of its advertised FLOP/s that it delivers."""

import csv
from collections.abc import Sequence
from functools import cache
from statistics import median
from typing import NamedTuple

import numpy as np

from transformerbench.pipeline.files import GPU_EFFICIENCIES
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.records import Efficiency
from transformerbench.simulator.tape import Kind, Tape

FIRST_TENSOR_CORES = 7
SAME_CORES = {"bf16": "fp16"}

# The same for every card and model. docs/frontier.md says where they come from.
BANDWIDTH_SHARE = 0.85
KERNEL_SECONDS = 2e-6
HOST_SECONDS = 25e-6  # for each operator
FUSED_SHARE = {False: 0.6, True: 0.35}  # of a matrix product's rate, in fp32 and in half precision
UNALIGNED_RATE = 3  # times the fp32 rate, at most: loading then holds tensor cores back


class Calibration(NamedTuple):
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
    card: GpuSpec, dtype: str, attention: str, known: Sequence[Calibration]
) -> Efficiency:
    """Without its own figure, a card takes the nearest that there is."""
    cards = {listed.name: listed for listed in catalogue()}
    twins = [row for row in known if _chip(cards[row.gpu]) == _chip(card)]
    for row in twins:
        if (row.gpu, row.dtype, row.attention) == (card.name, dtype, attention) and _rates(
            card
        ) == _rates(cards[row.gpu]):
            return Efficiency(share=row.share, basis="calibrated", source=row.source)
    if dtype != "fp32" and (card.capability or FIRST_TENSOR_CORES) < FIRST_TENSOR_CORES:
        # torch sums products in fp32, which only tensor cores do at a higher rate.
        delivered = efficiency_of(card, "fp32", attention, known).share * card.fp32_tflops * 1e12
        share = delivered / (card.flops_per_s(dtype) or delivered)
        return Efficiency(
            share=share, basis="assumed", source="no faster than in fp32, without tensor cores"
        )
    if near := _in_dtype(twins, dtype):
        row = max(near, key=lambda row: (row.gpu == card.name, row.attention == attention))
        source = f"as the {row.gpu} in {row.dtype} with {row.attention} attention"
        return Efficiency(share=row.share, basis="assumed", source=source)
    share, source = _typical(known, dtype), f"the median of the cards calibrated in {dtype}"
    # A card that falls short in fp32 is held back by its power, and will be in any dtype.
    if (own := _in_dtype(twins, "fp32")) and own[0].share < _typical(known, "fp32"):
        share *= own[0].share / _typical(known, "fp32")
        source += ", less this card's shortfall in fp32"
    return Efficiency(share=share, basis="assumed", source=source)


def _chip(card: GpuSpec) -> tuple[float | None, float]:
    return card.capability, card.fp32_tflops


def _rates(card: GpuSpec) -> tuple[float | None, ...]:
    return card.gb_per_s, card.tf32_tflops, card.fp16_tflops, card.bf16_tflops


def _in_dtype(rows: Sequence[Calibration], dtype: str) -> list[Calibration]:
    alike = [r for r in rows if SAME_CORES.get(r.dtype, r.dtype) == SAME_CORES.get(dtype, dtype)]
    return [row for row in alike if row.dtype == dtype] or alike


def _typical(known: Sequence[Calibration], dtype: str) -> float:
    rows = _in_dtype(known, SAME_CORES.get(dtype, dtype)) or known
    return median(median(r.share for r in rows if r.gpu == gpu) for gpu in {r.gpu for r in rows})


def step_seconds(
    tape: Tape,
    card: GpuSpec,
    dtype: str,
    shares: tuple[float, float],
    gpu: float = 1,
    host: float = 1,
) -> float:
    """`shares` are the efficiencies of fp32 and of `dtype`. `gpu` and `host` stretch times."""
    full = card.fp32_tflops * 1e12 * shares[0]
    own = (card.flops_per_s(dtype) or 0) * shares[1]
    fused = tape.kinds == Kind.ATTENTION
    # Fused attention does not heed the switch for TF32.
    rates = np.where(tape.halved | (dtype == "fp32") | (~fused & (dtype == "tf32")), own, full)
    rates[fused] *= np.where(tape.halved[fused], FUSED_SHARE[True], FUSED_SHARE[False])
    unaligned = tape.kinds == Kind.UNALIGNED
    rates[unaligned] = rates[unaligned].clip(max=UNALIGNED_RATE * card.fp32_tflops * 1e12)
    moving = tape.traffic / (card.gb_per_s * 1e9 * BANDWIDTH_SHARE)
    kernels = gpu * (np.maximum(tape.flops / rates, moving) + KERNEL_SECONDS)
    launched = host * HOST_SECONDS * np.arange(1, len(kernels) + 1)
    return float((launched + kernels[::-1].cumsum()[::-1]).max())
