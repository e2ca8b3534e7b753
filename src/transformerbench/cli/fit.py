"""`transformerbench fit`: on which GPUs one setting fits, and how long a step takes there."""

import json
import re
import sys
from argparse import Namespace
from typing import Any

import yaml

from transformerbench.cli.terminal import show_fact, show_table
from transformerbench.errors import UserError
from transformerbench.measure.exclusive import hidden_gpus
from transformerbench.measure.worker import Workers
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.records import Dtype, Fit, Range, Workload, dtype_for
from transformerbench.study.gpus import GpuSettings
from transformerbench.study.loading import load_options
from transformerbench.study.pins import config_folder
from transformerbench.wording import duration, figure, percent

WORKER = "transformerbench.simulator.fitting"
OWN_GPU = "--gpu '{name: Mine, memory_gb: 24, gb_per_s: 600, fp32_tflops: 30, bf16_tflops: 120}'"
MOST_GB = 2000


def show_fit(given: Namespace) -> None:
    if given.gpu is None:
        _show_each(given)
        return
    settings = _gpu(given.gpu)
    gpu = settings.spec()
    workload = _workload(given, gpu)
    if lack := gpu.lacks(workload.dtype):
        option = "--weights" if given.weights == workload.dtype else "--dtype"
        other = f"Pass {option} fp16" if not gpu.lacks("fp16") else f"Choose another {option}"
        raise UserError(f"In its figures, {lack}. {other}, or name another --gpu.")
    (fit,) = _predict(given, workload, {gpu: workload.dtype})
    if given.json:
        own = fit.model_dump(include={"longest_fit", "longest_searched", "changes"})
        print(json.dumps(_as_json(given, fit) | own, indent=2))
    else:
        _show_one(given, fit, settings.price_per_hour)


def _gpu(typed: str) -> GpuSettings:
    """A name, or an entry as a study's list of GPUs has them."""
    if ":" not in typed:
        if "," in typed:
            raise UserError("--gpu takes one GPU. Leave it out to compare them all.")
        return load_options(GpuSettings, typed, "--gpu: ")
    # YAML needs a space after a key. The colon in a value, such as an address, stays as it is.
    spaced = re.sub(r"(^|,)(\s*\w+):", r"\1\2: ", typed.strip().strip("{}"))
    try:
        entry = yaml.safe_load(f"{{{spaced}}}")
    except yaml.YAMLError:
        raise UserError(f"--gpu {typed!r} cannot be read. Write it as in {OWN_GPU}.") from None
    gpu = load_options(GpuSettings, {"name": "GPU"} | entry, "--gpu: ")
    if (gpu.memory_gb or 0) > MOST_GB:
        raise UserError(f"--gpu: memory_gb is {gpu.memory_gb:,g}. Give it in GB, not in MiB.")
    return gpu


def _workload(given: Namespace, gpu: GpuSpec | None = None) -> Workload:
    inference = "--new-tokens" if given.new_tokens else "--inference" if given.inference else None
    trains = given.optimizer not in (None, "none") or given.gradient_checkpointing or given.lora
    if inference and trains:
        raise UserError(
            f"{inference} cannot be combined with an optimizer, --lora or --gradient-checkpointing."
        )
    if given.lora_modules is not None and not given.lora:
        raise UserError("--lora-modules needs --lora, which gives the rank.")
    if given.new_tokens and given.head not in (None, "causal-lm"):
        raise UserError("--new-tokens needs --head causal-lm.")
    half: Dtype = "fp16" if gpu and gpu.lacks("bf16") else "bf16"
    usual = dtype_for(given.weights, half if given.weights == "nf4" else "fp32")
    workload = Workload(
        mode="inference" if inference else "training",
        dtype=given.dtype or usual,
        attention="sdpa" if given.attention == "fused" else given.attention,
        head=given.head or ("causal-lm" if given.new_tokens else "classification"),
        optimizer="none" if inference else given.optimizer or "adamw",
        gradient_checkpointing=given.gradient_checkpointing,
        weights=given.weights,
        lora_rank=given.lora,
        lora_modules=given.lora_modules,
        new_tokens=given.new_tokens,
    )
    if conflict := workload.conflict():
        advice = "Add --lora 16, or change --weights" if "LoRA" in conflict else "Leave --dtype out"
        raise UserError(f"--weights: {conflict}. {advice}.")
    return workload


