"""What goes with a winning classifier: its test score, threshold, learning curve and code."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from transformerbench.data.examples import Text
from transformerbench.measure.clusters import effective_rows
from transformerbench.measure.statistics import wilson
from transformerbench.models.classifiers.records import (
    Calibration,
    Exported,
    TestPredictions,
    Winner,
)
from transformerbench.pipeline.files import model_folder
from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.accuracy import paired_lead
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.claims import METRIC_WORDS, points
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.scores import ScoresOfClass, by_class, metrics
from transformerbench.recommend.training_claim import cautions
from transformerbench.recommend.training_rows import ScoredConfiguration, ScoredLinear
from transformerbench.recommend.unsure import Confidence, SuspectRow, ThresholdRow
from transformerbench.reporting.tables import TableRow
from transformerbench.reporting.wording import counted, listing, percent
from transformerbench.study.schema import Study

SECTION = "classifier"
LOW_CLASS_ACCURACY = 0.75
SMALL_GAIN = 0.01  # from twice the labels


@dataclass(kw_only=True)
class _OfModel(TableRow):
    dataset: str | None = None
    model: str | None = None
    method: str | None = None


@dataclass(kw_only=True)
class WinnerClassRow(ScoresOfClass, _OfModel):
    """A row of winner_classes.csv."""


@dataclass(kw_only=True)
class CurveRow(_OfModel):
    """A row of learning_curve.csv."""

    train_rows: int = 0
    accuracy: float = math.nan
    accuracy_low: float = math.nan
    accuracy_high: float = math.nan
    f1: float = math.nan


@dataclass(kw_only=True)
class TestScoreRow(_OfModel):
    """A row of test_scores.csv."""

    rows: int = 0
    train_rows: int | None = None
    accuracy: float = math.nan
    accuracy_low: float = math.nan
    accuracy_high: float = math.nan
    precision: float = math.nan
    recall: float = math.nan
    f1: float = math.nan
    overlap_rows: int = 0
    accuracy_without_overlap: float | None = None
    unknown_label_rows: int = 0
    threshold: float | None = None
    coverage: float | None = None
    answered_accuracy: float | None = None
    majority_accuracy: float = math.nan


TABLES: dict[str, type[TableRow]] = {
    "test_scores": TestScoreRow,
    "thresholds": ThresholdRow,
    "learning_curve": CurveRow,
    "mislabelled": SuspectRow,
    "winner_classes": WinnerClassRow,
}


@dataclass
class Handover:
    rows: list[TableRow] = field(default_factory=list)  # of all of `TABLES`
    claims: list[Claim] = field(default_factory=list)
    test: TestScoreRow | None = None
    folder: str | None = None
    code: str | None = None


def _confidence(row: ScoredConfiguration, manifest: Manifest) -> Confidence:
    usual = Study.model_fields["target_accuracy"].default
    return Confidence(row, manifest.study.get("target_accuracy", usual))


def winner_of(row: ScoredConfiguration, manifest: Manifest) -> Winner | None:
    if not row.learned:
        return None
    confidence = _confidence(row, manifest)
    notes = (note for note in manifest.models if note.name == row.model and row.method != "tfidf")
    note, chosen = next(notes, None), confidence.chosen
    return Winner(
        **{key: getattr(row, key) for key in ("method", "model", "metric", "accuracy", "f1")},
        base=f"{note.source} at {note.revision}" if note else None,
        licence=note.licence if note else None,
        majority_share=row.majority_share,
        cautions=[*cautions(row), *_threshold_cautions(confidence)],
        train_rows=row.train_rows,
        held_out_rows=row.held_out_rows,
        calibration=confidence.calibration,
        target_accuracy=confidence.target_accuracy,
        threshold=chosen.threshold if chosen else None,
        coverage=chosen.coverage if chosen else None,
    )


def hand_over(chosen: Choice, evidence: Evidence, manifest: Manifest) -> Handover:
    row, handover = chosen.training, Handover()
    if not (row and row.learned and evidence.baselines):
        return handover
    handover.rows += (
        WinnerClassRow.of(row, scores) for scores in by_class(row.truth, row.predicted, row.classes)
    )
    exported = next((each.result for each in evidence.exports if each.result), None)
    if exported and exported.winner and exported.folder and row.dataset:
        if (exported.winner.method, exported.winner.model) == (row.method, row.model):
            handover.folder = model_folder(row.dataset).as_posix()
        if handover.folder and exported.test:
            handover.test = _test_row(row, exported, exported.test)
            handover.rows.append(handover.test)
            handover.claims.append(_on_the_test(handover.test, exported.test, exported))
    if row.confidence:
        confidence = _confidence(row, manifest)
        handover.rows += confidence.thresholds() + confidence.suspects(evidence.baselines[0].texts)
        handover.claims.append(_on_unsure_rows(confidence, handover.test))
    curved = [each for each in evidence.linear if each.curve and each.learned]
    for each in [*curved, *([] if any(row is other for other in curved) else [row])]:
        curve = each.curve if isinstance(each, ScoredLinear) else []
        handover.rows += (CurveRow.of(each, point) for point in (*curve, each))
    if curved:
        best = max(curved, key=lambda each: (each is row, each.merit))
        handover.claims.append(_on_more_labels(best, is_winner=best is row))
    if handover.folder and exported:
        handover.claims.append(_on_use(handover.folder, exported, row))
        own_code = any(note.remote_code for note in manifest.models if note.name == row.model)
        handover.code = _code(handover.folder, chosen, exported.example, own_code)
    return handover


def _test_row(row: ScoredConfiguration, exported: Exported, test: TestPredictions) -> TestScoreRow:
    assert exported.winner
    right, seen = np.equal(test.truth, test.predicted), np.array(test.seen)
    found = TestScoreRow.of(
        _OfModel.of(row),
        metrics(test.truth, test.predicted, test.labels, None),
        rows=len(right),
        train_rows=exported.train_rows,
        overlap_rows=int(seen.sum()),
        accuracy_without_overlap=None if seen.all() else float(right[~seen].mean()),
        unknown_label_rows=sum(label >= len(exported.classes) for label in test.truth),
        threshold=exported.winner.threshold,
        majority_accuracy=test.truth.count(row.commonest) / len(right),
    )
    rows = effective_rows(right.tolist(), test.clusters)
    found.accuracy_low, found.accuracy_high = wilson(found.accuracy, rows)
    if found.threshold is not None:
        answered = np.array(test.confidence) >= found.threshold
        found.coverage = float(answered.mean())
        found.answered_accuracy = float(right[answered].mean()) if answered.any() else None
    return found


def _on_the_test(row: TestScoreRow, test: TestPredictions, exported: Exported) -> Claim:
    text = (
        f"The saved model scores {percent(row.accuracy)} ({percent(row.accuracy_low)} to "
        f"{percent(row.accuracy_high)}) and macro F1 {row.f1:.3f} on the test file's "
        f"{counted(row.rows, 'row')}, which had no part in choosing it."
    )
    warnings = list(_test_warnings(row, test.labels[len(exported.classes) :]))
    return Claim(topic="Test", text=text, evidence=SECTION, warnings=warnings)


def _test_warnings(row: TestScoreRow, unknown: list[str]) -> Iterator[str]:
    if row.accuracy_without_overlap is None:
        yield "every test text is in the training rows too, so this score says nothing"
    elif row.overlap_rows:
        yield (
            f"the training rows hold {row.overlap_rows:,} of its texts too, and the others "
            f"score {percent(row.accuracy_without_overlap)}"
        )
    if unknown:
        yield (
            f"labels that no training row has ({listing(map(repr, unknown))}) count as errors in "
            f"{counted(row.unknown_label_rows, 'row')}"
        )


def _on_unsure_rows(confidence: Confidence, test: TestScoreRow | None) -> Claim:
    target = f"{100 * confidence.target_accuracy:g}%"
    if not (chosen := confidence.chosen):
        text = f"No threshold on the confidence reaches {target} accuracy. Lower target_accuracy."
    elif not chosen.threshold:
        text = f"It reaches {target} accuracy on the held-out rows without leaving any unanswered."
    else:
        text = (
            f"For {target} accuracy, accept a label only at a confidence of {chosen.threshold:g} "
            f"or more. That answers {percent(chosen.coverage)} of the held-out rows."
        )
        if test and test.answered_accuracy is not None:
            text += (
                f" On the test file it answers {percent(test.coverage)}, and "
                f"{percent(test.answered_accuracy)} of those are right."
            )
    warnings = list(_threshold_cautions(confidence))
    return Claim(topic="Unsure rows", text=text, evidence=SECTION, warnings=warnings)


def _threshold_cautions(confidence: Confidence) -> Iterator[str]:
    if confidence.calibration == Calibration():
        yield "the held-out rows have too few errors to calibrate the confidence"
    if (least := confidence.least_right_class()) and least[1] < LOW_CLASS_ACCURACY:
        yield f"only {percent(least[1])} of the answered rows of {least[0]!r} get that label"


def _on_more_labels(row: ScoredLinear, is_winner: bool) -> Claim:
    half = row.curve[-1]
    lead, low, high, _ = paired_lead(row, half, row.metric)
    if min(high, 1 - row.merit.score) < SMALL_GAIN:
        finding = "More labels would add little"
    elif low > 0:
        finding = "More labels would help"
        if row.used_rows < row.labelled_rows:
            finding = "More rows would help, and the file has them: raise max_rows"
    else:
        finding = "It is not clear whether more labels would help"
    whom = "" if is_winner else f" {row.model}{' frozen' if row.method == 'frozen' else ''}"
    text = (
        f"{finding}. Going from {half.train_rows:,} to {row.train_rows:,} training rows "
        f"gave{whom} {points(lead, low, high)} of {METRIC_WORDS[row.metric]}."
    )
    return Claim(topic="More labels", text=text, evidence=SECTION)


def _on_use(folder: str, exported: Exported, row: ScoredConfiguration) -> Claim:
    rows = exported.train_rows or 0
    share = (
        f"all {rows:,}" if rows == row.labelled_rows else f"{rows:,} of the {row.labelled_rows:,}"
    )
    text = f"It is saved, trained on {share} labelled rows: {predict_command(folder)}"
    return Claim(topic="Use", text=text, evidence=SECTION, source=None)


def predict_command(folder: str) -> str:
    return f"transformerbench predict {shlex.quote(folder)} new.csv -o labelled.csv"


def _code(folder: str, chosen: Choice, example: Text, remote_code: bool) -> str:
    """Python that runs the saved model as recommended. Every value is a literal."""
    options: dict[str, object] = {"trust_remote_code": remote_code}
    if serving := chosen.serving:
        options |= serving.settings | {"device": serving.device, "threads": None}
        options["attention"] = serving.attention != "sdpa" and serving.attention
    elif isinstance(chosen.training, ScoredLinear):
        options["engine"] = chosen.training.speed.engine
    arguments = [repr(folder), *(f"{key}={value!r}" for key, value in options.items() if value)]
    return (
        "from transformerbench.api import Runner\n\n"
        f"run = Runner({', '.join(arguments)})\n"
        f"for label, confidence in run.predict({[example]}):\n"
        "    print(label, confidence)"
    )
