"""One model's step on any GPU: its memory, its longest length and its time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from transformerbench.checkpoints.config import position_limit
from transformerbench.errors import Message, UnsupportedModelError
from transformerbench.simulator.catalogue import GpuSpec
from transformerbench.simulator.efficiency import CalibratedShare, calibrations, efficiency_of
from transformerbench.simulator.fake_tensors import Kernels
from transformerbench.simulator.memory import MIB, bracket, fits, room_bytes
from transformerbench.simulator.recorded_step import Recording, Recordings, Stage
from transformerbench.simulator.records import Bracket, Curve, Efficiency, Range, Workload
from transformerbench.simulator.timing import step_seconds
from transformerbench.simulator.tracer import Tracer
from transformerbench.simulator.workload_step import runs_unmasked

WITHOUT_LIMIT = 4096  # tokens searched where a model states no limit
FIRST_EFFICIENT, FIRST_FLASH = 5, 8  # compute capabilities
# By how much a range lets the GPU and the host be quicker or slower.
GPU_SPREAD = {"calibrated": 1.2, "assumed": 1.5}
TOKEN_SPREAD = 1.6  # a generated token waits for memory, for which nothing is calibrated
HOST_SPREAD = 2.0
OPTIMIZER_COPIES = {"adamw": 3, "sgd": 1, "none": 1}  # of each trained weight, with its gradient
# From one timed length to the next. Between them, a straight line is within 1% of a parabola.
FINE, COARSE = 2**0.25, 2


class Predictor:
    """`own_rows` is as for `Recordings`."""

    def __init__(
        self,
        config: Any,
        workload: Workload,
        longest: int | None = None,
        remote_code: bool = False,
        own_rows: Sequence[int] = (),
    ) -> None:
        self.config, self.workload, self.remote_code = config, workload, remote_code
        limits = longest, longest_row(config, workload)
        self.longest = min(filter(None, limits), default=WITHOUT_LIMIT)
        self.tracer = Tracer(config, workload, remote_code)
        self.attention = str(self.tracer.model.config._attn_implementation)
        self.known: Sequence[CalibratedShare] = calibrations()
        # GPUs that would run the same operators get the same answer, and so share traces.
        self._recordings = {
            kernels: Recordings(partial(self.tracer.trace, kernels), self.longest, own_rows)
            for kernels in get_args(Kernels)
        }
        self._others = {workload: self}

    def but(self, **changes: object) -> "Predictor":
        workload = self.workload.but(**changes)
        if workload not in self._others:
            other = Predictor(self.config, workload, self.longest, self.remote_code)
            other.tracer.checked = self.tracer.checked  # its layers are the same
            self._others[workload] = other
        return self._others[workload]

    @property
    def packs(self) -> bool:
        """Whether the packed engines are likely to take the model."""
        replaceable = self.attention == "sdpa" and self.tracer.model.is_backend_compatible()
        classifies = self.workload.head == "classification"
        return replaceable and classifies and not self.config.is_encoder_decoder

    def recordings(self, gpu: GpuSpec | None) -> Recordings:
        """`None` is the CPU."""
        if gpu is None:
            return self._recordings["cpu"]
        capability = gpu.capability or FIRST_FLASH
        if self.attention == "eager" or capability < FIRST_EFFICIENT:
            return self._recordings["math"]
        flash = capability >= FIRST_FLASH and self.workload.half
        return self._recordings["flash" if flash else "efficient"]

    def may_fit(self, gpu: GpuSpec) -> bool:
        """Whether the weights, their gradients and the optimizer fit. It needs no trace."""
        weights, trained = self.tracer.weight_bytes()
        copies = OPTIMIZER_COPIES[self.workload.optimizer] * (self.workload.mode == "training")
        # A twentieth is spared, for weights that no loss reaches.
        return weights + 0.95 * copies * trained <= room_bytes(gpu)

    def longest_in(self, gpu: GpuSpec | None, rows: int, room_mib: float) -> int:
        """The longest length whose live tensors alone stay within `room_mib`."""
        at = partial(self.recordings(gpu).at, rows)
        guess = min(self.longest, WITHOUT_LIMIT)
        return bracket(lambda n: at(n).peak_bytes() <= room_mib * MIB, guess, self.longest)[0]

    def frontier(self, gpu: GpuSpec, rows: int, start: int | None = None) -> Bracket:
        """The answer agrees with whether `start` fits. Near the edge, fragments decide."""
        if not self.may_fit(gpu):
            return Bracket(batch_size=rows, longest_fit=0, shortest_failure=1)
        at = partial(self.recordings(gpu).at, rows)
        start = start or self.longest_in(gpu, rows, gpu.capacity_mib - gpu.context)
        fit, failure = bracket(lambda length: fits(at(length), gpu), start, self.longest)
        return Bracket(batch_size=rows, longest_fit=fit, shortest_failure=failure)

    def efficiency(self, gpu: GpuSpec) -> Efficiency:
        return efficiency_of(gpu, self.workload.dtype, self.attention, self.known)

    def seconds(self, gpu: GpuSpec, recording: Recording) -> Range:
        """Of a step. In generation, that is the prompt and all new tokens."""
        stages = self._stage_counts()
        times = [self.stage_seconds(gpu, recording, stage) for stage in stages]
        return tuple(np.dot(list(stages.values()), times).tolist())

    def flops(self, recording: Recording) -> float:
        counts = self._stage_counts().items()
        return float(sum(count * recording.of_stage(stage).flops.sum() for stage, count in counts))

    def curve_lengths(self, gpus: Iterable[GpuSpec]) -> list[int]:
        """Fewer, if each needs a trace of its own."""
        ratio = FINE if all(self.recordings(gpu).interpolates(2) for gpu in gpus) else COARSE
        lengths, length = {self.longest}, float(self.longest)
        while length > 2:
            length /= ratio
            lengths.add(round(length))
        return sorted(lengths)

    def curve(self, gpu: GpuSpec, rows: int, lengths: list[int]) -> Curve:
        """From which the cost of any batch of real rows follows."""
        recordings = [self.recordings(gpu).at(rows, length) for length in lengths]
        seconds = [self.seconds(gpu, recording) for recording in recordings]
        return Curve(batch_size=rows, flops=list(map(self.flops, recordings)), seconds=seconds)

    def stage_seconds(self, gpu: GpuSpec, recording: Recording, stage: Stage) -> Range:
        own = self.efficiency(gpu)
        shares = efficiency_of(gpu, "fp32", "eager", self.known).share, own.share
        timed = partial(step_seconds, recording.of_stage(stage), gpu, self.workload.dtype, shares)
        spread = GPU_SPREAD[own.basis] if stage == Stage.STEP else TOKEN_SPREAD
        return timed(), timed(1 / spread, 1 / HOST_SPREAD), timed(spread, HOST_SPREAD)

    def _stage_counts(self) -> dict[Stage, float]:
        """The prompt gives the first new token. The others' cost grows evenly with the cache."""
        later = (self.workload.new_tokens or 1) - 1
        stages = [Stage.FIRST_TOKEN, Stage.LAST_TOKEN][:later]
        return {Stage.STEP: 1.0} | {stage: later / len(stages) for stage in stages}

    def as_run(self) -> Workload:
        """With what the model decides: its attention, and the modules that get LoRA."""
        return self.workload.but(attention=self.attention, lora_modules=self.tracer.lora_modules)

    def notes(self) -> Iterator[Message]:
        if self.attention != self.workload.attention:
            yield f"{self.config.model_type} models have only {self.attention} attention"
        if getattr(self.config, "quantization_config", None) and self.workload.weights != "nf4":
            yield "the checkpoint is quantized, but its weights are counted as if it were not"
        if runs_unmasked(self.tracer.model, self.workload):
            yield (
                "on Ampere and later GPUs, a language model is taken to use flash attention; "
                "padded rows under sdpa need more memory and time"
            )


def longest_row(config: Any, workload: Workload) -> int | None:
    """The model's limit, less the tokens that it is to generate."""
    limit, new = position_limit(config), workload.new_tokens or 0
    if limit and new >= limit:
        raise UnsupportedModelError(f"the model takes at most {limit:,} tokens, new ones included")
    return limit and limit - new
