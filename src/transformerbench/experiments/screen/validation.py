"""Scoring a linear classifier on the folds, and on smaller parts of their training rows."""

from collections.abc import Callable, Sequence
from functools import partial

from transformerbench.data.corpus import Corpus
from transformerbench.data.splits import Split, stratified_order
from transformerbench.measure.timer import Timer
from transformerbench.models.classifiers.confidence import top_class
from transformerbench.models.classifiers.linear import Array
from transformerbench.models.classifiers.records import LinearFold

CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2)
FEWEST_PER_CLASS = 2  # on average, in a point of the learning curve

# Both take positions among the examples. The second trains on them, and gives the first.
Logits = Callable[[Sequence[int]], Array]
Fit = Callable[[Sequence[int]], Logits]


def score_fold(corpus: Corpus, split: Split, fit: Fit) -> LinearFold:
    logits, seconds = Timer().once(partial(fit, split.train))
    predicted, confidence = top_class(logits(split.held_out))
    return LinearFold(
        held_out=split.held_out,
        truth=corpus.truth(split.held_out),
        clusters=split.clusters,
        predicted=predicted,
        confidence=confidence,
        train_rows=len(split.train),
        train_seconds=seconds,
    )


def learning_curve(
    corpus: Corpus, splits: Sequence[Split], fits: Sequence[Fit], seed: int
) -> list[list[LinearFold]]:
    """For each share of the training rows, the same folds. `fits` has one for each fold."""
    fewest = min(len(split.train) for split in splits)
    shares = [s for s in CURVE_SHARES if s * fewest >= FEWEST_PER_CLASS * len(corpus.classes)]
    curve: list[list[LinearFold]] = [[] for _ in shares]
    for split, fit in zip(splits, fits, strict=True):
        order = stratified_order(corpus.truth(split.train), seed)
        for share, point in zip(shares, curve, strict=True):
            train = [split.train[i] for i in order[: round(share * len(order))]]
            fold = score_fold(corpus, split._replace(train=train), fit)
            point.append(fold.model_copy(update={"held_out": [], "confidence": []}))
    return curve
