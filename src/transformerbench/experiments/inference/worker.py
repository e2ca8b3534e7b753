"""The parts of an inference job or a head-to-head that each run in a fresh process."""

import copy
import math
import os
import statistics
from collections.abc import Callable
from functools import partial

import numpy as np
from transformers import PreTrainedModel

from transformerbench.checkpoints.loading import load_for
from transformerbench.checkpoints.pooling import Projection, load_projection
from transformerbench.checkpoints.tokenizer import Tokenizer
from transformerbench.data.tokens import Row
from transformerbench.engines.base import Engine, Options
from transformerbench.engines.checks.agreement import Matrix
from transformerbench.engines.checks.reference import Reference
from transformerbench.engines.padded import Single
from transformerbench.engines.registry import ENGINES, ExactnessCheck
from transformerbench.engines.traits import ENGINE_TRAITS
from transformerbench.experiments.inference.config import USUAL_DTYPES
from transformerbench.experiments.inference.records import Cell, Heat
from transformerbench.experiments.inference.run import Expected, InferenceJob
from transformerbench.measure.benchmark import Repeat, recording_failure, recording_status
from transformerbench.measure.device import Device
from transformerbench.measure.settling import Round, other_cores, settled_rounds
from transformerbench.measure.telemetry import run_metered, senses_energy
from transformerbench.measure.timer import Timer
from transformerbench.storage.progress import Progress

MOST_REQUESTS = 1000  # of all processes together, unless the study gives a number
REQUEST_SECONDS = 0.5  # likewise, for each setting in each process
LEAST_SHARE = 0.3  # of a process's time for rounds, however many heats there are


def _open(job: InferenceJob) -> tuple[Device, PreTrainedModel, float]:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.cache / "inductor")
    device = Device(job.target.device, job.target.threads)
    return device, *device.timer.once(partial(_load_model, job))


def _load_model(job: InferenceJob) -> PreTrainedModel:
    return load_for(job.settings.task, *job.weights, job.remote_code)


def _tokenizer(job: InferenceJob) -> Tokenizer:
    return Tokenizer(job.folder, job.remote_code, job.recipe())


def _rows(job: InferenceJob, max_length: int | None) -> list[Row]:
    rows = job.sample(job.settings.max_rows)
    if not max_length:
        return rows
    return _tokenizer(job).truncate(rows, job.sample_texts(job.settings.max_rows), max_length)


def _projection(job: InferenceJob) -> Projection | None:
    return load_projection(job.recipe(), job.random_weights, job.target.seed, job.target.device)


def _options(job: InferenceJob, candidate: Cell, alone: bool) -> Options:
    given = (candidate.dtype, candidate.attention, candidate.threads, alone, job.cache)
    calibrates = ENGINE_TRAITS[candidate.engine].own_kernels and candidate.dtype == "int8"
    tokenizer = _tokenizer(job) if calibrates else None
    return Options(*given, job.recipe().pooling, _projection(job), tokenizer)


def _engine(job: InferenceJob, model: PreTrainedModel, candidate: Cell, alone: bool) -> Engine:
    return ENGINES[candidate.engine](model, candidate.batch_size, _options(job, candidate, alone))


def reference(job: InferenceJob, progress: Progress, share: float) -> Expected:
    """What every engine must reproduce. This is `share` of the job."""
    texts, result = job.sample_texts(job.settings.max_rows), Expected()

    def tick(done: int) -> None:
        progress.tick(share * done / len(texts), "computing the reference")

    with recording_status(result):
        # Our own load comes first, since it says why a checkpoint cannot do the task.
        tokenizer, (device, own, _) = _tokenizer(job), _open(job)
        result.lacking_dtypes = [d for d in USUAL_DTYPES[device.kind] if device.lacks(d)]
        result.several_labels = own.config.problem_type == "multi_label_classification"
        classifies = job.settings.task == "classification"
        given = (job.folder, classifies, job.target.device, job.remote_code)
        random = own if job.random_weights else None
        del own
        plain = Reference(*given, tokenizer.recipe, _projection(job), random)
        for length in job.settings.max_lengths:
            result.outputs[length] = plain.outputs(texts, tokenizer.limit_with(length), tick)
    return result


def first_pass(job: InferenceJob, candidate: Cell) -> tuple[Cell, Matrix | None]:
    """One candidate alone in a process: its output, its peak memory and its one-off costs."""
    rows, size = _rows(job, candidate.max_length), candidate.batch_size
    with recording_failure(candidate):
        device, model, candidate.load_seconds = _open(job)
        device.require(candidate.dtype, job.settings.force_dtypes)
        if device.kind == "cpu" and candidate.dtype != "fp32":
            Single(model, 1)([min(rows, key=len)])  # `Runner`'s checks read the fp32 weights too
        engine = _engine(job, model, candidate, alone=True)
        _, candidate.setup_seconds = device.timer.once(partial(engine.prepare, rows))
        output, candidate.first_call_seconds = device.timer.once(partial(engine, rows[:size]))
        if len(rows) > size:
            output = engine(rows)
        candidate.peak_mib = device.peak_mib()  # with the fp32 weights, which `Runner` loads too
        lengths = [len(row) for row in rows]
        candidate.tokens, candidate.batches = sum(lengths), len(engine.batches(lengths))
        candidate.positions = engine.positions(lengths)
        whole = job.stored_tokens().lengths
        whole = whole.clip(max=candidate.max_length or whole.max())
        candidate.file_positions = engine.positions(whole.tolist())
        return candidate, output.numpy()
    return candidate, None


