"""Inference: check every candidate against the plain model, then time those that pass."""

import math
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from transformerbench.engines.checks import agreement
from transformerbench.engines.checks.agreement import Matrix
from transformerbench.engines.checks.neighbours import neighbour_overlap
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.inference.records import Cell, Inference, grid
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import run_benchmark, with_outcome
from transformerbench.measure.context import WorkerContext, worker_context
from transformerbench.measure.settling import is_settled
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import Outcome
from transformerbench.study.grid import InferenceSettings

WORKER = "transformerbench.experiments.inference.worker"
MOST_TIMING_SECONDS = 15


@dataclass(frozen=True, kw_only=True)
class InferenceJob(WorkerContext):
    settings: InferenceSettings
    cache: Path  # for exports and compiled code; empty when the job begins


class Expected(Outcome, arbitrary_types_allowed=True):
    outputs: dict[int | None, np.ndarray] = {}  # by `max_length`  # noqa: RUF012
    several_labels: bool = False
    lacking_dtypes: list[str] = []  # of those that `auto` tries  # noqa: RUF012


def measure_inference(spec: Spec, progress: Progress) -> Inference:
    settings = InferenceSettings.model_validate(spec.settings)
    candidates = grid(settings)
    reference_share = 1 / (1 + len(candidates) * (1 + settings.fewest_repeats))
    with worker_context(spec, progress) as context, tempfile.TemporaryDirectory() as cache:
        workers = Workers(WORKER, context.target.device)
        job = InferenceJob(**vars(context), settings=settings, cache=Path(cache))
        reference: Expected = workers.call("reference", job, progress, reference_share)
        if settings.automatic_dtypes and not settings.force_dtypes:
            candidates = [c for c in candidates if c.dtype not in reference.lacking_dtypes]
        result = run_benchmark(
            with_outcome(candidates, reference),
            partial(_check, workers, job, reference, {}),
            partial(workers.call, "time_candidates", job),
            settings.fewest_repeats,
            progress,
            check_alone=True,  # so that each has a peak memory of its own
            done=reference_share,
            is_settled=lambda candidate: is_settled(candidate.relative_times),
            most_seconds=0 if settings.repeats else MOST_TIMING_SECONDS,
        )
    _share_setups(result.cases)
    rows = context.sample(settings.max_rows)
    calibrations = [repeat.calibration_seconds for repeat in result.repeats]
    return Inference(
        rows=len(rows),
        tokens=sum(map(len, rows)),
        file_rows=len(context.stored_tokens().lengths),
        candidates=_skipped_once(result.cases) if settings.automatic_dtypes else result.cases,
        yardstick_seconds=[seconds for seconds in calibrations if seconds is not None],
        other_cores=[repeat.other_cores for repeat in result.repeats],
        other_gpu_processes=context.other_gpu_processes,
        adaptive=not settings.repeats,
    )


def _check(
    workers: Workers,
    job: InferenceJob,
    reference: Expected,
    checked: dict[object, Outcome],
    candidates: list[Cell],
) -> list[Cell]:
    """The output is judged here, since the reference would add to the worker's peak memory.

    `checked` remembers whether each way of batching is exact, which no dtype or batch size changes.
    """
    (candidate,) = candidates
    if checked_as := ENGINE_TRAITS[candidate.engine].checked_as:
        way = checked_as, candidate.attention, candidate.max_length
        if way not in checked:
            checked[way] = workers.call("check_batching", job, candidate.model_copy())
        if checked[way].status != "ok":
            return with_outcome([candidate], checked[way])
    candidate, output = workers.call("first_pass", job, candidate)
    if output is not None:
        _judge(candidate, output, reference, job.settings.task == "classification")
    return [candidate]


def _judge(candidate: Cell, output: Matrix, reference: Expected, logits: bool) -> None:
    """Its error is on the rows that it got. Its agreement is with the least truncated rows."""
    own = reference.outputs[candidate.max_length]
    whole = reference.outputs[max(reference.outputs, key=lambda length: length or math.inf)]
    exact = candidate.dtype == "fp32"
    most = agreement.LOGIT_TOLERANCE if logits else agreement.ROW_TOLERANCE
    if wrong := agreement.disagreement(output, own, most if exact else math.inf):
        candidate.status, candidate.reason = "failed", wrong
    if np.isfinite(output).all() and np.isfinite(own).all():
        candidate.relative_error = agreement.relative_error(output, own)
    if not wrong and not (exact and np.array_equal(own, whole)):
        if logits and output.shape[1] > 1:
            scores = agreement.same_labels(output, whole, reference.several_labels)
        else:  # one logit is a score, and the rows' scores are compared together
            scores = agreement.cosines(*((m.T if logits else m) for m in (output, whole)))
        candidate.agreement, candidate.worst_agreement = float(scores.mean()), float(scores.min())
        if not logits and (found := neighbour_overlap(output, whole)):
            candidate.neighbour_overlap, candidate.neighbours = found


def _skipped_once(candidates: list[Cell]) -> list[Cell]:
    """An engine that cannot run the model at all says so in fp32 alone."""
    skipped = {
        (c.engine, c.reason) for c in candidates if (c.status, c.dtype) == ("skipped", "fp32")
    }
    return [c for c in candidates if c.dtype == "fp32" or (c.engine, c.reason) not in skipped]


def _share_setups(candidates: list[Cell]) -> None:
    """Only the first to need an export or compiled code found the cache empty."""
    for candidate in candidates:
        if candidate.status == "ok" and ENGINE_TRAITS[candidate.engine].compiles:
            alike = (other for other in candidates if other.setting[:3] == candidate.setting[:3])
            candidate.setup_seconds = max(other.setup_seconds or 0 for other in alike)
