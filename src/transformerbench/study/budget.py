"""How `init` shares its minutes among the steps that find a classifier.

The screen comes first, since the choice of encoder gains most. Fine-tuning gets what is left, if
that is enough, and then the profile and the GPU predictions. These are only estimates: `screen`
and `finetune` keep to their shares by the speeds that they measure.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from transformerbench.data.classes import ClassSize, check_classes, metric_for
from transformerbench.measure.timer import Timer
from transformerbench.models.sizes import ModelSize
from transformerbench.study.sizing import CHARACTERS_PER_TOKEN

TINY, SMALL, BASE = ModelSize(384, 6, 0), ModelSize(384, 12, 0), ModelSize(768, 12, 0)
TINY_LIMIT = 256  # tokens
ENGINE_EFFICIENCY = 0.7  # against one large matrix multiplication
MOST_FOLDS, FEWER_FOLDS = 5, 3
ROWS_FOR_FEWER_FOLDS = 3000
# With fewer held-out rows, chance would decide between encoders that lie a point apart.
ROWS_FOR_HOLDOUT, CLASS_ROWS_FOR_HOLDOUT = 5000, 50

# In seconds. Most of these go to starting processes and importing libraries.
SPARE_SHARE = 0.1
ALWAYS_SECONDS = 70  # planning, the data, saving the winner, and the report
INFERENCE_SECONDS = 55
EXPLAINING_SECONDS = 100  # the profile and the GPU predictions
TRAINING_JOB_SECONDS = 20
SAMPLING_SECONDS = 60  # of the screen's first rounds
READING_SECONDS = 2e-6  # for each character of the file
TFIDF_SECONDS, TFIDF_CLASS_SECONDS = 5e-7, 5e-8  # of one fit, for each character (and class)
HEAD_SECONDS = 5e-6  # of one fit, for each row and class
LEAST_SCREEN_SECONDS = 20
TRAINING_PASSES, LEAST_TRAINING_PASSES = 17, 12  # that three and two epochs cost, with the probe
MOST_IDLE_SECONDS = 600  # rather than leave more unused, a short fine-tuning shortens the screen


@dataclass(frozen=True)
class Workload:
    classes: Mapping[str, ClassSize]
    mean_characters: float
    tokens: list[float]  # of each row of a sample, up to the longest that a model takes
    test_rows: int
    flops_per_s: float

    @property
    def rows(self) -> int:
        return sum(size.rows for size in self.classes.values())

    def pass_seconds(self, rows: int, size: ModelSize) -> float:
        tokens = np.minimum(self.tokens, TINY_LIMIT if size is TINY else math.inf).mean()
        return float(rows * tokens * 2 * size.layers / self.flops_per_s)

    def tfidf_seconds(self, rows: int) -> float:
        each = TFIDF_SECONDS + TFIDF_CLASS_SECONDS * len(self.classes)
        return rows * max(self.mean_characters, CHARACTERS_PER_TOKEN) * each

    def head_seconds(self, rows: int) -> float:
        return HEAD_SECONDS * rows * max(len(self.classes), 8)


@dataclass(frozen=True)
class Budget:
    folds: int
    holdout: bool
    max_rows: int | None
    imbalanced: bool
    screen_minutes: float
    finetune_minutes: float | None  # `None` if there is no time for it
    times_engines: bool
    explains: bool  # whether the profile and the GPU predictions run
    # The `--minutes` that would also allow these.
    minutes_for_all_rows: int
    minutes_for_finetuning: int
    overrun_minutes: int | None  # what it will take, if even the least needs longer than it has
    rare_class_overruns: bool  # that is because each fold needs a row of the rarest class


def cpu_flops_per_s() -> float:
    """What an encoder can reach here, from the quickest of a few matrix multiplications."""
    size = 1024
    matrix = np.ones((size, size), np.float32)
    (seconds,) = Timer().in_turns([lambda: matrix @ matrix], enough=0.3)
    return ENGINE_EFFICIENCY * 2 * size**3 / min(seconds)


def share_minutes(minutes: float, work: Workload) -> Budget:
    """Raises `UserError` if the classes allow no classifier."""
    folds = min(
        MOST_FOLDS, max(2, min((c.distinct_texts for c in work.classes.values()), default=0))
    )
    check_classes(work.classes, folds, None)
    fixed = ALWAYS_SECONDS + READING_SECONDS * work.rows * work.mean_characters
    fixed += work.tfidf_seconds(work.rows)  # should it win, it is trained on all rows
    left = 60 * minutes * (1 - SPARE_SHARE) - fixed
    if times_engines := left > 6 * INFERENCE_SECONDS:
        left, fixed = left - INFERENCE_SECONDS, fixed + INFERENCE_SECONDS
    rows, sampled_folds = _affordable_rows(work, folds, left), folds
    holdout = _holdout_is_precise(work, rows, folds)
    fits = 1 if holdout else folds
    baselines = 2 * fits * work.tfidf_seconds(rows)  # with their learning curve
    left, fixed = left - baselines, fixed + baselines
    # Scoring the test file takes its share of the winner's time, which is most of the screen's.
    with_test = 1 + 0.6 * work.test_rows / rows
    screen = with_test * _screening_seconds(work, rows, fits)
    fewest = FEWER_FOLDS if rows >= ROWS_FOR_FEWER_FOLDS and not holdout else folds
    options = [n for n in (folds, min(folds, fewest)) if screen + _tuning(work, rows, n) <= left]
    finetune, fewest = None, min(folds, fewest)
    if not options and left - screen > MOST_IDLE_SECONDS:
        rest = left - _tuning(work, rows, fewest, LEAST_TRAINING_PASSES)
        if rest >= screen / 2:
            options, screen = [fewest], min(screen, rest)
    if options:
        folds = options[0]
        explains = screen + _tuning(work, rows, folds) + EXPLAINING_SECONDS <= left
        finetune = left - screen - explains * EXPLAINING_SECONDS - _starting(work, rows, folds)
        finetune /= 1 + work.test_rows / rows / TRAINING_PASSES
    else:
        explains = screen + EXPLAINING_SECONDS <= left
        screen = left - explains * EXPLAINING_SECONDS

    def minutes_for(seconds: float) -> int:
        total = fixed + seconds + INFERENCE_SECONDS * (not times_engines)
        return max(math.floor(minutes) + 1, math.ceil(total / 60 / (1 - SPARE_SHARE)))

    least = max(LEAST_SCREEN_SECONDS, _least_seconds(work, rows, sampled_folds, TINY))
    overrun = math.ceil((fixed - baselines + least) / 60)
    whole_screen = with_test * _screening_seconds(work, rows, fits)
    return Budget(
        folds=folds,
        holdout=holdout,
        max_rows=rows if rows < work.rows else None,
        imbalanced=metric_for("auto", [size.rows for size in work.classes.values()]) == "f1",
        screen_minutes=round(max(screen / with_test, LEAST_SCREEN_SECONDS) / 60, 1),
        finetune_minutes=None if finetune is None else max(0.1, round(finetune / 60, 1)),
        times_engines=times_engines,
        explains=explains,
        minutes_for_all_rows=minutes_for(_least_seconds(work, work.rows, folds, TINY) / 0.7),
        minutes_for_finetuning=minutes_for(whole_screen + _tuning(work, rows, fewest)),
        overrun_minutes=overrun if overrun > minutes else None,
        rare_class_overruns=rows == min(work.rows, _fewest_rows(work, sampled_folds)),
    )


def _holdout_is_precise(work: Workload, rows: int, folds: int) -> bool:
    rarest = min(size.rows for size in work.classes.values()) * rows / work.rows
    return rows / folds >= ROWS_FOR_HOLDOUT and rarest / folds >= CLASS_ROWS_FOR_HOLDOUT


def _least_seconds(work: Workload, rows: int, folds: int, size: ModelSize) -> float:
    """To score TF-IDF and one encoder, and to run that on the test file."""
    fits = 1 if _holdout_is_precise(work, rows, folds) else folds
    linear = 2 * fits * (work.tfidf_seconds(rows) + work.head_seconds(rows))
    return linear + work.pass_seconds(rows + work.test_rows, size)


def _affordable_rows(work: Workload, folds: int, seconds: float) -> int:
    """All rows if any encoder gets through them, and else a sample that leaves a choice of two."""
    if _least_seconds(work, work.rows, folds, TINY) <= 0.7 * seconds:
        return work.rows
    rows = work.rows
    while rows > 200 and _least_seconds(work, rows, folds, SMALL) > 0.55 * seconds:
        rows = int(float(f"{0.9 * rows:.2g}"))
    return min(work.rows, max(rows, _fewest_rows(work, folds)))


def _fewest_rows(work: Workload, folds: int) -> int:
    """The sample keeps the classes in proportion, and each fold needs a row of the rarest."""
    return math.ceil(folds * work.rows / min(size.rows for size in work.classes.values()))


def _screening_seconds(work: Workload, rows: int, fits: int) -> float:
    """If two small and two base encoders are scored in full."""
    embedding = 2 * (work.pass_seconds(rows, SMALL) + work.pass_seconds(rows, BASE))
    return SAMPLING_SECONDS + embedding + 5 * fits * work.head_seconds(rows)


def _starting(work: Workload, rows: int, folds: int) -> float:
    """Of fine-tuning's jobs: the choice of engine, the folds, and the saved model."""
    jobs = 2 + (1 if _holdout_is_precise(work, rows, folds) else folds)
    return jobs * (TRAINING_JOB_SECONDS + work.head_seconds(rows))


def _tuning(work: Workload, rows: int, folds: int, each: int = TRAINING_PASSES) -> float:
    """The least in which fine-tuning is worth trying, on the smallest encoder."""
    passes = 2 if _holdout_is_precise(work, rows, folds) else folds
    return _starting(work, rows, folds) + passes * each * work.pass_seconds(rows, TINY)
