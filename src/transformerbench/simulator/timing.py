"""A recorded step's time on one GPU, operator by operator."""

import numpy as np

from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.recorded_step import OperatorKind, Recording

# The same for every GPU and model. docs/method.md says where they come from.
BANDWIDTH_SHARE = 0.85
KERNEL_SECONDS = 2e-6
HOST_SECONDS = 28e-6  # for each operator
FUSED_SHARE = {False: 0.6, True: 0.35}  # of a matmul's FLOP/s, in fp32 and in half precision
FLASH_SHARE = 0.8
UNALIGNED_SPEEDUP = 3  # times the fp32 FLOP/s, at most: loading then holds tensor cores back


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
    fused = recording.kinds == OperatorKind.ATTENTION
    # Fused attention ignores the switch for TF32.
    speeds = np.where(
        recording.halved | (dtype == "fp32") | (~fused & (dtype == "tf32")), own, full
    )
    speeds[fused] *= np.where(recording.halved[fused], FUSED_SHARE[True], FUSED_SHARE[False])
    speeds[recording.kinds == OperatorKind.FLASH] *= FLASH_SHARE
    unaligned = recording.kinds == OperatorKind.UNALIGNED
    speeds[unaligned] = speeds[unaligned].clip(max=UNALIGNED_SPEEDUP * gpu.fp32_tflops * 1e12)
    moving = recording.traffic / (gpu.gb_per_s * 1e9 * BANDWIDTH_SHARE)
    kernels = gpu_slowdown * (np.maximum(recording.flops / speeds, moving) + KERNEL_SECONDS)
    launched = host_slowdown * HOST_SECONDS * np.arange(1, len(kernels) + 1)
    return float((launched + kernels[::-1].cumsum()[::-1]).max())
