"""What a classifier showed on one set of rows, for page one, the model card and `evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from transformerbench.classify.metrics import BINARY_SCORES, Metrics, metrics, score_interval
from transformerbench.classify.records import ClassShare, Exported, TestPredictions
from transformerbench.classify.saved import SavedClassifier
from transformerbench.data.reading import LabelKind
from transformerbench.data.spellings import identity_among
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.intervals import wilson
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.matching import with_new_labels
from transformerbench.tasks.task import Decoded, Task

Source = Literal["held-out", "validation", "test"]

JUDGED_ROWS = 10  # from which a class is judged
TOLERANCE = 0.01  # by which the answered rows may miss the target


def predictions_of(
    saved: SavedClassifier,
    stored: Sequence[str],
    clusters: list[int],
    raw: Decoded,
    confidence: list[float],
) -> TestPredictions:
    """`stored` are a file's labels, which it may spell in its own way."""
    task, truth = with_new_labels(saved.task, stored)
    identities = list(map(identity := identity_among(saved.labels), task.labels))
    none = identity(saved.none_label) if saved.none_label else None
    return TestPredictions(
        labels=list(task.labels),
        truth=list(truth),
        predicted=raw.predicted,
        confidence=confidence,
        seen=[False] * len(truth),
        clusters=clusters,
        probability=raw.confidence,
        none_label=identities.index(none) if none in identities else None,
    )


