"""The saved model's scores on the test file."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from transformerbench.classify.cautions import Caution, clauses
from transformerbench.classify.records import Exported, TestPredictions
from transformerbench.jobs.rows import TableRow, hidden
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.scores import RankedColumns, ScoreColumns, metrics, score_interval
from transformerbench.reporting.answer.score_words import all_scores, shown_score
from transformerbench.tasks.kinds import TASKS
from transformerbench.wording import counted, listing, percent

SECTION = "classifier"


@dataclass(kw_only=True)
class OfModel(TableRow):
    dataset: str | None
    model: str | None
    method: str | None


def of_model(row: ScoredClassifier) -> dict[str, Any]:
    return {"dataset": row.dataset, "model": row.model, "method": row.method.name}


@dataclass(kw_only=True)
class TestScoreRow(RankedColumns, OfModel):
    """A row of test_scores.csv."""

    rows: int
    train_rows: int | None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    precision: float | None
    recall: float | None
    overlap_rows: int
    accuracy_without_overlap: float | None = None
    score_without_overlap: float | None = None
    unknown_label_rows: int = 0
    threshold: float | None = None
    coverage: float | None = None
    answered_accuracy: float | None = None
    majority_accuracy: float | None = None
    constant_scores: ScoreColumns = hidden()  # of the training rows' best constant answer


def score_test_file(
    row: ScoredClassifier, exported: Exported, test: TestPredictions
) -> tuple[TestScoreRow, Claim]:
    assert exported.winner
    task, rows = TASKS[row.label_kind](test.labels), len(test.truth)
    scores = metrics(task, test.truth, test.predicted)
    found = TestScoreRow(
        **of_model(row),
        **scores.scores,
        precision=scores.precision,
        recall=scores.recall,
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
    if not all(test.seen):
        new = [not seen for seen in test.seen]
        others = metrics(task, [*compress(test.truth, new)], [*compress(test.predicted, new)])
        found.accuracy_without_overlap = others.accuracy
        found.score_without_overlap = others.scores[row.metric]
    text = (
        f"The saved model scores {all_scores(task, found)} on the test file's "
        f"{counted(rows, 'row')}, which had no part in choosing it."
    )
    warnings = clauses(on_overlap(found), _on_unknown_labels(found, unknown))
    return found, Claim(topic="Test", text=text, evidence=SECTION, warnings=warnings)


def on_overlap(row: TestScoreRow) -> Iterator[Caution]:
    if row.overlap_rows == row.rows:
        finding = "every test text was also trained on, and the score says nothing"
        yield Caution(finding, "name another file")
    elif row.overlap_rows:
        share, others = percent(row.overlap_rows / row.rows), row.score_without_overlap
        finding = f"{share} of the test texts were also trained on, which flatters the score"
        yield Caution(finding, f"go by that of the others: {shown_score(others, row.metric)}")


def _on_unknown_labels(row: TestScoreRow, unknown: list[str]) -> Iterator[Caution]:
    if unknown:
        finding = (
            f"labels that no training row has ({listing(map(repr, unknown))}) count as errors in "
            f"{counted(row.unknown_label_rows, 'row')}"
        )
        yield Caution(finding, "check their spelling or add such rows")
