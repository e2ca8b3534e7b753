"""The measured frontier of BERT-base on this device, beside the predicted one.

On the CPU, each longest fit then trains for more steps, to show that it stays within the budget.
It needs no weights and no network.
"""

import argparse
import tempfile
import time
from pathlib import Path

import transformers

from transformerbench.checkpoints.source import ModelPin, folder_revision
from transformerbench.experiments.frontier.run import measure_frontier
from transformerbench.jobs.spec import Spec, Target
from transformerbench.measure.device import Device
from transformerbench.measure.worker import Workers
from transformerbench.simulator.records import Workload
from transformerbench.simulator.workload_step import WorkloadStep, build_model
from transformerbench.storage.progress import Progress

LONGER_RUN = 20  # steps


def train(workload: Workload, rows: int, length: int) -> float | None:
    device = Device("cpu", 2)
    step = WorkloadStep(build_model(transformers.BertConfig(), workload), workload)
    for _ in range(LONGER_RUN):
        step(step.batch(rows, length))
    return device.peak_mib()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--budget-mib", type=int)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 8])
    parser.add_argument("--dtype", default="fp32")
    parser.add_argument("--attention", default="eager")
    given = parser.parse_args()
    workload = Workload(dtype=given.dtype, attention=given.attention)
    settings = {"workload": workload, "batch_sizes": given.batch_sizes, "max_length": None}
    settings |= {"budget_mib": given.budget_mib, "resolution": 0.03 if given.device == "cpu" else 0}
    with tempfile.TemporaryDirectory() as name:
        transformers.BertConfig().save_pretrained(folder := Path(name))
        revision, started = folder_revision(folder), time.perf_counter()
        spec = Spec(
            step="frontier",
            area=folder,
            code="",
            libraries={},
            settings=settings,
            model=ModelPin(repository=None, folder=folder, revision=revision, random_weights=True),
            target=Target(machine="here", device=given.device, threads=2, seed=0),
        )
        result = measure_frontier(spec, Progress())
    print(f"{workload.words()}; {result.capacity_mib:,.0f} MiB")
    print(f"{len(result.probes)} probes in {time.perf_counter() - started:.0f} s")
    for probe in result.probes:
        print(" ", probe.model_dump(exclude_none=True))
    predicted = {found.batch_size: found.longest_fit for found in result.predicted}
    for found in result.brackets:
        rows, fit = found.batch_size, found.longest_fit
        print(f"batch {rows}: {fit} fits, {found.shortest_failure} fails", end="")
        if rows in predicted:
            print(f"; predicted {predicted[rows]}", end="")
        if given.device == "cpu" and fit:
            peak = Workers("__main__", "cpu").call("train", workload, rows, fit)
            print(f"; {LONGER_RUN} steps peak at {peak:,.0f} MiB", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
