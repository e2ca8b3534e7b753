"""Scoring a linear classifier on the folds, and on smaller parts of their training rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from transformerbench.classify.records import LinearFold
from transformerbench.data.splits import Split
from transformerbench.measure.timer import Timer
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array, LinearHead
from transformerbench.tasks.task import Decoded, varies

CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
FEWEST_PER_CLASS = 2  # on average, in a point of the learning curve


class Fitted(NamedTuple):
    outputs: Callable[[Sequence[int]], Array]  # for positions among the examples
    thresholds: list[float]
    head: LinearHead | None = None  # if it takes an encoder's vectors


Fit = Callable[[Sequence[int]], Fitted]  # trains on positions among the examples


def score_fold(corpus: Corpus, split: Split, fit: Fit) -> LinearFold:
    fitted, seconds = Timer().once(partial(fit, split.train))
    decoded = corpus.task.decode(fitted.outputs(split.held_out), fitted.thresholds)
    return linear_fold(corpus, split, decoded, seconds)


def linear_fold(corpus: Corpus, split: Split, decoded: Decoded, seconds: float) -> LinearFold:
    return LinearFold(
        held_out=split.held_out,
        truth=corpus.truth(split.held_out),
        clusters=split.clusters,
        predicted=decoded.predicted,
        confidence=decoded.confidence,
        train_rows=len(split.train),
        train_seconds=seconds,
    )


def learning_curve(
    corpus: Corpus, splits: Sequence[Split], fits: Sequence[Fit], seed: int
) -> list[list[LinearFold]]:
    """For each share of the training rows, the same folds. `fits` has one for each fold."""
    fewest = min(len(split.train) for split in splits)
    orders = [corpus.shuffled(split.train, seed) for split in splits]
    shares = [
        share
        for share in CURVE_SHARES
        if share * fewest >= FEWEST_PER_CLASS * max(corpus.task.outputs, 2)
        and all(varies(corpus.truth(order[: round(share * len(order))])) for order in orders)
    ]
    curve: list[list[LinearFold]] = [[] for _ in shares]
    for split, order, fit in zip(splits, orders, fits, strict=True):
        for share, point in zip(shares, curve, strict=True):
            train = order[: round(share * len(order))]
            fold = score_fold(corpus, split._replace(train=train), fit)
            point.append(fold.model_copy(update={"held_out": [], "confidence": []}))
    return curve
