"""What would make a step fit on a GPU."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, partial

from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.memory import fits, memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.recorded_step import Recording
from transformerbench.simulator.records import Change

USUAL_RANK = 16

Fields = dict[str, object]  # of a workload


def changes(
    predictor: Predictor, gpu: GpuSpec, rows: int, length: int, may_truncate: bool = True
) -> Iterator[Change]:
    """The changes with which a step fits: first those that keep its results, last another GPU.

    Several settings change together only where no one of them is enough.
    """
    alone = False
    for change in _one_setting(predictor, gpu, rows, length):
        alone = True
        yield change
    if not alone:
        yield from _several_settings(predictor, gpu, rows, length)
    if may_truncate and (shorter := predictor.frontier(gpu, rows, length).longest_fit):
        message = f"length {shorter:,}"
        yield _change(message, predictor.recordings(gpu).at(rows, shorter), gpu)
    for other in sorted(catalogue(), key=lambda other: other.size):
        larger = other.capacity_mib > gpu.capacity_mib and not other.lacks(predictor.workload.dtype)
        if larger and other.is_supported and predictor.may_fit(other):
            recording = predictor.recordings(other).trace_or_interpolate(rows, length)
            if fits(recording, other):
                message = f"the {other.name}"
                yield _change(message, recording, other)
                return


def _change(words: str, recording: Recording, gpu: GpuSpec) -> Change:
    used = memory_on(recording, gpu).used_mib
    return Change(words=words, used_mib=used, barely=gpu.is_nearly_full(used))


def _leaner_settings(predictor: Predictor, gpu: GpuSpec) -> list[Fields]:
    """The settings that can still be made leaner, from the most harmless."""
    workload, model = predictor.workload, predictor.tracer.model
    leaner: list[Fields] = []
    if workload.attention == "eager" and model._supports_sdpa:
        leaner.append({"attention": "sdpa"})
    can_checkpoint = workload.mode == "training" and model.supports_gradient_checkpointing
    if can_checkpoint and not workload.gradient_checkpointing:
        leaner.append({"gradient_checkpointing": True})
    halves = [workload.dtype] if workload.half else ["bf16", "fp16"]
    half = next((dtype for dtype in halves if not gpu.lacks(dtype)), None)
    if half and not workload.half:
        leaner.append({"dtype": half})
    if workload.optimizes and not workload.lora_rank:
        leaner.append({"lora_rank": USUAL_RANK})
        if workload.optimizer == "adamw":
            leaner.append({"optimizer": "sgd"})
    if half and workload.held_in == "fp32" and (workload.optimizes or workload.weights):
        leaner.append({"dtype": half, "weights": half})
    if half and workload.held_in != "nf4":
        leaner.append({"dtype": half, "weights": "nf4"})
    return leaner


def _one_setting(predictor: Predictor, gpu: GpuSpec, rows: int, length: int) -> Iterator[Change]:
    leaner = _leaner_settings(predictor, gpu)
    if leaner and "attention" in leaner[0]:
        yield from _if_fitting(predictor, gpu, leaner.pop(0), rows, length, rows)
    yield from _at_largest_batch(predictor, gpu, {}, rows, length, _divisors(rows)[1:])
    for settings in leaner:
        yield from _if_fitting(predictor, gpu, settings, rows, length, rows)


def _several_settings(predictor: Predictor, gpu: GpuSpec, rows: int, length: int) -> list[Change]:
    """Each setting is added to those before it, until some batch size fits."""
    combined: Fields = {}
    for settings in _leaner_settings(predictor, gpu):
        if "optimizer" not in settings:  # after LoRA, SGD saves next to nothing
            combined |= settings
            if found := _at_largest_batch(predictor, gpu, combined, rows, length, _divisors(rows)):
                return found
    return []


def _at_largest_batch(
    predictor: Predictor, gpu: GpuSpec, settings: Fields, rows: int, length: int, sizes: list[int]
) -> list[Change]:
    """`sizes` go from the largest. Each try costs a trace, so they are bisected."""
    at_size = cache(partial(_if_fitting, predictor, gpu, settings, rows, length))
    if not (sizes and at_size(sizes[-1])):
        return []
    return at_size(sizes[bisect_left(sizes, True, key=lambda size: bool(at_size(size)))])


def _if_fitting(
    predictor: Predictor, gpu: GpuSpec, settings: Fields, rows: int, length: int, size: int
) -> list[Change]:
    """The change, if it fits. `size` rows at a time make up a step of `rows`."""
    accumulates = predictor.workload.optimizes and size < rows
    if predictor.workload.but(**settings).conflict():
        return []
    try:
        other = predictor.but(**settings, accumulates=accumulates)
        if not other.may_fit(gpu):
            return []
        recording = other.recordings(gpu).trace_or_interpolate(size, length)
    except UnsupportedModelError:  # the model cannot take this change, but may take another
        return []
    if not fits(recording, gpu):
        return []
    said = {k: v for k, v in settings.items() if not (k == "dtype" and "weights" in settings)}
    words = [_setting_name(name, value) for name, value in said.items()]
    if size < rows:
        message = f"batch {size}" + (f", accumulating {rows // size} times" if accumulates else "")
        words.append(message)
    return [_change(" + ".join(words), recording, gpu)]


def _setting_name(setting: str, value: object) -> Message:
    match setting:
        case "attention":
            return "fused attention"
        case "gradient_checkpointing":
            return "gradient checkpointing"
        case "optimizer":
            return "SGD"
        case "lora_rank":
            return f"LoRA of rank {value}"
        case "weights":
            return f"{value} weights"
    return str(value)


def _divisors(rows: int) -> list[int]:
    return [size for size in range(rows, 0, -1) if rows % size == 0]
