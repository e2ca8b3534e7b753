"""Cross-validation: scoring a classifier on the folds, and on parts of their training rows."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from transformerbench.classify.evaluation import Fold
from transformerbench.data.splits import Split
from transformerbench.measure.timer import Timer
from transformerbench.storage.files import replacing
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.single_label import temperature
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Task, varies

CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
FEWEST_PER_CLASS = 2  # on average, in a point of the learning curve


class Fitted(NamedTuple):
    outputs: Callable[[Sequence[int]], Array]  # for positions among the examples
    thresholds: Sequence[float]


Fit = Callable[[Sequence[int]], Fitted]  # trains on positions among the examples


def unscored_fold(corpus: Corpus, split: Split) -> Fold:
    return Fold(
        held_out=split.held_out,
        truth=corpus.truth(split.held_out),
        clusters=split.clusters,
        train_rows=len(split.train),
        used_rows=len(split.rows),
    )


def note_outputs(
    fold: Fold, task: Task, outputs: Array, thresholds: Sequence[float], keep_in: Path | None = None
) -> None:
    """Decode the held-out rows' outputs, and store them if there is a folder to keep them."""
    fold.thresholds = list(thresholds)
    fold.predicted, fold.confidence = task.decode(outputs, thresholds)
    if keep_in and fold.confidence:
        fold.temperature = temperature(outputs, fold.truth)
    if keep_in:
        # Named for its content, so that a rerun that is killed damages no earlier record.
        fold.outputs = keep_in / f"{hashlib.sha256(outputs.tobytes()).hexdigest()[:16]}.npy"
        with replacing(fold.outputs) as scratch, scratch.open("wb") as file:
            np.save(file, outputs)


def score_fold(corpus: Corpus, split: Split, fit: Fit, keep_in: Path | None = None) -> Fold:
    fold = unscored_fold(corpus, split)
    fitted, fold.train_seconds = Timer().once(partial(fit, split.train))
    note_outputs(fold, corpus.task, fitted.outputs(split.held_out), fitted.thresholds, keep_in)
    return fold


def learning_curve(
    corpus: Corpus, splits: Sequence[Split], fits: Sequence[Fit], seed: int
) -> list[list[Fold]]:
    """For each share of the training rows, the same folds. `fits` has one for each fold."""
    fewest = min(len(split.train) for split in splits)
    orders = [corpus.shuffled(split.train, seed) for split in splits]
    shares = [
        share
        for share in CURVE_SHARES
        if share * fewest >= FEWEST_PER_CLASS * max(corpus.task.outputs, 2)
        and all(varies(corpus.truth(order[: round(share * len(order))])) for order in orders)
    ]
    curve: list[list[Fold]] = [[] for _ in shares]
    for split, order, fit in zip(splits, orders, fits, strict=True):
        for share, point in zip(shares, curve, strict=True):
            train = order[: round(share * len(order))]
            fold = score_fold(corpus, split._replace(train=train), fit)
            point.append(fold.model_copy(update={"held_out": [], "confidence": []}))
    return curve
