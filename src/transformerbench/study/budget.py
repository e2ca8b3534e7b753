"""How `init` shares its minutes among the steps that find a classifier.

The screen comes first, since the choice of encoder gains most. Fine-tuning gets what is left, if
that is enough, and then the profile and the GPU predictions. These are only estimates: `screen`
and `finetune` keep to their shares by the speeds that they measure.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.data.classes import TOP_UP_SHARE, LabelCounts, usual_classes
from transformerbench.errors import UserError
from transformerbench.measure.timer import Timer
from transformerbench.study.sizing import CHARACTERS_PER_TOKEN
from transformerbench.tasks.kinds import TASKS, head_work

TINY, SMALL, BASE = ModelSize(384, 6, 0), ModelSize(384, 12, 0), ModelSize(768, 12, 0)
TINY_LIMIT = 256  # tokens
ENGINE_EFFICIENCY = 0.7  # against one large matrix multiplication
MOST_FOLDS, FEWER_FOLDS = 5, 3
# Fine-tuning weighs the classes if the largest is over so many times the rarest.
WEIGHTED_TIMES = 4
ROWS_FOR_FEWER_FOLDS = 3000
# With fewer held-out rows, chance would decide between encoders that lie a point apart.
ROWS_FOR_HOLDOUT, CLASS_ROWS_FOR_HOLDOUT = 5000, 50
ROWS_FOR_PAIR_HOLDOUT = 500  # fine-tuning gains several points there, which fewer rows show

# In seconds. Most of these go to starting processes and importing libraries.
SPARE_SHARE = 0.1
ALWAYS_SECONDS = 70  # planning, the data, saving the winner, and the report
INFERENCE_SECONDS = 80  # with the check of the lower precisions
EXPLAINING_SECONDS = 100  # the profile and the GPU predictions
TRAINING_JOB_SECONDS = 20
SAMPLING_SECONDS = 60  # of the screen's first rounds
READING_SECONDS = 2e-6  # for each character of the file
TFIDF_SECONDS, TFIDF_CLASS_SECONDS = 5e-7, 5e-8  # of one fit, for each character (and class)
HEAD_SECONDS = 5e-6  # of one fit, for each row and class
LEAST_SCREEN_SECONDS = 20
TRAINING_PASSES, LEAST_TRAINING_PASSES = 17, 12  # that three and two epochs cost, with the probe
ONE_EPOCH_PASSES = 7
MOST_IDLE_SECONDS = 600  # rather than leave more unused, a short fine-tuning shortens the screen


@dataclass(frozen=True)
class BudgetInputs:
    labels: LabelCounts
    mean_characters: float
    tokens: list[float]  # of each row of a sample, up to the longest that a model takes
    test_rows: int
    flops_per_s: float
    paired: bool = False

    @property
    def rows(self) -> int:
        return self.labels.rows

    @property
    def tunes_first(self) -> bool:
        """On pairs, but not for a score: sentence encoders are trained to score similarity."""
        return self.paired and self.labels.kind != "number"

    @property
    def rarest_rows(self) -> int:
        """Of a class, leaving out those that are too rare to learn. A number has none."""
        return min(
            (size.rows for size in usual_classes(self.labels.classes).values()), default=self.rows
        )

    def pass_seconds(self, rows: int, size: ModelSize) -> float:
        tokens = np.minimum(self.tokens, TINY_LIMIT if size is TINY else math.inf).mean()
        return float(rows * tokens * 2 * size.layers / self.flops_per_s)

    def tfidf_seconds(self, rows: int) -> float:
        each = TFIDF_SECONDS + TFIDF_CLASS_SECONDS * len(self.labels.classes)
        return rows * max(self.mean_characters, CHARACTERS_PER_TOKEN) * each

    def head_seconds(self, rows: int) -> float:
        task = TASKS[self.labels.kind](list(self.labels.classes))
        return HEAD_SECONDS * rows * head_work(task, self.paired)


class _Split(NamedTuple):
    rows: int
    folds: int
    holdout: bool

    @property
    def fits(self) -> int:
        return 1 if self.holdout else self.folds


@dataclass(frozen=True)
class Budget:
    folds: int
    holdout: bool
    max_rows: int | None
    weighs_classes: bool
    screen_minutes: float
    finetune_minutes: float | None  # `None` if there is no time for it
    times_engines: bool
    explains: bool  # whether the profile and the GPU predictions run
    # The `--minutes` that would also allow these.
    minutes_for_all_rows: int
    minutes_for_finetuning: int
    overrun_minutes: int | None  # what it will take, if even the least needs longer than it has


def cpu_flops_per_s() -> float:
    """What an encoder can reach here, from the quickest of a few matrix multiplications."""
    size = 1024
    matrix = np.ones((size, size), np.float32)
    (seconds,) = Timer().in_turns([lambda: matrix @ matrix], enough=0.3)
    return ENGINE_EFFICIENCY * 2 * size**3 / min(seconds)


def share_minutes(minutes: float, work: BudgetInputs) -> Budget:
    """Raises `UserError` if the labels allow no model."""
    folds = _most_folds(work.labels)
    fixed = ALWAYS_SECONDS + READING_SECONDS * work.rows * work.mean_characters
    fixed += work.tfidf_seconds(work.rows)  # should it win, it is trained on all rows
    left = 60 * minutes * (1 - SPARE_SHARE) - fixed
    if times_engines := left > 4 * INFERENCE_SECONDS:
        left, fixed = left - INFERENCE_SECONDS, fixed + INFERENCE_SECONDS
    rows = _affordable_rows(work, folds, left)
    split = _Split(rows, folds, _holdout_is_precise(work, rows, folds))
    fewer = split
    if rows >= ROWS_FOR_FEWER_FOLDS and not split.holdout:
        fewer = split._replace(folds=min(folds, FEWER_FOLDS))
    baselines = 2 * split.fits * work.tfidf_seconds(rows)  # with their learning curve
    left, fixed = left - baselines, fixed + baselines
    # Scoring the test file takes its share of the winner's time, which is most of the screen's.
    with_test = 1 + 0.6 * work.test_rows / rows
    screen = whole = with_test * _screening_seconds(work, split, (SMALL, BASE))
    needs = screen + _tuning(work, fewer)
    tuned = next((each for each in (split, fewer) if screen + _tuning(work, each) <= left), None)
    if work.tunes_first:
        tuned, screen, needs = _for_pairs(work, split, fewer, left)
    elif not tuned and left - screen > MOST_IDLE_SECONDS:
        rest = left - _tuning(work, fewer, LEAST_TRAINING_PASSES)
        if rest >= screen / 2:
            tuned, screen = fewer, min(screen, rest)
    finetune = None
    if tuned:
        split, size = tuned, SMALL if work.tunes_first else TINY
        explains = screen + _tuning(work, split, size=size) + EXPLAINING_SECONDS <= left
        finetune = left - screen - explains * EXPLAINING_SECONDS - _starting(work, split)
        finetune /= 1 + work.test_rows / rows / TRAINING_PASSES
    else:
        explains = whole + EXPLAINING_SECONDS <= left
        screen = left - explains * EXPLAINING_SECONDS

    def minutes_for(seconds: float) -> int:
        total = fixed + seconds + INFERENCE_SECONDS * (not times_engines)
        return max(math.floor(minutes) + 1, math.ceil(total / 60 / (1 - SPARE_SHARE)))

    least = max(LEAST_SCREEN_SECONDS, _least_seconds(work, rows, folds, TINY))
    overrun = math.ceil((fixed - baselines + least) / 60)
    largest = max((size.rows for size in work.labels.classes.values()), default=0)
    return Budget(
        folds=split.folds,
        holdout=split.holdout,
        max_rows=rows if rows < work.rows else None,
        weighs_classes=work.labels.kind == "class" and largest > WEIGHTED_TIMES * work.rarest_rows,
        screen_minutes=round(max(screen / with_test, LEAST_SCREEN_SECONDS) / 60, 1),
        finetune_minutes=None if finetune is None else max(0.1, round(finetune / 60, 1)),
        times_engines=times_engines,
        explains=explains,
        minutes_for_all_rows=minutes_for(_least_seconds(work, work.rows, split.folds, TINY) / 0.7),
        minutes_for_finetuning=minutes_for(needs),
        overrun_minutes=overrun if overrun > minutes else None,
    )


def _most_folds(labels: LabelCounts) -> int:
    for folds in range(MOST_FOLDS, 2, -1):
        with suppress(UserError):
            TASKS[labels.kind].check(labels, folds, None)
            return folds
    TASKS[labels.kind].check(labels, 2, None)
    return 2


def _holdout_is_precise(work: BudgetInputs, rows: int, folds: int) -> bool:
    rarest = work.rarest_rows * rows / work.rows
    return rows / folds >= ROWS_FOR_HOLDOUT and rarest / folds >= CLASS_ROWS_FOR_HOLDOUT


def _least_seconds(work: BudgetInputs, rows: int, folds: int, size: ModelSize) -> float:
    """To score TF-IDF and one encoder, and to run that on the test file."""
    fits = 1 if _holdout_is_precise(work, rows, folds) else folds
    linear = 2 * fits * (work.tfidf_seconds(rows) + work.head_seconds(rows))
    return linear + work.pass_seconds(rows + work.test_rows, size)


def _affordable_rows(work: BudgetInputs, folds: int, seconds: float) -> int:
    """All rows if any encoder gets through them, and else a sample that leaves a choice of two."""
    if _least_seconds(work, work.rows, folds, TINY) <= 0.7 * seconds:
        return work.rows
    rows = work.rows
    while rows > 200 and _least_seconds(work, rows, folds, SMALL) > 0.55 * seconds:
        rows = int(float(f"{0.9 * rows:.2g}"))
    return min(work.rows, max(rows, _fewest_rows(work, folds)))


def _fewest_rows(work: BudgetInputs, folds: int) -> int:
    """With which each fold has a row of each class, in proportion or else topped up."""
    sizes = [size.rows for size in work.labels.classes.values()]
    in_proportion = folds * work.rows / min(sizes, default=work.rows)
    return math.ceil(min(in_proportion, folds * len(sizes) / TOP_UP_SHARE))


def _for_pairs(
    work: BudgetInputs, split: _Split, fewer: _Split, left: float
) -> tuple[_Split | None, float, float]:
    """How to fine-tune if at all, the screen's seconds, and the least that both need.

    Only a fine-tuned model reads a pair's texts together. That gains far more than a larger frozen
    encoder does, so it comes before the larger encoders, and before more folds.
    """
    splits = [split, fewer]
    if split.rows / split.folds >= ROWS_FOR_PAIR_HOLDOUT:
        splits.append(split._replace(holdout=True))
    plans: list[tuple[_Split, Sequence[ModelSize], ModelSize, int]] = [
        (split, (SMALL, BASE), BASE, TRAINING_PASSES)
    ]
    plans += [(each, (SMALL,), SMALL, TRAINING_PASSES) for each in splits]
    # These estimates are rough. The measured speeds then choose the encoder and the epochs.
    plans.append((splits[-1], (SMALL,), TINY, ONE_EPOCH_PASSES))
    for each, screened, size, passes in plans:
        screen = _screening_seconds(work, each, screened)
        if (needs := screen + _tuning(work, each, passes, size)) <= left:
            return each, screen, needs
    return None, screen, needs


def _screening_seconds(work: BudgetInputs, split: _Split, sizes: Sequence[ModelSize]) -> float:
    """If two encoders of each size are scored in full."""
    embedding = 2 * sum(work.pass_seconds(split.rows, size) for size in sizes)
    fits = (2 * len(sizes) + 1) * split.fits
    return SAMPLING_SECONDS + embedding + fits * work.head_seconds(split.rows)


def _starting(work: BudgetInputs, split: _Split) -> float:
    """Of fine-tuning's jobs: the choice of engine, the folds, and the saved model."""
    return (2 + split.fits) * (TRAINING_JOB_SECONDS + work.head_seconds(split.rows))


def _tuning(
    work: BudgetInputs, split: _Split, each: int = TRAINING_PASSES, size: ModelSize = TINY
) -> float:
    """By default, the least in which fine-tuning is worth trying, on the smallest encoder."""
    passes = 1 - 1 / split.folds if split.holdout else split.folds  # a hold-out's model is kept
    return _starting(work, split) + passes * each * work.pass_seconds(split.rows, size)