def _predict(given: Namespace, workload: Workload, dtypes: dict[GpuSpec, Dtype]) -> list[Fit]:
    folder = config_folder(given.model, given.trust_remote_code)
    print("Loading torch and Transformers...", file=sys.stderr, flush=True)
    with hidden_gpus():
        fits: list[Fit] = Workers(WORKER, "cpu").call(
            "fit", folder, given.trust_remote_code, workload, given.batch_size, given.length, dtypes
        )
    return fits


def _as_json(given: Namespace, fit: Fit) -> dict[str, Any]:
    times = {
        name + end: seconds and 1e3 * seconds[place]
        for name, seconds in {"step": fit.step, "prefill": fit.prefill, "token": fit.token}.items()
        for place, end in enumerate(["_ms", "_ms_low", "_ms_high"])
    }
    return {
        "source": "predicted",
        "model": given.model,
        "gpu": fit.gpu.name,
        "batch_size": given.batch_size,
        "length": given.length,
        **fit.workload.model_dump(exclude={"accumulates"}),
        "weights": fit.workload.held_in,
        **fit.memory.model_dump(),
        "capacity_mib": fit.gpu.capacity_mib,
        **times,
        "efficiency": fit.efficiency.share,
        "efficiency_basis": fit.efficiency.basis,
        "efficiency_source": fit.efficiency.source,
        "notes": fit.notes,
    }


def _time(seconds: Range, unit: str) -> str:
    likely, low, high = map(duration, seconds)
    return f"{likely}{unit} ({low} to {high})"


def _step_time(fit: Fit) -> str:
    return _time(fit.step, " in all" if fit.prefill else " per step")


def _fits_words(fit: Fit) -> str:
    used, capacity = f"{fit.memory.used_mib:,.0f}", f"{fit.gpu.capacity_mib:,.0f} MiB"
    live = f"with {fit.memory.allocated_mib:,.0f} MiB in live tensors"
    if not fit.memory.fits:
        return f"no: it needs more than {capacity}. Given room, it would use {used} MiB, {live}"
    if _is_tight(fit):
        return f"barely: it uses {used} of {capacity}, {live}. A real run may need a little more"
    return f"yes: it uses {used} of {capacity}, {live}"


def _show_step(given: Namespace, place: str, workload: Workload) -> None:
    show_fact("Predicted", f"{given.model} on {place}; nothing here was measured")
    show_fact("Step", f"batch {given.batch_size:,}, length {given.length:,}, {workload.words()}")


def _show_uses(fit: Fit) -> None:
    memory = fit.memory
    uses = {
        "Weights": memory.weights_mib,
        "Gradients": memory.gradients_mib,
        "Optimizer state": memory.optimizer_mib,
        **({"Key-value cache": memory.cache_mib} if fit.workload.new_tokens else {}),
        "Activations": memory.activations_mib,
        "Context, cached blocks and workspaces": memory.overhead_mib,
    }
    rows = [[use, f"{mib:,.0f}", f"{mib / memory.used_mib:.0%}"] for use, mib in uses.items()]
    show_table([f"At the peak on the {fit.gpu.name}", "MiB", "Share"], rows)


