"""One model's step on any GPU: its memory, longest length and time, and what would make it fit."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import transformers

from transformerbench.errors import UnsupportedModelError, UserError
from transformerbench.models.config import load_config, position_limit
from transformerbench.simulator import memory
from transformerbench.simulator.catalogue import GpuSpec, catalogue
from transformerbench.simulator.fakes import Kernels
from transformerbench.simulator.memory import MIB, bracket, fits, memory_on
from transformerbench.simulator.records import Bracket, Change, Efficiency, Fit, Workload
from transformerbench.simulator.tape import Scaled, Tape
from transformerbench.simulator.timing import Calibration, calibrations, efficiency_of, step_seconds
from transformerbench.simulator.tracing import Tracer

WITHOUT_LIMIT = 4096  # tokens searched where a model states no limit
FIRST_EFFICIENT, FIRST_FLASH = 5, 8  # compute capabilities
# By how much a range lets the GPU and the host be quicker or slower.
GPU_SPREAD = {"calibrated": 1.2, "assumed": 1.5}
HOST_SPREAD = 2.0

WORDS = {
    "attention": "fused attention",
    "gradient_checkpointing": "gradient checkpointing",
    "optimizer": "SGD",
}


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
        self._scaled: dict[Kernels, Scaled] = {}
        self._others: dict[Workload, Predictor] = {}

    def but(self, **changes: object) -> "Predictor":
        workload = self.workload.but(**changes)
        if workload not in self._others:
            self._others[workload] = Predictor(
                self.config, workload, self.longest, self.remote_code
            )
        return self._others[workload]

    def tapes(self, card: GpuSpec | None) -> Scaled:
        """`None` is the CPU."""
        kernels = self._kernels(card)
        if kernels not in self._scaled:
            self._scaled[kernels] = Scaled(partial(self.tracer.trace, kernels), self.longest)
        return self._scaled[kernels]

    def _kernels(self, card: GpuSpec | None) -> Kernels:
        """Cards that would run the same operators get the same answer, and so share traces."""
        if card is None:
            return "cpu"
        capability = card.capability or FIRST_FLASH
        if self.attention == "eager" or capability < FIRST_EFFICIENT:
            return "math"
        return "flash" if capability >= FIRST_FLASH and self.workload.half else "efficient"

    def longest_in(self, card: GpuSpec | None, rows: int, room_mib: float) -> int:
        """The longest length whose live tensors alone stay within `room_mib`."""
        at = partial(self.tapes(card).at, rows)
        guess = min(self.longest, WITHOUT_LIMIT)
        return bracket(lambda n: at(n).peak_bytes() <= room_mib * MIB, guess, self.longest)[0]

    def frontier(self, card: GpuSpec, rows: int, start: int | None = None) -> Bracket:
        """The answer agrees with whether `start` fits. Near the edge, fragments decide."""
        at = partial(self.tapes(card).at, rows)
        start = start or self.longest_in(card, rows, card.capacity_mib - card.context)
        fit, failure = bracket(lambda length: memory.fits(at(length), card), start, self.longest)
        return Bracket(batch_size=rows, longest_fit=fit, shortest_failure=failure)

    def efficiency(self, card: GpuSpec) -> Efficiency:
        return efficiency_of(card, self.workload.dtype, self.attention, self.known)

    def seconds(self, card: GpuSpec, tape: Tape) -> tuple[float, float, float]:
        """A step's likely time, and the ends of its range."""
        own = self.efficiency(card)
        shares = efficiency_of(card, "fp32", "eager", self.known).share, own.share
        timed, spread = (
            partial(step_seconds, tape, card, self.workload.dtype, shares),
            GPU_SPREAD[own.basis],
        )
        return timed(), timed(1 / spread, 1 / HOST_SPREAD), timed(spread, HOST_SPREAD)

    def notes(self) -> list[str]:
        notes = []
        if self.attention != self.workload.attention:
            notes.append(f"{self.config.model_type} models have only {self.attention} attention")
        if getattr(self.config, "quantization_config", None):
            notes.append(
                "the checkpoint is quantized, but its weights are counted as if it were not"
            )
        return notes


