"""What would make a step fit on a GPU."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import accumulate, islice
from operator import or_

from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.memory import fits, memory_on
from transformerbench.simulator.predictor import Predictor
from transformerbench.simulator.recorded_step import Recording
from transformerbench.simulator.records import Change

USUAL_RANK = 16

Fields = dict[str, object]  # of a workload
Attempt = Callable[[Fields, int], Change | None]  # with those, and so many rows at a time


def changes(
    predictor: Predictor, gpu: GpuSpec, rows: int, length: int, may_truncate: bool = True
) -> Iterator[Change]:
    """The changes with which a step fits: first those that keep its results, last another GPU.

    Several settings change together only where no one of them is enough.
    """
    attempt = partial(_if_fitting, predictor, gpu, rows, length)
    leaner, alone = _leaner_settings(predictor, gpu), False
    sizes = [size for size in range(rows, 0, -1) if rows % size == 0]
    for change in filter(None, _one_setting(attempt, leaner, sizes)):
        alone = True
        yield change
    if not alone:
        # Each setting is added to those before it. After LoRA, SGD saves next to nothing.
        combined = accumulate((each for each in leaner if "optimizer" not in each), or_)
        tried = (_at_largest_batch(attempt, settings, sizes) for settings in combined)
        yield from islice(filter(None, tried), 1)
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


def _one_setting(
    attempt: Attempt, leaner: list[Fields], sizes: list[int]
) -> Iterator[Change | None]:
    """Only fused attention is more harmless than a smaller batch."""
    rows, *smaller = sizes
    yield from (attempt(each, rows) for each in leaner if "attention" in each)
    yield _at_largest_batch(attempt, {}, smaller)
    yield from (attempt(each, rows) for each in leaner if "attention" not in each)


def _at_largest_batch(attempt: Attempt, settings: Fields, sizes: list[int]) -> Change | None:
    """`sizes` go from the largest. Each try costs a trace, so they are bisected."""
    at_size = cache(partial(attempt, settings))
    if not (sizes and at_size(sizes[-1])):
        return None
    return at_size(sizes[bisect_left(sizes, True, key=lambda size: bool(at_size(size)))])


def _if_fitting(
    predictor: Predictor, gpu: GpuSpec, rows: int, length: int, settings: Fields, size: int
) -> Change | None:
    """The change, if it fits. `size` rows at a time make up a step of `rows`."""
    accumulates = predictor.workload.optimizes and size < rows
    if predictor.workload.but(**settings).conflict():
        return None
    try:
        other = predictor.but(**settings, accumulates=accumulates)
        recording = other.may_fit(gpu) and other.recordings(gpu).trace_or_interpolate(size, length)
    except UnsupportedModelError:  # the model cannot take this change, but may take another
        return None
    if not (recording and fits(recording, gpu)):
        return None
    words = [
        _setting_name(name, value)
        for name, value in settings.items()
        if name != "dtype" or "weights" not in settings
    ]
    if size < rows:
        message = f"batch {size}" + (f", accumulating {rows // size} times" if accumulates else "")
        words.append(message)
    return _change(" + ".join(words), recording, gpu)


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