def _show_one(given: Namespace, fit: Fit, price_per_hour: float | None) -> None:
    memory, efficiency = fit.memory, fit.efficiency
    _show_step(given, f"the {fit.gpu.name}", fit.workload)
    show_fact("Fits", _fits_words(fit))
    longest = (
        f"{fit.longest_fit:,} tokens at this batch size" if fit.longest_fit else "no length fits"
    )
    if fit.longest_fit == fit.longest_searched:
        longest += ", which is the longest length that was searched"
    show_fact("Longest", longest)
    time = _step_time(fit)
    show_fact("Time", time if memory.fits else f"{time}, if it fitted")
    if fit.prefill:
        show_fact("Prefill", _time(fit.prefill, " until the first new token"))
    if fit.token:
        speed = f"{figure(given.batch_size / fit.token[0])} tokens/s for the batch"
        show_fact("Decoding", f"{_time(fit.token, ' for each later token')}, or {speed}")
    if price_per_hour is not None and memory.fits:
        cost = figure(price_per_hour * 1000 * fit.step[0] / 3600)
        show_fact("Cost", f"{cost} for 1,000 {'batches' if fit.prefill else 'steps'}")
    show_fact(
        "Efficiency",
        f"{percent(efficiency.share)} of the advertised FLOP/s, {efficiency.basis}: "
        f"{efficiency.source}",
    )
    for note in fit.notes:
        show_fact("Note", note)
    _show_uses(fit)
    show_table(
        ["Each of these would fit; the smallest change is first", "MiB"],
        [[c.words + " (barely)" * c.barely, f"{c.used_mib:,.0f}"] for c in fit.changes],
    )
    if not (memory.fits or fit.changes):
        print("\nNo change of settings, and no single GPU of the catalogue, would make it fit.")


def _show_each(given: Namespace) -> None:
    """The whole catalogue, from the smallest GPU. Those on which it fits come first."""
    dtypes, lacking = {}, []
    for gpu in sorted(catalogue(), key=lambda gpu: gpu.size):
        if gpu.lacks(dtype := _workload(given, gpu).dtype):
            lacking.append(gpu.name)
        else:
            dtypes[gpu] = dtype
    fits = sorted(_predict(given, _workload(given), dtypes), key=lambda fit: not fit.memory.fits)
    smallest = next((fit for fit in fits if fit.memory.fits and fit.gpu.is_supported), None)
    if given.json:
        found = {"source": "predicted", "smallest": smallest and smallest.gpu.name}
        each = [_as_json(given, fit) for fit in fits]
        print(json.dumps(found | {"gpus": each, "lacking_dtype": lacking}, indent=2))
        return
    shown = smallest or fits[-1]
    _show_step(given, "each GPU of the catalogue", shown.workload)
    show_fact("Smallest", _smallest_words(fits, smallest))
    rentable = (fit for fit in fits if fit.gpu.is_for_servers and _is_roomy(fit))
    if rented := next(rentable, None):
        why = "the smallest server GPU with memory to spare"
        show_fact("To rent", f"the {rented.gpu.name}, at {_step_time(rented)}, is {why}")
    if lacking:
        show_fact("Left out", f"{', '.join(lacking)}, which lack that dtype")
    for note in shown.notes:
        show_fact("Note", note)
    show_table(
        ["GPU", "Fits", "Live MiB", "Used MiB", "Of MiB", "Time", "Range", "Efficiency"],
        [_ranked_row(fit, shown.workload.dtype) for fit in fits],
    )
    _show_uses(shown)


def _smallest_words(fits: list[Fit], smallest: Fit | None) -> str:
    if not smallest:
        return "it fits on none. Name a GPU with --gpu, to see which changes would make it fit"
    text = f"the {smallest.gpu.name}, at {_step_time(smallest)}"
    if _is_tight(smallest):
        text += ". It has little memory to spare"
        if safer := next(filter(_is_roomy, fits), None):
            text += f", so the {safer.gpu.name} is safer"
    return text


def _is_tight(fit: Fit) -> bool:
    return fit.gpu.is_nearly_full(fit.memory.used_mib)


def _is_roomy(fit: Fit) -> bool:
    return fit.memory.fits and fit.gpu.is_supported and not _is_tight(fit)


def _ranked_row(fit: Fit, usual_dtype: str) -> list[str]:
    likely, low, high = map(duration, fit.step)
    dtype, memory = fit.workload.dtype, fit.memory
    return [
        fit.gpu.name + ("" if dtype == usual_dtype else f" ({dtype})"),
        "no" if not memory.fits else "barely" if _is_tight(fit) else "yes",
        *(f"{mib:,.0f}" for mib in (memory.allocated_mib, memory.used_mib, fit.gpu.capacity_mib)),
        *([likely, f"{low} to {high}", fit.efficiency.basis] if memory.fits else [""] * 3),
    ]
