"""The least hardware to train and to serve on: this machine, or the cheapest or smallest GPU."""

import math
from collections.abc import Iterator

from transformerbench.jobs.rows import grouped
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.choices import Choice, misses
from transformerbench.recommend.evidence import Requirements
from transformerbench.recommend.inference_rows import TimedRow
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.evidence import GpuSize, PredictedEpoch, Situation
from transformerbench.reporting.answer.gpu_options import (
    GpuOption,
    measured_option,
    most_alike,
    of_same_kind,
    predicted_option,
    row_for,
    without_gpu,
)
from transformerbench.simulator.catalogue import catalogue
from transformerbench.wording import duration, listing, money

TOPICS = {"training": "GPU to train", "inference": "GPU to serve"}
PATIENCE_SECONDS = 3600  # that a job may take, where the study sets no `max_seconds`


def on_gpus(model: str, situation: Situation) -> Iterator[Claim]:
    """A measurement on a GPU replaces the prediction for it."""
    choices, required = situation.choices, situation.required
    chosen = situation.chosen or Choice(None, None)
    maxima = {key: required[key] for key in ("max_seconds", "max_cost") if key in required}
    alike = [c for c in choices if c.identity == chosen.identity and c.row.device == "cuda"]
    best_by_machine = [same[0] for same in grouped(alike, lambda choice: choice.row.machine)]
    for mode in TOPICS:
        wanted = row_for(mode, chosen)
        if mode == "training" and choices and not wanted:  # or nothing needs fine-tuning
            continue
        if mode == "inference" and any(row.model == model for row in situation.every(CapacityRow)):
            continue  # the traffic decides
        options = [
            measured_option(row, situation.gpu_of(row.machine), choice)
            for choice in best_by_machine
            if (row := row_for(mode, choice))
        ]
        task = wanted.task if isinstance(wanted, TimedRow) else ""
        length_limit = situation.truncation(model, task).length_limit
        measured = {option.gpu for option in options}
        epochs = [
            epoch
            for epoch in situation.every(PredictedEpoch)
            if (epoch.model, epoch.mode) == (model, mode) and epoch.gpu not in measured
        ]
        epochs = of_same_kind(epochs, wanted) or epochs
        for same in grouped((e for e in epochs if e.status == "ok"), lambda epoch: epoch.gpu):
            options.append(predicted_option(most_alike(same, wanted), wanted, length_limit))
        sizes = {gpu.name: gpu.memory_gb for gpu in catalogue()}
        sizes |= {row.gpu: row.memory_gb for row in situation.every(GpuSize)}
        for option in options:
            option.memory_gb = sizes.get(option.gpu, math.inf)
        too_small = _too_small(epochs)
        host = without_gpu(mode, chosen) if choices else None
        if (
            (options or too_small)
            and host
            and _is_enough(host, maxima)
            and not _too_slow(mode, chosen)
        ):
            yield _no_gpu_needed(mode, host, options, maxima)
        elif options:
            claim = _claim(mode, options, too_small, maxima, len(situation.views) == 1)
            if host:
                claim.text += f" This machine takes {duration(host.seconds)}{_cost_words(host)}."
            yield claim
        elif too_small:
            text = f"None: {model} is predicted not to fit on {too_small}."
            yield Claim(topic=TOPICS[mode], text=text, evidence="frontier", source="predicted")


def _is_enough(option: GpuOption, maxima: Requirements) -> bool:
    """A cost that is not known rules nothing out."""
    values = {"seconds": option.seconds, "cost": option.cost or 0}
    return not misses(values, {"max_seconds": PATIENCE_SECONDS, **maxima})


def _meeting(options: list[GpuOption], maxima: Requirements) -> list[GpuOption]:
    return [o for o in options if not misses({"seconds": o.seconds, "cost": o.cost}, maxima)]


def _too_slow(mode: str, chosen: Choice) -> bool:
    """The limits on time and cost are for training and serving together."""
    limits = ["max_seconds", "max_cost", *["max_latency_ms"] * (mode == "inference")]
    return any(0 < chosen.misses.get(key, 0) < math.inf for key in limits)


