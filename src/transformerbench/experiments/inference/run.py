"""Inference: check every candidate against the plain model, then time those that pass."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transformerbench.experiments.inference.config import InferenceSection
from transformerbench.experiments.inference.records import Candidate, Inference, grid
from transformerbench.measure.benchmark import fail_on
from transformerbench.measure.context import WorkerContext, worker_context
from transformerbench.measure.worker import KilledForMemoryError, Workers
from transformerbench.models import agreement
from transformerbench.models.agreement import Matrix
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.records import Outcome, TelemetrySample
from transformerbench.pipeline.spec import Spec

WORKER = "transformerbench.experiments.inference.worker"


@dataclass(frozen=True)
class Contest:
    bench: WorkerContext
    settings: InferenceSection
    cache: Path  # for exports and compiled code; empty when the job begins


class Reference(Outcome, arbitrary_types_allowed=True):
    outputs: dict[int | None, np.ndarray] = {}  # by `max_length`  # noqa: RUF012
    several_labels: bool = False


class Race(NamedTuple):
    samples: list[list[float]]  # each candidate's seconds, by round
    requests: list[list[float]]  # likewise, of single rows
    yardstick_seconds: float
    other_cores: float | None
    metered: list[
        tuple[int, list[TelemetrySample]]
    ]  # each candidate's passes, and readings meanwhile


def measure_inference(spec: Spec, progress: Progress) -> Inference:
    settings = InferenceSection.model_validate(
        {k: v for k, v in spec.settings.items() if k != "tools"}
    )
    candidates = grid(settings.model_dump())
    passes = 1 + len(candidates) * (1 + settings.repeats)
    with worker_context(spec, progress) as bench, tempfile.TemporaryDirectory() as cache:
        workers, contest = (
            Workers(WORKER, bench.target.device),
            Contest(bench, settings, Path(cache)),
        )
        reference: Reference = workers.call("reference", contest, progress, 1 / passes)
        for index, candidate in enumerate(candidates):
            progress.report(
                (1 + index) / passes, f"checking {candidate.engine} in {candidate.dtype}"
            )
            candidates[index] = _checked(workers, contest, candidate, reference)
        timed = [candidate for candidate in candidates if candidate.status == "ok"]
        # A sweep may have cells that do not run. A model of which nothing runs has failed.
        for candidate in [] if timed else candidates:
            fail_on(candidate)
        _share_setups(timed)
        races: list[Race] = []
        for repeat in range(settings.repeats if timed else 0):
            done = 1 + len(candidates) * (1 + repeat)
            progress.report(done / passes, f"timing, process {repeat + 1} of {settings.repeats}")
            races.append(workers.call("race", contest, timed, repeat))
    for index, candidate in enumerate(timed):
        candidate.pass_seconds = [race.samples[index] for race in races]
        candidate.request_seconds = [seconds for race in races for seconds in race.requests[index]]
        if races[-1].metered:
            candidate.metered_passes, candidate.metered = races[-1].metered[index]
    rows = bench.sample(settings.max_rows)
    return Inference(
        rows=len(rows),
        tokens=sum(map(len, rows)),
        file_rows=len(bench.stored_tokens().lengths),
        candidates=candidates,
        yardstick_seconds=[race.yardstick_seconds for race in races],
        other_cores=[race.other_cores for race in races],
        other_gpu_processes=bench.other_gpu_processes,
    )


def _checked(
    workers: Workers, contest: Contest, candidate: Candidate, reference: Reference
) -> Candidate:
    if reference.status != "ok":
        return candidate.model_copy(update=reference.model_dump(include={"status", "reason"}))
    try:
        first: tuple[Candidate, Matrix | None] = workers.call("first_pass", contest, candidate)
    except KilledForMemoryError as error:
        return candidate.model_copy(update={"status": "out_of_memory", "reason": str(error)})
    candidate, output = first
    if output is not None:
        _judge(candidate, output, reference, contest.settings.task == "classification")
    return candidate


def _judge(candidate: Candidate, output: Matrix, reference: Reference, logits: bool) -> None:
    """Its error is on the rows that it got. Its agreement is with the rows that are cut least."""
    own = reference.outputs[candidate.max_length]
    whole = reference.outputs[max(reference.outputs, key=lambda length: length or math.inf)]
    exact = candidate.dtype == "fp32"
    if wrong := agreement.disagreement(
        output, own, agreement.tolerance(logits) if exact else math.inf
    ):
        candidate.status, candidate.reason = "failed", wrong
    if np.isfinite(output).all() and np.isfinite(own).all():
        candidate.relative_error = agreement.relative_error(output, own)
    if not wrong and not (exact and np.array_equal(own, whole)):
        if logits and output.shape[1] > 1:
            scores = agreement.same_labels(output, whole, reference.several_labels)
        else:  # one logit is a score, and the rows' scores are compared together
            scores = agreement.cosines(*((m.T if logits else m) for m in (output, whole)))
        candidate.agreement, candidate.worst_agreement = float(scores.mean()), float(scores.min())


def _share_setups(timed: list[Candidate]) -> None:
    """Only the first to need an export or compiled code found the cache empty."""
    for candidate in timed:
        if candidate.engine in ("compiled", "onnxruntime"):
            alike = (other for other in timed if other.setting[:3] == candidate.setting[:3])
            candidate.setup_seconds = max(other.setup_seconds or 0 for other in alike)
