"""The saved model's scores on the test file and on the validation file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from transformerbench.classify.cautions import Caution, clauses
from transformerbench.classify.checked import Checked, Source, checked_file
from transformerbench.classify.metrics import Metrics
from transformerbench.classify.promise import binary_words
from transformerbench.classify.records import Exported
from transformerbench.jobs.rows import TableRow
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.scores import RankedColumns
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.score_words import all_scores
from transformerbench.wording import counted, listing

SECTION = "classifier"
OTHER_FILE = "name another file"


@dataclass(kw_only=True)
class OfModel(TableRow):
    dataset: str | None
    model: str | None
    method: str | None


def of_model(row: ScoredClassifier) -> dict[str, Any]:
    return {"dataset": row.dataset, "model": row.model, "method": row.method.name}


@dataclass(kw_only=True)
class TestScoreRow(RankedColumns, OfModel):
    """A row of test_scores.csv or validation_scores.csv."""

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
    out_of_scope_rows: int = 0
    out_of_scope_answered: int = 0
    dtype: str = "fp32"
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None


@dataclass(kw_only=True)
class ValidationScoreRow(TestScoreRow):
    """Each row was scored by a model that was not trained on it."""


def score_files(basis: Basis) -> Iterator[tuple[TestScoreRow, Claim]]:
    sources: tuple[Source, ...] = ("validation", "test")
    for source in sources if (exported := basis.exported) else ():
        assert exported
        if new := checked_file(exported, basis.row.label_kind, source):
            yield _row(basis, exported, new), _claim(basis, exported, new)


def _row(basis: Basis, exported: Exported, new: Checked) -> TestScoreRow:
    row, whole, is_test = basis.row, replace(new, keeps_seen=True), new.source == "test"
    scores = whole.scores if whole.truth else Metrics()
    found = (TestScoreRow if is_test else ValidationScoreRow)(
        **of_model(row),
        **{name: value for name, value in vars(scores).items() if name != "f1_binary"},
        metric=row.metric,
        score=scores.scores[row.metric],
        rows=len(new.given.truth),
        train_rows=exported.train_rows,
        overlap_rows=sum(new.given.seen) if is_test else exported.repeated_rows,
        unknown_label_rows=whole.unknown_label_rows,
        threshold=new.threshold,
        dtype=exported.dtype,
    )
    if whole.truth:
        found.score_low, found.score_high = whole.interval(row.metric)
        found.accuracy_low, found.accuracy_high = whole.interval("accuracy")
        found.majority_accuracy = whole.constant_scores(row.constant).accuracy
    if new.truth:
        found.accuracy_without_overlap = new.scores.accuracy
        found.score_without_overlap = new.scores.scores[row.metric]
    if new.given.confidence and new.is_counted.any():
        found.coverage, found.answered_accuracy = new.coverage, new.answered_accuracy
        found.out_of_scope_rows = new.out_of_scope_rows
        found.out_of_scope_answered = new.out_of_scope_answered
    return found


def _claim(basis: Basis, exported: Exported, new: Checked) -> Claim:
    is_test, said = new.source == "test", []
    if new.truth:
        ranked = RankedColumns(**new.scores.scores, metric=new.metric)
        ranked.score_low, ranked.score_high = new.interval(new.metric)
        scores, rows = all_scores(new.task, ranked), counted(len(new.truth), "row")
        if is_test:
            said.append(
                f"The saved model scores {scores} on the test file's {rows}, which had no part in "
                "choosing it."
            )
        else:
            said.append(f"It scores {scores} on the validation file's {rows}.")
        said += binary_words(new.scores)
    if not is_test and exported.learned_rows:
        said.append("It learned from them too, so each was scored by a fold that did not.")
    if repeated := sum(new.given.seen) if is_test else exported.repeated_rows:
        said.append(f"That leaves out {counted(repeated, 'row')} whose text was trained on.")
    if new.threshold is not None and (outside := new.out_of_scope_rows):
        said.append(
            f"Of {counted(outside, 'out-of-scope row')}, {new.out_of_scope_answered:,} "
            "reach the threshold with a wrong label."
        )
    if exported.dtype != "fp32":
        said.append(f"It ran in {exported.dtype}, as recommended.")
    warnings = clauses(on_unscored(new), on_unknown_labels(new), on_precision(basis))
    return Claim(topic=new.source.title(), text=" ".join(said), evidence=SECTION, warnings=warnings)


def on_unscored(new: Checked) -> Iterator[Caution]:
    if not new.truth:
        why = "is out of scope" if new.is_counted.all() else "was also trained on"
        yield Caution(f"every {new.source} text {why}, and the score says nothing", OTHER_FILE)


def on_unknown_labels(new: Checked) -> Iterator[Caution]:
    if rows := new.unknown_label_rows:
        finding = (
            f"labels that no training row has ({listing(map(repr, new.unknown_labels))}) count as "
            f"errors in {counted(rows, 'row')}"
        )
        remedy = "check their spelling or add such rows"
        if new.kind == "class" and new.given.none_label is None:
            remedy = 'check their spelling, or name the one that means "no class" as `none_label`'
        yield Caution(finding, remedy)


def on_precision(basis: Basis) -> Iterator[Caution]:
    settings, exported = basis.chosen.settings, basis.exported
    if settings and exported and basis.files and settings["dtype"] != exported.dtype:
        finding = f"it was scored in {exported.dtype}, and not in {settings['dtype']}"
        yield Caution(finding, "check it with `transformerbench evaluate` where it will run")
