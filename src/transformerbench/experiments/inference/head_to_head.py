"""The models take turns in one job, so that the machine's drift cancels between them.

Each setting has passed its check in the model's own job, whose times say what is worth a heat.
"""

import statistics
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from transformerbench.classify.finalists import looked_up
from transformerbench.experiments.inference.config import HeadToHeadSettings
from transformerbench.experiments.inference.records import (
    Cell,
    Entrant,
    HeadToHead,
    Heat,
    Inference,
)
from transformerbench.experiments.inference.run import WORKER, InferenceJob
from transformerbench.jobs.spec import Spec
from transformerbench.measure.benchmark import recording_status, run_benchmark
from transformerbench.measure.context import fetched_context
from transformerbench.measure.exclusive import claim
from transformerbench.measure.settling import FEWEST_PROCESSES
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.study.grid import InferenceSettings

MOST_MODELS = 4
MOST_HEAT_SECONDS = 30  # for all heats in one process, by the models' own jobs
MOST_TIMING_SECONDS = 60
CELL = {"engine", "dtype", "attention", "threads", "max_length", "batch_size"}


def measure_head_to_head(spec: Spec, progress: Progress) -> HeadToHead:
    assert spec.target
    settings, target = HeadToHeadSettings.model_validate(spec.settings), spec.target
    repeats = settings.repeats
    paths = {number: spec.inputs[f"timed {number}"] for number in settings.models}
    records = {path.stem: read_record(path, Inference) for path in paths.values()}
    heats = choose_heats({key: record.result for key, record in records.items()})
    result = HeadToHead(adaptive=not repeats)
    if not heats:
        return result
    with tempfile.TemporaryDirectory() as cache, recording_status(result):
        jobs = {}
        for number, pin in settings.models.items():
            key = paths[number].stem
            inputs = {
                "examples": spec.inputs["examples"],
                "tokens": spec.inputs[f"tokens {number}"],
            }
            own = spec.model_copy(update={"model": looked_up(pin), "inputs": inputs})
            (folder := Path(cache, key)).mkdir()
            grid = InferenceSettings.model_validate(records[key].spec["settings"])
            context = fetched_context(own, progress)
            jobs[key] = InferenceJob(**vars(context), settings=grid, cache=folder)
        with claim(target.device, target.threads, progress) as result.other_gpu_processes:
            timed = run_benchmark(
                heats,
                list,
                partial(Workers(WORKER, target.device).call, "time_heats", jobs),
                repeats or FEWEST_PROCESSES,
                progress,
                is_settled=lambda heat: heat.is_settled,
                most_seconds=0 if repeats else MOST_TIMING_SECONDS,
            )
        result.heats, result.other_cores = timed.cases, timed.other_cores
    return result


def choose_heats(jobs: dict[str, Inference]) -> list[Heat]:
    """Each model at its quickest, and then the settings that models share, while there is time.

    The first model is always in it, since the report compares the others with that one.
    """
    passed = {key: [c for c in job.candidates if c.status == "ok"] for key, job in jobs.items()}
    quickest = {key: min(own, key=_seconds) for key, own in passed.items() if own}
    by_speed = sorted(list(quickest)[1:], key=lambda key: _seconds(quickest[key]))
    models = [*list(quickest)[:1], *by_speed[: MOST_MODELS - 1]]
    by_setting = defaultdict(list)
    for key in models:
        for candidate in passed[key]:
            by_setting[candidate.setting, candidate.batch_size].append((key, candidate))
    shared = sorted(by_setting.values(), key=lambda same: _seconds(same[0][1]))
    leaders = [(key, quickest[key]) for key in models]
    heats, seconds = [], 0.0
    for same in (leaders, *(each for each in shared if each != leaders)):
        needed = sum((c.setup_seconds or 0) + 2 * _seconds(c) for _, c in same)
        if same[1:] and seconds + needed <= MOST_HEAT_SECONDS:
            seconds += needed
            entrants = [
                Entrant(job=key, candidate=Cell(**c.model_dump(include=CELL))) for key, c in same
            ]
            heats.append(Heat(entrants=entrants))
    return heats


def _seconds(candidate: Cell) -> float:
    return statistics.median(map(statistics.median, candidate.pass_seconds))
