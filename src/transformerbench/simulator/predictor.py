"""One model's step on any GPU: its memory, longest length and time, and what would make it fit."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import transformers

from transformerbench.errors import Message, UnsupportedModelError, UserError
from transformerbench.models.config import load_config, position_limit
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.fakes import Kernels
from transformerbench.simulator.memory import MIB, bracket, fits, memory_on
from transformerbench.simulator.recording import Recording, Recordings
from transformerbench.simulator.records import Bracket, Change, Efficiency, Fit, Workload
from transformerbench.simulator.timing import Calibration, calibrations, efficiency_of, step_seconds
from transformerbench.simulator.tracing import Tracer

WITHOUT_LIMIT = 4096  # tokens searched where a model states no limit
FIRST_EFFICIENT, FIRST_FLASH = 5, 8  # compute capabilities
# By how much a range lets the GPU and the host be quicker or slower.
GPU_SPREAD = {"calibrated": 1.2, "assumed": 1.5}
HOST_SPREAD = 2.0


class Predictor:
    def __init__(
        self, config: Any, workload: Workload, longest: int | None = None, remote_code: bool = False
    ) -> None:
        self.config, self.workload, self.remote_code = config, workload, remote_code
        self.limit = position_limit(config)
        self.longest = min(filter(None, (longest, self.limit)), default=WITHOUT_LIMIT)
        self.tracer = Tracer(config, workload, remote_code)
        self.attention = str(self.tracer.model.config._attn_implementation)
        self.known: Sequence[Calibration] = calibrations()
        self._recordings: dict[Kernels, Recordings] = {}
        self._others: dict[Workload, Predictor] = {}

    def but(self, **changes: object) -> "Predictor":
        workload = self.workload.but(**changes)
        if workload not in self._others:
            self._others[workload] = Predictor(
                self.config, workload, self.longest, self.remote_code
            )
        return self._others[workload]

    def recordings(self, gpu: GpuSpec | None) -> Recordings:
        """`None` is the CPU."""
        kernels = self._kernels(gpu)
        if kernels not in self._recordings:
            self._recordings[kernels] = Recordings(
                partial(self.tracer.trace, kernels), self.longest
            )
        return self._recordings[kernels]

    def _kernels(self, gpu: GpuSpec | None) -> Kernels:
        """GPUs that would run the same operators get the same answer, and so share traces."""
        if gpu is None:
            return "cpu"
        capability = gpu.capability or FIRST_FLASH
        if self.attention == "eager" or capability < FIRST_EFFICIENT:
            return "math"
        return "flash" if capability >= FIRST_FLASH and self.workload.half else "efficient"

    def longest_in(self, gpu: GpuSpec | None, rows: int, room_mib: float) -> int:
        """The longest length whose live tensors alone stay within `room_mib`."""
        at = partial(self.recordings(gpu).at, rows)
        guess = min(self.longest, WITHOUT_LIMIT)
        return bracket(lambda n: at(n).peak_bytes() <= room_mib * MIB, guess, self.longest)[0]

    def frontier(self, gpu: GpuSpec, rows: int, start: int | None = None) -> Bracket:
        """The answer agrees with whether `start` fits. Near the edge, fragments decide."""
        at = partial(self.recordings(gpu).at, rows)
        start = start or self.longest_in(gpu, rows, gpu.capacity_mib - gpu.context)
        fit, failure = bracket(lambda length: fits(at(length), gpu), start, self.longest)
        return Bracket(batch_size=rows, longest_fit=fit, shortest_failure=failure)

    def efficiency(self, gpu: GpuSpec) -> Efficiency:
        return efficiency_of(gpu, self.workload.dtype, self.attention, self.known)

    def seconds(self, gpu: GpuSpec, recording: Recording) -> tuple[float, float, float]:
        """A step's likely time, and the ends of its range."""
        own = self.efficiency(gpu)
        shares = efficiency_of(gpu, "fp32", "eager", self.known).share, own.share
        timed = partial(step_seconds, recording, gpu, self.workload.dtype, shares)
        spread = GPU_SPREAD[own.basis]
        return timed(), timed(1 / spread, 1 / HOST_SPREAD), timed(spread, HOST_SPREAD)

    def notes(self) -> list[Message]:
        notes = []
        if self.attention != self.workload.attention:
            message = f"{self.config.model_type} models have only {self.attention} attention"
            notes.append(message)
        if getattr(self.config, "quantization_config", None):
            message = "the checkpoint is quantized, but its weights are counted as if it were not"
            notes.append(message)
        return notes


