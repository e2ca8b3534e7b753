"""One process of a head-to-head."""

import copy
from collections.abc import Callable
from functools import partial

from transformers import PreTrainedModel

from transformerbench.experiments.inference.records import Cell, Heat
from transformerbench.experiments.inference.run import InferenceJob
from transformerbench.experiments.inference.worker import engine_for, load_model, rows_of
from transformerbench.measure.benchmark import Repeat
from transformerbench.measure.device import Device
from transformerbench.measure.settling import Round, other_cores, settled_rounds

LEAST_SHARE = 0.3  # of a process's time for rounds, however many heats there are


def time_heats(jobs: dict[str, InferenceJob], heats: list[Heat], repeat: int) -> Repeat[Heat]:
    """Unless the study sets `repeats`, a heat that is settled leaves the time to the others."""
    settings = next(iter(jobs.values())).settings
    due = [h for h in heats if settings.repeats or not h.is_settled]
    keys = dict.fromkeys(entrant.job for heat in due for entrant in heat.entrants)
    target = jobs[next(iter(keys))].context.target
    device = Device(target.device, target.threads)
    models = {key: load_model(jobs[key]) for key in keys}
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
    engine = engine_for(job, copy.copy(model), candidate, alone=False)
    rows = rows_of(job, candidate.max_length)
    engine.prepare(rows)
    engine.warm_up(rows)
    return partial(engine, rows)