@dataclass
class Checked:
    """Its scores leave out the rows that are out of scope, unless the model has such a class.

    What the threshold answers is of all rows, and an answer to an out-of-scope row is wrong.
    """

    source: Source
    given: TestPredictions
    kind: LabelKind
    classes: int  # the model's own come first among the labels
    metric: str
    threshold: float | None = None
    positive: str | None = None
    keeps_seen: bool = False
    scores_none_class: bool = True

    @cached_property
    def task(self) -> Task:
        return TASKS[self.kind](self.given.labels)

    @cached_property
    def is_counted(self) -> NDArray[np.bool_]:
        return np.asarray(~np.array(self.given.seen, bool) | self.keeps_seen)

    @cached_property
    def is_out_of_scope(self) -> NDArray[np.bool_]:
        none = self.given.none_label
        is_none = none is not None and np.equal(self.given.truth, none)
        return np.asarray(self.is_counted & is_none)

    @property
    def has_none_class(self) -> bool:
        return self.given.none_label is not None and self.given.none_label < self.classes

    @cached_property
    def is_scored(self) -> NDArray[np.bool_]:
        is_scored_too = self.has_none_class and self.scores_none_class
        return self.is_counted if is_scored_too else self.is_counted & ~self.is_out_of_scope

    def scored(self, values: Sequence[Any]) -> list[Any]:
        return list(compress(values, self.is_scored))

    @cached_property
    def truth(self) -> list[Any]:
        return self.scored(self.given.truth)

    @cached_property
    def predicted(self) -> list[Any]:
        return self.scored(self.given.predicted)

    def scores_of(self, predicted: Sequence[Any], probability: Sequence[float] = ()) -> Metrics:
        """Of one prediction for each given row."""

        def of(rows: NDArray[np.bool_]) -> Metrics:
            truth, own, sure = (
                [*compress(v, rows)] for v in (self.given.truth, predicted, probability)
            )
            return metrics(self.task, truth, own, self.positive, sure, self.classes)

        found = of(self.is_scored)
        if found.positive is None or not self.out_of_scope_rows:
            return found
        whole = of(self.is_counted)  # an out-of-scope row is no positive one
        return replace(
            found, **{name: getattr(whole, name) for name in (*BINARY_SCORES, "f1_binary")}
        )

    @cached_property
    def scores(self) -> Metrics:
        return self.scores_of(self.given.predicted, self.given.probability)

    @cached_property
    def simple_scores(self) -> Metrics | None:
        return self.scores_of(self.given.simple) if self.given.simple else None

    def constant_scores(self, constant: Any) -> Metrics:
        return self.scores_of([constant] * len(self.given.truth))

    def interval(self, metric: str) -> tuple[float | None, float | None]:
        clusters = self.scored(self.given.clusters)
        return score_interval(self.task, metric, self.truth, self.predicted, clusters)

    @property
    def unknown_labels(self) -> list[str]:
        own = enumerate(self.given.labels)
        return [label for at, label in own if at >= self.classes and at != self.given.none_label]

    @property
    def unknown_label_rows(self) -> int:
        known = [*range(self.classes)]
        return sum(not np.isin(each, known).all() for each in self.truth if self.unknown_labels)

    @property
    def weakest(self) -> ClassShare | None:
        """The model's label with the lowest recall."""
        labels = self.task.by_label(self.truth, self.predicted)[: self.classes]
        fewest = 1 if self.source == "held-out" else JUDGED_ROWS
        shares = (ClassShare(each.label, each.recall) for each in labels if each.rows >= fewest)
        return min(shares, key=lambda each: each.share, default=None)

    # The rest is for classes.

    @cached_property
    def is_right(self) -> NDArray[np.bool_]:
        return np.asarray(np.equal(self.given.truth, self.given.predicted))

    @cached_property
    def is_answered(self) -> NDArray[np.bool_]:
        if self.threshold is None:
            return np.zeros_like(self.is_counted)
        return self.is_counted & (np.array(self.given.confidence) >= self.threshold)

    @property
    def unaided_accuracy(self) -> float:
        """If every row were answered."""
        return float(self.is_right[self.is_counted].mean())

    @property
    def coverage(self) -> float | None:
        return None if self.threshold is None else float(self.is_answered[self.is_counted].mean())

    @property
    def answered_accuracy(self) -> float | None:
        return float(self.is_right[self.is_answered].mean()) if self.is_answered.any() else None

    @property
    def answered_interval(self) -> tuple[float, float]:
        right, clusters = self.is_right[self.is_answered], np.array(self.given.clusters)
        rows = effective_rows(right.tolist(), clusters[self.is_answered].tolist())
        return wilson(float(right.mean()), rows)

    def misses(self, target: float) -> bool:
        """Whether the answered rows are shown to fall short of it."""
        accuracy = self.answered_accuracy
        is_short = accuracy is not None and accuracy < target - TOLERANCE
        return is_short and self.answered_interval[1] < target

    @property
    def out_of_scope_rows(self) -> int:
        return int(self.is_out_of_scope.sum())

    @property
    def out_of_scope_answered(self) -> int:
        """With a confident label that is wrong."""
        return int((self.is_out_of_scope & self.is_answered & ~self.is_right).sum())

    @property
    def least_right(self) -> ClassShare | None:
        """The class whose answered rows are right least often, and how often they are."""
        if not self.is_answered.any():
            return None
        truth, right = np.array(self.given.truth)[self.is_answered], self.is_right[self.is_answered]
        rows, hits = np.bincount(truth), np.bincount(truth, right)
        judged = np.flatnonzero(rows[: self.classes] >= JUDGED_ROWS).tolist()
        shares = (ClassShare(self.given.labels[i], hits[i] / rows[i]) for i in judged)
        return min(shares, key=lambda each: each.share, default=None)


def checked_file(exported: Exported, kind: LabelKind, source: Source) -> Checked | None:
    given, winner = exported.test if source == "test" else exported.validation, exported.winner
    if not (given and winner):
        return None
    own = len(exported.classes), winner.metric, winner.threshold, winner.positive
    return Checked(source, given, kind, *own)


def checked_files(exported: Exported, kind: LabelKind) -> list[Checked]:
    """Those that have rows to score, the most independent first."""
    both = (checked_file(exported, kind, "test"), checked_file(exported, kind, "validation"))
    return [each for each in both if each and each.truth]