def check_batching(job: InferenceJob, candidate: Cell) -> Cell:
    """As `Runner` does it. A sample's rows may be too short or too alike to show a fault."""
    with recording_failure(candidate):
        model, options = _open(job)[1], _options(job, candidate, alone=False)
        exactness = ExactnessCheck(model, _tokenizer(job), options, candidate.max_length)
        exactness.check_batching(model, candidate.engine)
    return candidate


def time_candidates(job: InferenceJob, candidates: list[Cell], repeat: int) -> Repeat[Cell]:
    device, model, _ = _open(job)
    truncated = {length: _rows(job, length) for length in {c.max_length for c in candidates}}
    first: dict[object, tuple[Cell, Engine, list[Row]]] = {}  # of each setting's batch sizes
    passes = []
    for candidate in candidates:
        rows = truncated[candidate.max_length]
        if candidate.setting in first:  # a copy shares what has been exported or compiled
            engine = copy.copy(first[candidate.setting][1])
            engine.batch_size = candidate.batch_size
        else:
            engine = _engine(job, model, candidate, alone=False)
            first[candidate.setting] = candidate, engine, rows
        passes.append(_warmed_up(engine, rows))
    rounds = settled_rounds(device.timer, passes, device.calibration(), first=repeat)
    if repeat < job.settings.fewest_repeats:  # later processes are added for the passes' sake
        _time_requests(job, device.timer, list(first.values()), repeat)
    for index, candidate in enumerate(candidates):
        candidate.pass_seconds.append([each.seconds[index] for each in rounds])
        candidate.calibration_seconds.append([each.calibrations[index] for each in rounds])
    if repeat == job.settings.fewest_repeats - 1 and senses_energy(device.gpu):
        for candidate, work in zip(candidates, passes, strict=True):
            metered = run_metered(work, device.timer, device.gpu)
            candidate.metered_passes, candidate.metered = metered
    calibration = statistics.median(seconds for each in rounds for seconds in each.calibrations)
    return Repeat(candidates, other_cores(rounds), calibration)


def _warmed_up(engine: Engine, rows: list[Row]) -> Callable[[], object]:
    engine.prepare(rows)
    engine.warm_up(rows)
    return partial(engine, rows)


def _time_requests(
    job: InferenceJob, timer: Timer, engines: list[tuple[Cell, Engine, list[Row]]], repeat: int
) -> None:
    """Every engine gets the same rows, one at a time and in turns."""
    asked, spent = job.settings.requests, 0.0
    share = math.ceil((MOST_REQUESTS if asked is None else asked) / job.settings.fewest_repeats)
    order = np.random.default_rng([job.target.seed, repeat]).permutation(len(engines[0][2]))
    for count in range(share):
        for candidate, engine, rows in engines:
            request = [rows[order[count % len(order)]]]
            engine.prepare(request)
            if not count:
                engine(request)
            _, seconds = timer.once(partial(engine, request))
            candidate.request_seconds.append(seconds)
            spent += seconds
        if asked is None and spent >= REQUEST_SECONDS * len(engines):
            break


def time_heats(jobs: dict[str, InferenceJob], heats: list[Heat], repeat: int) -> Repeat[Heat]:
    """Unless the study sets `repeats`, a heat that is settled leaves the time to the others."""
    job = next(iter(jobs.values()))  # they all have one target and one number of repeats
    due = [h for h in heats if job.settings.repeats or not h.is_settled]
    keys = dict.fromkeys(entrant.job for heat in due for entrant in heat.entrants)
    device = Device(job.target.device, job.target.threads)
    models = {key: _load_model(jobs[key]) for key in keys}
    calibration, share = device.calibration(), max(LEAST_SHARE, 1 / len(due))
    all_rounds: list[Round] = []
    for heat in due:
        passes = [_pass(jobs[e.job], models[e.job], e.candidate) for e in heat.entrants]
        rounds = settled_rounds(device.timer, passes, calibration, repeat, share)
        for index, entrant in enumerate(heat.entrants):
            entrant.candidate.pass_seconds.append([each.seconds[index] for each in rounds])
        all_rounds += rounds
        del passes
    return Repeat(heats, other_cores(all_rounds))


def _pass(job: InferenceJob, model: PreTrainedModel, candidate: Cell) -> Callable[[], object]:
    # What an engine converts is kept for as long as its model, so each gets a view of its own.
    engine = _engine(job, copy.copy(model), candidate, alone=False)
    return _warmed_up(engine, _rows(job, candidate.max_length))
