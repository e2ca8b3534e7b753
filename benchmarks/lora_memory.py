"""The predicted peak memory of LoRA on the CPU, against real steps of full-size models."""

import argparse
import sys
from collections.abc import Callable

import numpy as np
from torch.profiler import ProfilerActivity, profile
from transformers import AutoConfig, PretrainedConfig

from transformerbench.simulator.memory import MIB
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.records import Workload
from transformerbench.simulator.workload_step import WorkloadStep, build_model

LIMIT = 0.02
ROWS, LENGTH = 4, 128
CASES = {
    "bert": Workload(lora_rank=8),
    "distilbert": Workload(lora_rank=64, lora_modules=("all-linear",)),
    "gpt2": Workload(head="causal-lm", lora_rank=16, gradient_checkpointing=True),
}


def peak_bytes_of(work: Callable[[], object]) -> int:
    """From the events of the CPU's own allocator, which the prediction knows nothing of."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return int(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max())


def real_peak_bytes(config: PretrainedConfig, workload: Workload, rows: int, length: int) -> int:
    def three_steps() -> None:
        step = WorkloadStep(build_model(config, workload), workload)
        inputs = step.batch(rows, length)
        for _ in range(3):
            step(inputs)

    return peak_bytes_of(three_steps)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Model | Predicted MiB | Real MiB | Error |\n" + "|---" * 4 + "|")
    errors = []
    for family, workload in CASES.items():
        config = AutoConfig.for_model(family)
        predicted = Predictor(config, workload).recordings(None).trace(ROWS, LENGTH).peak_bytes()
        real = real_peak_bytes(config, workload, ROWS, LENGTH)
        errors.append(predicted / real - 1)
        print(f"| {family} | {predicted / MIB:,.1f} | {real / MIB:,.1f} | {errors[-1]:+.2%} |")
    if max(map(abs, errors)) > LIMIT:
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
