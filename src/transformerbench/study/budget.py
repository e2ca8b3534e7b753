"""How `init` shares its minutes among the steps that find a classifier.

It sets only shares. `screen` and `finetune` keep to them by the speeds that they measure, and the
screen also chooses how many rows there is time for.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.data.classes import LabelCounts, holdout_suffices, rarest_rows
from transformerbench.errors import UserError
from transformerbench.measure.timer import Timer
from transformerbench.study.sizing import USUAL_MINUTES
from transformerbench.tasks.kinds import TASKS

SMALLEST, SMALLEST_LIMIT = ModelSize(384, 6, 0), 256  # of the curated encoders, and its tokens
ENGINE_EFFICIENCY = 0.7  # against one large matrix multiplication
MOST_FOLDS, FEWER_FOLDS = 5, 3
# Fine-tuning weighs the classes if the largest is over so many times the rarest.
WEIGHTED_TIMES = 4
ROWS_FOR_FEWER_FOLDS = 3000
ROWS_FOR_PAIR_HOLDOUT = 500  # fine-tuning gains several points there, which fewer rows show

# The minutes of the jobs that have no clock. Most go to starting processes and importing libraries.
SPARE_SHARE = 0.08
ALWAYS_MINUTES, TIMING_MINUTES, EXPLAINING_MINUTES, TRAINING_JOB_MINUTES = 0.8, 1.0, 0.4, 0.3
READING_MINUTES = 3e-8  # for each character of the file
LEAST_SCREEN_MINUTES, MINUTES_TO_TIME = 0.3, 5
TUNING_SHARE, PAIR_TUNING_SHARE = 0.65, 0.8  # of what is left
# In forward passes of the smallest encoder: three epochs with the probe, two, and one.
USUAL_PASSES, FEWER_PASSES, LEAST_PASSES = 17, 12, 7


@dataclass(frozen=True)
class BudgetInputs:
    labels: LabelCounts
    mean_characters: float
    tokens: list[float]  # of each row of a sample
    other_rows: int  # of the validation and test files
    flops_per_s: float
    paired: bool = False
    on_cpu: bool = True

    @property
    def tunes_first(self) -> bool:
        """On pairs, but not for a score: sentence encoders are trained to score similarity."""
        return self.paired and self.labels.kind != "number"

    def pass_minutes(self, rows: float) -> float:
        tokens = np.minimum(self.tokens, SMALLEST_LIMIT).mean()
        return float(rows * tokens * 2 * SMALLEST.layers / self.flops_per_s / 60)


class _Split(NamedTuple):
    folds: int
    holdout: bool = False

    def tuning_minutes(self, work: BudgetInputs, passes: int) -> float:
        """Of the folds and the saved model. A hold-out's model is kept as it is."""
        trainings = 1 - 1 / self.folds if self.holdout else self.folds
        rows = trainings * passes * work.labels.rows + work.other_rows
        return self.starting_minutes + work.pass_minutes(rows)

    @property
    def starting_minutes(self) -> float:
        return (2 + (1 if self.holdout else self.folds)) * TRAINING_JOB_MINUTES


@dataclass(frozen=True)
class Budget:
    folds: int
    holdout: bool
    weighs_classes: bool
    screen_minutes: float
    finetune_minutes: float | None  # `None` if there is no time for it
    times_engines: bool  # whether inference, the profile and the GPU predictions run
    minutes_for_finetuning: int  # the `--minutes` that would allow it
    overrun_minutes: int | None  # what it will take, if even the least needs longer than it has


def cpu_flops_per_s() -> float:
    """What an encoder can reach here, from the quickest of a few matrix multiplications."""
    size = 1024
    matrix = np.ones((size, size), np.float32)
    (seconds,) = Timer().in_turns([lambda: matrix @ matrix], enough=0.3)
    return ENGINE_EFFICIENCY * 2 * size**3 / min(seconds)


def share_minutes(minutes: float, work: BudgetInputs) -> Budget:
    """Raises `UserError` if the labels allow no model."""
    labels, folds = work.labels, _most_folds(work.labels)
    always = ALWAYS_MINUTES + READING_MINUTES * labels.rows * work.mean_characters
    timing = TIMING_MINUTES + EXPLAINING_MINUTES
    times_engines = minutes - always + ALWAYS_MINUTES >= MINUTES_TO_TIME
    left = minutes * (1 - SPARE_SHARE) - always - timing * times_engines
    share, ways = (
        PAIR_TUNING_SHARE if work.tunes_first else TUNING_SHARE,
        _ways_to_tune(work, folds),
    )
    # On a CPU, a blend of frozen encoders gains more in the first minutes than fine-tuning does.
    least = USUAL_MINUTES + 1 if work.on_cpu and not work.tunes_first else 0
    fitting = (split for split, needs in ways if needs <= share * left and minutes >= least)
    tuned = next(fitting, None)
    needed = (ways[-1][1] / share + always + timing) / (1 - SPARE_SHARE)
    unavoidable = always + LEAST_SCREEN_MINUTES + work.pass_minutes(work.other_rows) / 2
    largest = max((size.rows for size in labels.classes.values()), default=0)
    return Budget(
        *(tuned or _Split(folds)),
        weighs_classes=labels.kind == "class" and largest > WEIGHTED_TIMES * rarest_rows(labels),
        screen_minutes=round(max(left * (1 - share * bool(tuned)), LEAST_SCREEN_MINUTES), 1),
        finetune_minutes=tuned and max(0.1, round(share * left - tuned.starting_minutes, 1)),
        times_engines=times_engines,
        minutes_for_finetuning=max(math.floor(minutes) + 1, math.ceil(needed), least),
        overrun_minutes=math.ceil(unavoidable) if unavoidable > minutes else None,
    )


def _most_folds(labels: LabelCounts) -> int:
    for folds in range(MOST_FOLDS, 2, -1):
        with suppress(UserError):
            TASKS[labels.kind].check(labels, folds, None)
            return folds
    TASKS[labels.kind].check(labels, 2, None)
    return 2


def _ways_to_tune(work: BudgetInputs, folds: int) -> list[tuple[_Split, float]]:
    """From the most thorough, each with its minutes.

    Only a fine-tuned model reads a pair's texts together. That gains so much that it is worth
    fewer folds, and a deeper encoder is worth more than more of them.
    """
    rows = work.labels.rows
    splits = [_Split(folds, holdout_suffices(work.labels, rows, folds))]
    if rows >= ROWS_FOR_FEWER_FOLDS and not splits[0].holdout:
        splits.append(_Split(min(folds, FEWER_FOLDS)))
    if work.tunes_first and rows / folds >= ROWS_FOR_PAIR_HOLDOUT:
        splits.append(_Split(folds, holdout=True))
    usual, least = (
        (2 * USUAL_PASSES, LEAST_PASSES) if work.tunes_first else (USUAL_PASSES, FEWER_PASSES)
    )
    ways = [*((split, usual) for split in splits), (splits[-1], least)]
    return [(split, split.tuning_minutes(work, passes)) for split, passes in ways]