def changes(
    predictor: Predictor, gpu: GpuSpec, rows: int, length: int, may_truncate: bool = True
) -> Iterator[Change]:
    """The changes with which a step fits: first those that keep its results, last another GPU.

    Several settings change together only where no one of them is enough.
    """
    at = predictor.recordings(gpu).at
    alone = False
    for change in _one_setting(predictor, gpu, rows, length):
        alone = True
        yield change
    if not alone:
        yield from islice(_several_settings(predictor, gpu, rows, length), 1)
    if may_truncate and (shorter := predictor.frontier(gpu, rows, length).longest_fit):
        used = memory_on(at(rows, shorter), gpu).used_mib
        message = f"length {shorter:,}"
        yield Change(words=message, used_mib=used)
    for other in sorted(catalogue(), key=attrgetter("capacity_mib")):
        if other.capacity_mib > gpu.capacity_mib and not other.lacks(predictor.workload.dtype):
            memory = memory_on(predictor.recordings(other).at(rows, length), other)
            if memory.fits:
                message = f"the {other.name}"
                yield Change(words=message, used_mib=memory.used_mib)
                return


def _leaner_settings(predictor: Predictor, gpu: GpuSpec) -> dict[str, object]:
    """The settings that can still be made leaner, from the most harmless."""
    workload, model = predictor.workload, predictor.tracer.model
    leaner: dict[str, object] = {}
    if workload.attention == "eager" and model._supports_sdpa:
        leaner["attention"] = "sdpa"
    can_checkpoint = workload.mode == "training" and model.supports_gradient_checkpointing
    if can_checkpoint and not workload.gradient_checkpointing:
        leaner["gradient_checkpointing"] = True
    if not workload.half and (halves := [d for d in ("bf16", "fp16") if not gpu.lacks(d)]):
        leaner["dtype"] = halves[0]
    if workload.optimizes and workload.optimizer == "adamw":
        leaner["optimizer"] = "sgd"
    return leaner


def _one_setting(predictor: Predictor, gpu: GpuSpec, rows: int, length: int) -> Iterator[Change]:
    leaner = _leaner_settings(predictor, gpu)
    if "attention" in leaner:
        yield from _if_fitting(
            predictor, gpu, {"attention": leaner.pop("attention")}, rows, rows, length
        )
    at = predictor.recordings(gpu).at
    for size in _divisors(rows)[1:]:
        if not fits(at(size, length), gpu):
            continue
        if found := _if_fitting(predictor, gpu, {}, rows, size, length):
            yield from found
            break
    for name, value in leaner.items():
        yield from _if_fitting(predictor, gpu, {name: value}, rows, rows, length)


def _several_settings(
    predictor: Predictor, gpu: GpuSpec, rows: int, length: int
) -> Iterator[Change]:
    """Each setting is added to those before it, at the largest batch that it then allows."""
    combined: dict[str, object] = {}
    for name, value in _leaner_settings(predictor, gpu).items():
        combined[name] = value
        if any(_if_fitting(predictor, gpu, combined, rows, size, length) for size in {1, rows}):
            for size in _divisors(rows):
                yield from _if_fitting(predictor, gpu, combined, rows, size, length)


def _if_fitting(
    predictor: Predictor,
    gpu: GpuSpec,
    settings: dict[str, object],
    rows: int,
    size: int,
    length: int,
) -> list[Change]:
    """The change, if it fits. `size` rows at a time make up a step of `rows`."""
    accumulates = predictor.workload.optimizes and size < rows
    other = predictor.but(**settings, accumulates=accumulates)
    memory = memory_on(other.recordings(gpu).trace_or_interpolate(size, length), gpu)
    if not memory.fits:
        return []
    words = [_setting_name(name, value) for name, value in settings.items()]
    if size < rows:
        message = f"batch {size}" + (f", accumulating {rows // size} times" if accumulates else "")
        words.append(message)
    return [Change(words=" + ".join(words), used_mib=memory.used_mib)]


def _setting_name(setting: str, value: object) -> Message:
    match setting:
        case "attention":
            return "fused attention"
        case "gradient_checkpointing":
            return "gradient checkpointing"
        case "optimizer":
            return "SGD"
    return str(value)


def _divisors(rows: int) -> list[int]:
    return [size for size in range(rows, 0, -1) if rows % size == 0]


def fit(
    folder: Path, remote_code: bool, workload: Workload, gpu: GpuSpec, rows: int, length: int
) -> Fit:
    """The worker of `transformerbench fit`."""
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    config = load_config(folder, remote_code)
    limit = position_limit(config)
    if limit and length > limit:
        raise UserError(f"The model takes at most {limit:,} tokens, but --length is {length:,}.")
    try:
        predictor = Predictor(config, workload, limit or max(length, WITHOUT_LIMIT), remote_code)
        recording = predictor.recordings(gpu).at(rows, length)
        memory = memory_on(recording, gpu)
        likely, low, high = predictor.seconds(gpu, recording)
        return Fit(
            attention=predictor.attention,
            memory=memory,
            longest_fit=predictor.frontier(gpu, rows, length).longest_fit,
            longest_searched=predictor.longest,
            step_ms=(1e3 * likely, 1e3 * low, 1e3 * high),
            efficiency=predictor.efficiency(gpu),
            changes=[] if memory.fits else list(changes(predictor, gpu, rows, length)),
            notes=predictor.notes(),
        )
    except UnsupportedModelError as error:
        raise UserError(f"No prediction is possible: {error}.") from None
