"""What goes with a winning classifier: its test score, threshold, learning curve and code."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from transformerbench.classify.records import (
    Calibration,
    Exported,
    Winner,
)
from transformerbench.data.examples import Text
from transformerbench.data.tokens import sampled
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.abstention import Confidence, SuspectRow, ThresholdRow
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.inference_rows import engine_note
from transformerbench.recommend.scores import ScoresOfClass, by_class
from transformerbench.recommend.significance import paired_lead
from transformerbench.recommend.training_rows import (
    OfModel,
    RankedColumns,
    ScoredConfiguration,
    ScoredLinear,
)
from transformerbench.reporting.answer.on_test_file import SECTION, TestScoreRow, score_test_file
from transformerbench.reporting.answer.score_words import gain_words
from transformerbench.reporting.answer.training_claim import cautions
from transformerbench.storage.files import model_folder
from transformerbench.study.schema import Study
from transformerbench.tasks.wording import WORDS
from transformerbench.wording import percent

MOST_VALUES, LARGEST_ERRORS = 5000, 50
LOW_CLASS_ACCURACY = 0.75
SMALL_GAIN = 0.01  # from twice the labels


@dataclass(kw_only=True)
class WinnerClassRow(ScoresOfClass, OfModel):
    """A row of winner_classes.csv."""


@dataclass(kw_only=True)
class WinnerValueRow(OfModel):
    """A row of winner_values.csv."""

    row: int = 0  # among the dataset's examples, until `point_into_files` sets both of these
    line: int | None = None
    label: float = math.nan
    predicted: float = math.nan


@dataclass(kw_only=True)
class CurveRow(RankedColumns, OfModel):
    """A row of learning_curve.csv."""

    train_rows: int = 0
    accuracy_low: float | None = None
    accuracy_high: float | None = None


TABLES: dict[str, type[TableRow]] = {
    "test_scores": TestScoreRow,
    "thresholds": ThresholdRow,
    "learning_curve": CurveRow,
    "mislabelled": SuspectRow,
    "winner_classes": WinnerClassRow,
    "winner_values": WinnerValueRow,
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
    notes = (note for note in manifest.models if note.name == row.model and row.method != "tfidf")
    note = next(notes, None)
    winner = Winner(
        **{key: getattr(row, key) for key in ("method", "model", "metric", "scores")},
        base=f"{note.source if note.on_hub else 'a folder'} at {note.revision}" if note else None,
        hub_id=note.source if note and note.on_hub else None,
        licence=note.licence if note else None,
        baseline_scores=row.constant_scores.scores,
        cautions=list(cautions(row)),
        train_rows=row.train_rows,
        held_out_rows=row.held_out_rows,
    )
    if row.confidence:
        confidence = _confidence(row, manifest)
        winner.cautions += _threshold_cautions(confidence)
        winner.calibration = confidence.calibration
        winner.target_accuracy = confidence.target_accuracy
        if chosen := confidence.chosen:
            winner.threshold, winner.coverage = chosen.threshold, chosen.coverage
    return winner


def hand_over(chosen: Choice, evidence: Evidence, manifest: Manifest) -> Handover:
    row, handover = chosen.training, Handover()
    if not (row and row.learned and evidence.baselines):
        return handover
    handover.rows += (WinnerClassRow.of(row, scores) for scores in by_class(row))
    if not row.classes:
        handover.rows += _values(row, evidence.baselines[0].texts)
    exported = next((each.result for each in evidence.exports if each.result), None)
    if exported and exported.winner and exported.folder and row.dataset:
        if (exported.winner.method, exported.winner.model) == (row.method, row.model):
            handover.folder = model_folder(row.dataset).as_posix()
        if handover.folder and exported.test:
            handover.test, claim = score_test_file(row, exported, exported.test)
            if chosen.serving and chosen.serving.dtype != "fp32":
                dtype = chosen.serving.dtype
                claim.warnings.append(
                    f"scored in fp32, and not in {dtype}, so see Check for the difference"
                )
            handover.rows.append(handover.test)
            handover.claims.append(claim)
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


def _values(row: ScoredConfiguration, texts: dict[int, str]) -> list[TableRow]:
    """For a number: a sample of its predictions, and its largest errors."""

    def cells(i: int) -> dict[str, object]:
        own = {"row": row.held_out[i] + 1, "label": row.truth[i], "predicted": row.predicted[i]}
        return own | {"text": texts.get(row.held_out[i])}

    worst = np.argsort(-abs(np.subtract(row.truth, row.predicted)), kind="stable")
    return [
        *(WinnerValueRow.of(row, cells(i)) for i in sampled(len(row.truth), MOST_VALUES, 0)),
        *(SuspectRow.of(cells(i), dataset=row.dataset) for i in worst[:LARGEST_ERRORS].tolist()),
    ]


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
        yield (
            "the held-out rows have too few errors to calibrate the confidence, so do not read "
            "it as a probability"
        )
    if (least := confidence.least_right_class()) and least[1] < LOW_CLASS_ACCURACY:
        yield (
            f"only {percent(least[1])} of the answered rows of {least[0]!r} get that label, so "
            "review that class by hand"
        )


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
        f"gave{whom} {gain_words(row, lead, low, high)}."
    )
    return Claim(topic="More labels", text=text, evidence=SECTION)


def _on_use(folder: str, exported: Exported, row: ScoredConfiguration) -> Claim:
    rows = exported.train_rows or 0
    share = (
        f"all {rows:,}" if rows == row.labelled_rows else f"{rows:,} of the {row.labelled_rows:,}"
    )
    text = f"It is saved in {folder}, trained on {share} labelled rows."
    return Claim(topic="Use", text=text, evidence=SECTION, source=None)


def predict_command(
    folder: str, serving: Mapping[str, Any] | None, device: str | None, output: str = "labelled.csv"
) -> str:
    """In fp32, `predict` finds a fast engine by itself. It also finds a GPU, if there is one."""
    command = f"transformerbench predict {shlex.quote(folder)} new.csv -o {output}"
    if serving and serving["dtype"] != "fp32":
        command += f" --engine {serving['engine']} --dtype {serving['dtype']}"
        command += " --device cpu" * (device == "cpu")
    return command


def _code(folder: str, chosen: Choice, example: Text, remote_code: bool) -> str:
    """Python that runs the saved model as recommended. Every value is a literal."""
    options: dict[str, object] = {"trust_remote_code": remote_code}
    if serving := chosen.serving:
        options |= serving.settings | {"device": serving.device, "threads": None}
        options["attention"] = serving.attention != "sdpa" and serving.attention
    elif isinstance(chosen.training, ScoredLinear):
        options["engine"] = chosen.training.speed.engine
    if options.get("engine") == "native" and options.get("dtype", "fp32") == "fp32":
        del options["engine"]  # `auto` takes it too, and does without it where it cannot run
    arguments = [repr(folder), *(f"{key}={value!r}" for key, value in options.items() if value)]
    assert chosen.training
    usage = WORDS[chosen.training.label_kind].usage.format(f"run.predict({[example]})")
    return (
        "from transformerbench.api import Runner\n\n"
        f"{engine_note(options.get('engine'))}run = Runner({', '.join(arguments)})\n{usage}"
    )