def changes(
    predictor: Predictor, card: GpuSpec, rows: int, length: int, cut: bool = True
) -> Iterator[Change]:
    """Those that fit. First come the ones that leave the results alone, and last another card.

    Several settings change together only where no one of them is enough.
    """
    at = predictor.tapes(card).at
    alone = False
    for change in _one_setting(predictor, card, rows, length):
        alone = True
        yield change
    if not alone:
        yield from islice(_several_settings(predictor, card, rows, length), 1)
    if cut and (shorter := predictor.frontier(card, rows, length).longest_fit):
        used = memory_on(at(rows, shorter), card).used_mib
        yield Change(words=f"length {shorter:,}", used_mib=used)
    for other in sorted(catalogue(), key=attrgetter("capacity_mib")):
        if other.capacity_mib > card.capacity_mib and not other.lacks(predictor.workload.dtype):
            memory = memory_on(predictor.tapes(other).at(rows, length), other)
            if memory.fits:
                yield Change(words=f"the {other.name}", used_mib=memory.used_mib)
                return


def _levers(predictor: Predictor, card: GpuSpec) -> dict[str, object]:
    """The settings that can still be made leaner, from the most harmless."""
    workload, model = predictor.workload, predictor.tracer.model
    levers: dict[str, object] = {}
    if workload.attention == "eager" and model._supports_sdpa:
        levers["attention"] = "sdpa"
    learns = workload.mode == "training" and model.supports_gradient_checkpointing
    if learns and not workload.gradient_checkpointing:
        levers["gradient_checkpointing"] = True
    if not workload.half and (halves := [d for d in ("bf16", "fp16") if not card.lacks(d)]):
        levers["dtype"] = halves[0]
    if workload.optimizes and workload.optimizer == "adamw":
        levers["optimizer"] = "sgd"
    return levers


def _one_setting(predictor: Predictor, card: GpuSpec, rows: int, length: int) -> Iterator[Change]:
    levers = _levers(predictor, card)
    if "attention" in levers:
        yield from _tried(
            predictor, card, {"attention": levers.pop("attention")}, rows, rows, length
        )
    at = predictor.tapes(card).at
    for size in _divisors(rows)[1:]:
        if fits(at(size, length), card) and (
            found := _tried(predictor, card, {}, rows, size, length)
        ):
            yield from found
            break
    for name, value in levers.items():
        yield from _tried(predictor, card, {name: value}, rows, rows, length)


def _several_settings(
    predictor: Predictor, card: GpuSpec, rows: int, length: int
) -> Iterator[Change]:
    """Each lever is added to those before it, at the largest batch that it then allows."""
    pulled: dict[str, object] = {}
    for name, value in _levers(predictor, card).items():
        pulled[name] = value
        if any(_tried(predictor, card, pulled, rows, size, length) for size in {1, rows}):
            for size in _divisors(rows):
                yield from _tried(predictor, card, pulled, rows, size, length)


def _tried(
    predictor: Predictor,
    card: GpuSpec,
    settings: dict[str, object],
    rows: int,
    size: int,
    length: int,
) -> list[Change]:
    """The change, if it fits. `size` rows at a time make up a step of `rows`."""
    accumulates = predictor.workload.optimizes and size < rows
    other = predictor.but(**settings, accumulates=accumulates)
    memory = memory_on(other.tapes(card).now_and_then(size, length), card)
    words = [WORDS.get(name, str(value)) for name, value in settings.items()]
    if size < rows:
        words.append(f"batch {size}" + f", accumulating {rows // size} times" * accumulates)
    return [Change(words=" + ".join(words), used_mib=memory.used_mib)] * memory.fits


def _divisors(rows: int) -> list[int]:
    return [size for size in range(rows, 0, -1) if rows % size == 0]


def fit(
    folder: Path, remote_code: bool, workload: Workload, card: GpuSpec, rows: int, length: int
) -> Fit:
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    config = load_config(folder, remote_code, any_kind=True)
    limit = position_limit(config)
    if limit and length > limit:
        raise UserError(f"The model takes at most {limit:,} tokens, but --length is {length:,}.")
    try:
        predictor = Predictor(config, workload, limit or max(length, WITHOUT_LIMIT), remote_code)
        tape = predictor.tapes(card).at(rows, length)
        memory = memory_on(tape, card)
        likely, low, high = predictor.seconds(card, tape)
        return Fit(
            attention=predictor.attention,
            memory=memory,
            longest_fit=predictor.frontier(card, rows, length).longest_fit,
            longest_searched=predictor.longest,
            step_ms=(1e3 * likely, 1e3 * low, 1e3 * high),
            efficiency=predictor.efficiency(card),
            changes=[] if memory.fits else list(changes(predictor, card, rows, length)),
            notes=predictor.notes(),
        )
    except UnsupportedModelError as error:
        raise UserError(f"No prediction is possible: {error}.") from None