def _no_gpu_needed(
    mode: str, host: GpuOption, options: list[GpuOption], maxima: Requirements
) -> Claim:
    text = f"None is needed: this machine takes {duration(host.seconds)} for {host.work}"
    text += f"{_cost_words(host)}."
    if options and (best := _least(options, maxima)).seconds < host.seconds:
        kind = "smallest" if best.cost is None else "cheapest"
        text += (
            f" The {kind} GPU that would do, the {best.gpu}, takes {duration(best.seconds)}"
            f"{_cost_words(best)} ({best.source})."
        )
    return Claim(topic=TOPICS[mode], text=text, evidence="choices")


def _least(options: list[GpuOption], maxima: Requirements) -> GpuOption:
    """The cheapest, or without prices the smallest that is enough. If none is, the quickest."""
    if all(option.cost is None for option in options):
        if enough := [option for option in options if _is_enough(option, maxima)]:
            return min(enough, key=lambda option: (option.memory_gb, -option.seconds))
        return min(options, key=lambda option: option.seconds)
    return min(
        _meeting(options, maxima) or options,
        key=lambda o: (math.inf if o.cost is None else o.cost, o.seconds),
    )


def _too_small(epochs: list[PredictedEpoch]) -> str:
    """The GPUs on which no setting fits, if any. A batch that was not predicted might still fit."""
    fitting = {epoch.gpu for epoch in epochs if epoch.status == "ok"}
    failed = [e for e in epochs if e.status == "out_of_memory" and e.gpu not in fitting]
    if not failed:
        return ""
    return f"the {listing(e.gpu for e in failed)} at batch {min(e.batch_size for e in failed)}"


def _claim(
    mode: str, options: list[GpuOption], too_small: str, maxima: Requirements, has_one_machine: bool
) -> Claim:
    unpriced = "max_cost" in maxima and all(option.cost is None for option in options)
    if unpriced:
        maxima = {key: maximum for key, maximum in maxima.items() if key != "max_cost"}
    meeting = _meeting(options, maxima)
    least = _least(options, maxima)
    here = [o for o in meeting if has_one_machine and o.machine and _is_enough(o, maxima)]
    best = here[0] if here else least
    text = _time_words(best)
    if best is least:
        others = [option for option in meeting or options if option is not best]
        text += _comparison(best, others, quickest=min(options, key=lambda o: o.seconds))
    else:
        text += (
            f" This machine is enough, and so would be the {least.gpu}: "
            f"{duration(least.seconds)}{_cost_words(least)} ({least.source})."
        )
    if too_small:
        text += f" It is predicted not to fit on {too_small}."
    warnings = []
    if not meeting:
        warnings.append(
            "no GPU stays within the maximum time and cost, so raise those or list more GPUs"
        )
    if unpriced:
        warnings.append(
            "the maximum cost is not checked, since no GPU has a price, so set their price_per_hour"
        )
    warnings += best.warnings
    section = "frontier"
    if best.source == "measured":
        section = "finetune" if mode == "training" else "inference"
    return Claim(
        topic=TOPICS[mode],
        text=text,
        evidence=section,
        source=best.source,
        machine=best.machine,
        warnings=warnings,
    )


def _time_words(best: GpuOption) -> str:
    text = f"The {best.gpu}: {duration(best.seconds)}"
    low, high = duration(best.seconds_low), duration(best.seconds_high)
    if low != high:
        text += f" ({low} to {high})"
    return f"{text} for {best.work}{_cost_words(best)}, with {best.setting}."


def _comparison(best: GpuOption, others: list[GpuOption], quickest: GpuOption) -> str:
    text = ""
    if best.cost is not None and any(option.cost is not None for option in others):
        text += " It costs least."
    elif best.cost is None and others and best is not quickest:
        text += " It is the smallest that is quick enough."
    if close := [option.gpu for option in others if _overlap(best, option)]:
        text += f" Its range overlaps that of the {listing(close)}."
    if quickest.seconds < best.seconds:
        text += (
            f" The {quickest.gpu} is quickest: "
            f"{duration(quickest.seconds)}{_cost_words(quickest)} ({quickest.source})."
        )
    return text


def _cost_words(option: GpuOption) -> str:
    several = f" on {option.gpus} GPUs" if option.gpus > 1 else ""
    return several if option.cost is None else f"{several} at a cost of {money(option.cost)}"


def _overlap(best: GpuOption, other: GpuOption) -> bool:
    """Whether the ranges of their costs overlap."""
    if best.cost is None or other.cost is None:
        return False
    lowest = other.seconds_low * (other.cost / other.seconds)
    return lowest <= best.seconds_high * (best.cost / best.seconds)
