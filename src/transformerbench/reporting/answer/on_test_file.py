"""The saved model's scores on the test file."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from transformerbench.classify.records import Exported, TestPredictions
from transformerbench.jobs.rows import hidden
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.scores import metrics, score_interval
from transformerbench.recommend.training_rows import (
    OfModel,
    RankedColumns,
    ScoreColumns,
    ScoredConfiguration,
)
from transformerbench.reporting.answer.score_words import all_scores, one_score
from transformerbench.tasks.kinds import TASKS
from transformerbench.wording import counted, listing

SECTION = "classifier"


@dataclass(kw_only=True)
class TestScoreRow(RankedColumns, OfModel):
    """A row of test_scores.csv."""

    rows: int = 0
    train_rows: int | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    precision: float | None = None
    recall: float | None = None
    overlap_rows: int = 0
    accuracy_without_overlap: float | None = None
    score_without_overlap: float | None = None
    unknown_label_rows: int = 0
    threshold: float | None = None
    coverage: float | None = None
    answered_accuracy: float | None = None
    majority_accuracy: float | None = None
    constant_scores: ScoreColumns = hidden()  # of the training rows' best constant answer


def score_test_file(
    row: ScoredConfiguration, exported: Exported, test: TestPredictions
) -> tuple[TestScoreRow, Claim]:
    assert exported.winner
    task, rows = TASKS[row.label_kind](test.labels), len(test.truth)
    found = TestScoreRow.of(
        OfModel.of(row),
        metrics(task, test.truth, test.predicted),
        metric=row.metric,
        rows=rows,
        train_rows=exported.train_rows,
        overlap_rows=sum(test.seen),
        threshold=exported.winner.threshold,
        constant_scores=metrics(task, test.truth, [row.constant] * rows),
    )
    given, found.score = (test.truth, test.predicted, test.clusters), found.scores[row.metric]
    found.score_low, found.score_high = score_interval(task, row.metric, *given)
    found.accuracy_low, found.accuracy_high = score_interval(task, "accuracy", *given)
    found.majority_accuracy = found.constant_scores.accuracy
    if unknown := test.labels[len(exported.classes) :]:
        known = [*range(len(exported.classes))]
        found.unknown_label_rows = sum(not np.isin(each, known).all() for each in test.truth)
    if found.threshold is not None:
        answered = np.array(test.confidence) >= found.threshold
        right = np.equal(test.truth, test.predicted)[answered]
        found.coverage = float(answered.mean())
        found.answered_accuracy = float(right.mean()) if answered.any() else None
    others = None
    if not all(test.seen):
        new = [not seen for seen in test.seen]
        others = metrics(task, [*compress(test.truth, new)], [*compress(test.predicted, new)])
        found.accuracy_without_overlap = others.accuracy
        found.score_without_overlap = others.scores[row.metric]
    text = (
        f"The saved model scores {all_scores(row.label_kind, found)} on the test file's "
        f"{counted(rows, 'row')}, which had no part in choosing it."
    )
    without_overlap = one_score(row.label_kind, row.metric, others) if others else None
    warnings = list(_warnings(found, without_overlap, unknown))
    return found, Claim(topic="Test", text=text, evidence=SECTION, warnings=warnings)


def _warnings(row: TestScoreRow, without_overlap: str | None, unknown: list[str]) -> Iterator[str]:
    if without_overlap is None:
        yield (
            "every test text is in the training rows too, so this score says nothing: name "
            "another file"
        )
    elif row.overlap_rows:
        yield (
            f"the training rows hold {row.overlap_rows:,} of its texts too, and the others "
            f"score {without_overlap}, so go by that"
        )
    if unknown:
        yield (
            f"labels that no training row has ({listing(map(repr, unknown))}) count as errors in "
            f"{counted(row.unknown_label_rows, 'row')}, so check their spelling or add such rows"
        )
