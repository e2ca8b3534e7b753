"""`transformerbench fit`: whether one setting fits on one GPU, and how long a step takes."""

import argparse
import json
from typing import Any

from transformerbench.cli.terminal import show_fact, show_table
from transformerbench.errors import UserError
from transformerbench.measure.exclusive import hidden_gpus
from transformerbench.measure.worker import Workers
from transformerbench.reporting.wording import duration, percent
from transformerbench.simulator.catalogue import GpuSpec, find_gpu
from transformerbench.simulator.records import Fit, Workload
from transformerbench.study.pins import config_folder

WORKER = "transformerbench.simulator.predictor"
MEMORY_USES = {
    "weights_mib": "Weights",
    "gradients_mib": "Gradients",
    "optimizer_mib": "Optimizer state",
    "activations_mib": "Activations",
    "overhead_mib": "Context, cache and workspaces",
}


def show_fit(given: argparse.Namespace) -> None:
    gpu, workload = find_gpu(given.gpu), _workload(given)
    if lack := gpu.lacks(workload.dtype):
        raise UserError(f"In the catalogue, {lack}. Choose another --dtype or --gpu.")
    folder = config_folder(given.model, given.trust_remote_code)
    with hidden_gpus():
        fit: Fit = Workers(WORKER, "cpu").call(
            "fit", folder, given.trust_remote_code, workload, gpu, given.batch_size, given.length
        )
    workload = workload.but(attention=fit.attention)
    if given.json:
        print(json.dumps(_as_json(given, gpu, workload, fit), indent=2))
    else:
        _show(given, gpu, workload, fit)


def _workload(given: argparse.Namespace) -> Workload:
    if given.inference and (given.optimizer not in (None, "none") or given.gradient_checkpointing):
        raise UserError(
            "--inference cannot be combined with an optimizer or --gradient-checkpointing."
        )
    return Workload(
        mode="inference" if given.inference else "training",
        dtype=given.dtype,
        attention="sdpa" if given.attention == "fused" else given.attention,
        head=given.head,
        optimizer="none" if given.inference else given.optimizer or "adamw",
        gradient_checkpointing=given.gradient_checkpointing,
    )


def _as_json(
    given: argparse.Namespace, gpu: GpuSpec, workload: Workload, fit: Fit
) -> dict[str, Any]:
    return {
        "source": "predicted",
        "model": given.model,
        "gpu": gpu.name,
        "batch_size": given.batch_size,
        "length": given.length,
        **workload.model_dump(exclude={"accumulates"}),
        **fit.memory.model_dump(),
        "capacity_mib": gpu.capacity_mib,
        **dict(zip(("step_ms", "step_ms_low", "step_ms_high"), fit.step_ms, strict=True)),
        "efficiency": fit.efficiency.share,
        "efficiency_basis": fit.efficiency.basis,
        "efficiency_source": fit.efficiency.source,
        **fit.model_dump(include={"longest_fit", "longest_searched", "changes", "notes"}),
    }


def _show(given: argparse.Namespace, gpu: GpuSpec, workload: Workload, fit: Fit) -> None:
    memory, efficiency = fit.memory, fit.efficiency
    show_fact("Predicted", f"{given.model} on the {gpu.name}; nothing here was measured")
    show_fact("Step", f"batch {given.batch_size:,}, length {given.length:,}, {workload.words()}")
    verdict = "yes: it uses" if memory.fits else "no: it needs"
    show_fact(
        "Fits",
        f"{verdict} {memory.used_mib:,.0f} of {gpu.capacity_mib:,.0f} MiB, with "
        f"{memory.allocated_mib:,.0f} MiB in live tensors",
    )
    longest = (
        f"{fit.longest_fit:,} tokens at this batch size" if fit.longest_fit else "no length fits"
    )
    if fit.longest_fit == fit.longest_searched:
        longest += ", which is the longest length that was searched"
    show_fact("Longest", longest)
    likely, low, high = (duration(ms / 1e3) for ms in fit.step_ms)
    time = f"{likely} per step ({low} to {high})"
    show_fact("Time", time if memory.fits else f"{time}, if it fitted")
    show_fact(
        "Efficiency",
        f"{percent(efficiency.share)} of the advertised FLOP/s, {efficiency.basis}: "
        f"{efficiency.source}",
    )
    for note in fit.notes:
        show_fact("Note", note)
    uses = [(name, getattr(memory, key)) for key, name in MEMORY_USES.items()]
    show_table(
        ["At the peak", "MiB", "Share"],
        [[name, f"{mib:,.0f}", f"{mib / memory.used_mib:.0%}"] for name, mib in uses],
    )
    show_table(
        ["Each of these would fit; the smallest change is first", "MiB"],
        [[change.words, f"{change.used_mib:,.0f}"] for change in fit.changes],
    )
    if not (memory.fits or fit.changes):
        print("\nNo change of settings, and no single GPU of the catalogue, would make it fit.")
