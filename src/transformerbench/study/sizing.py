"""Settings that make a first study take minutes, from a dataset's counts and the device."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from transformerbench.data.classes import ClassSize, check_classes
from transformerbench.errors import UserError

CHARACTERS_PER_TOKEN = 4
LONGEST_ROW = 512
# Tokens that a base-sized model gets in a timed pass, and in all folds together.
PASS_TOKENS_PER_THREAD = 1500
FOLD_TOKENS_PER_THREAD = 6000
FEWEST_TRAINING_ROWS = 100  # an accuracy from fewer says next to nothing
MOST_THREADS = 16  # beyond which one model gains little
AS_THREADS = {"cuda": 200, "mps": 24}
MOST_FOLDS = 5
# A batch of long rows is smaller: on a CPU for time, and on an accelerator for memory.
BATCH_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 8192}


@dataclass(frozen=True)
class Sizes:
    batch_size: int
    inference_rows: int
    training_batch_size: int
    training_rows: int | None  # `None` where the labels do not allow fine-tuning
    folds: int
    why_not: str | None
    caution: str | None


def row_tokens(mean_characters: float) -> float:
    return min(LONGEST_ROW, 2 + mean_characters / CHARACTERS_PER_TOKEN)


def size_study(
    rows: int, mean_characters: float, classes: Mapping[str, ClassSize], device: str, threads: int
) -> Sizes:
    tokens = row_tokens(mean_characters)
    power = AS_THREADS.get(device, min(threads, MOST_THREADS))
    batch = min(32, max(4, 2 ** int(math.log2(BATCH_TOKENS[device] / tokens))))
    timed = max(2, round(power * PASS_TOKENS_PER_THREAD / tokens / batch)) * batch
    labelled = sum(size.rows for size in classes.values())
    smallest = min((size.distinct_texts for size in classes.values()), default=0)
    folds = max(2, min(MOST_FOLDS, smallest))
    trained: int | None = None
    why_not = caution = None
    try:
        check_classes(classes, folds, None)
    except UserError as error:
        why_not = str(error)
    else:
        # The sample keeps the classes in proportion, and each fold needs a row of the rarest.
        least = math.ceil(folds * labelled / min(size.rows for size in classes.values()))
        affordable = 10 * round(power * FOLD_TOKENS_PER_THREAD / tokens / 10)
        trained = min(
            labelled, max(least, affordable, FEWEST_TRAINING_ROWS, 2 * folds * len(classes))
        )
        if folds < MOST_FOLDS or least > max(affordable, FEWEST_TRAINING_ROWS):
            rarest = min(classes, key=lambda label: classes[label].distinct_texts)
            caution = (
                f"The class {rarest!r} has only {classes[rarest].rows:,} rows, which is why "
                f"fine-tuning takes {trained:,} rows in {folds} folds."
            )
    return Sizes(
        min(batch, rows), min(timed, rows), min(16, batch), trained, folds, why_not, caution
    )
