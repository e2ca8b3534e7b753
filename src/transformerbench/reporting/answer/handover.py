"""What goes with a winning classifier: its test score, threshold, learning curve and code."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from transformerbench.classify.cautions import clauses, on_answered, on_calibration
from transformerbench.classify.promise import threshold_words
from transformerbench.classify.records import Exported
from transformerbench.data.tokens import sampled
from transformerbench.engines.traits import FASTEST_ENGINE
from transformerbench.jobs.rows import TableRow
from transformerbench.pipeline.summary import Answer, Claim
from transformerbench.recommend.abstention import (
    SuspectRow,
    ThresholdRow,
    suspects,
    threshold_rows,
)
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import BaselineRow, ScoredClassifier
from transformerbench.recommend.scores import LabelColumns, PooledScores, RankedColumns
from transformerbench.recommend.significance import lead_over
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.on_test_file import (
    SECTION,
    OfModel,
    TestScoreRow,
    ValidationScoreRow,
    of_model,
    score_files,
)
from transformerbench.reporting.answer.score_words import gain_words
from transformerbench.reporting.answer.speed_words import engine_note
from transformerbench.storage.files import model_folder
from transformerbench.wording import listing, quoted

MOST_VALUES, LARGEST_ERRORS = 5000, 50
SMALL_GAIN = 0.01  # from twice the labels


@dataclass(kw_only=True)
class WinnerClassRow(LabelColumns, OfModel):
    """A row of winner_classes.csv."""


@dataclass(kw_only=True)
class WinnerValueRow(OfModel):
    """A row of winner_values.csv."""

    row: int  # among the dataset's examples, until `point_into_files` sets both of these
    line: int | None = None
    label: float
    predicted: float


@dataclass(kw_only=True)
class CurveRow(RankedColumns, OfModel):
    """A row of learning_curve.csv."""

    train_rows: int
    accuracy_low: float | None
    accuracy_high: float | None


TABLES: dict[str, type[TableRow]] = {
    "test_scores": TestScoreRow,
    "validation_scores": ValidationScoreRow,
    "thresholds": ThresholdRow,
    "learning_curve": CurveRow,
    "mislabelled": SuspectRow,
    "winner_classes": WinnerClassRow,
    "winner_values": WinnerValueRow,
}


def hand_over(chosen: Choice, answer: Answer, situation: Situation) -> list[TableRow]:
    """Adds to the answer. Returns the rows of all of `TABLES`."""
    basis, baselines = situation.basis, situation.every(BaselineRow)
    if not (basis and basis.row.learned and baselines):
        return []
    row, exported = basis.row, basis.exported
    answer.claims += _on_other_columns(row, situation)
    labels, texts = (
        row.task.by_label(row.truth, row.predicted),
        max((b.texts for b in baselines), key=len),
    )
    rows: list[TableRow] = [WinnerClassRow(**of_model(row), **each._asdict()) for each in labels]
    if not labels:
        rows += _values(row, texts)
    for scores, claim in score_files(basis):
        answer.claims.append(claim)
        rows.append(scores)
    if row.confidence:
        answer.claims.append(_on_unsure_rows(basis))
        rows += [
            *threshold_rows(row.dataset, basis.calibrated_on),
            *suspects(row, basis.winner.calibration, texts),
        ]
    curved = [each for each in situation.classifiers if each.curve and each.learned]
    for each in curved if row.curve else [*curved, row]:
        rows += (_curve_row(each, point) for point in (*each.curve, each))
    if curved:
        best = max(curved, key=lambda each: (each is row, each.merit))
        answer.claims.append(_on_more_labels(best, is_winner=best is row))
    if exported:
        folder = answer.saved_model = model_folder(situation.dataset).as_posix()
        answer.claims.append(_on_use(folder, exported, row))
        notes = filter(None, map(situation.notes.get, row.encoders))
        answer.code = _code(folder, chosen, exported.example, any(n.remote_code for n in notes))
    return rows


def _curve_row(row: ScoredClassifier, point: PooledScores) -> CurveRow:
    return CurveRow(
        **of_model(row),
        **{name: getattr(point, name) for name in RankedColumns.columns()},
        train_rows=point.train_rows,
        accuracy_low=point.accuracy_low,
        accuracy_high=point.accuracy_high,
    )


def _values(row: ScoredClassifier, texts: dict[int, str]) -> Iterator[TableRow]:
    """For a number: a sample of its predictions, and its largest errors."""
    rows = list(zip(row.held_out, row.truth, row.predicted, strict=True))
    for at, label, predicted in (rows[i] for i in sampled(len(rows), MOST_VALUES, 0)):
        yield WinnerValueRow(**of_model(row), row=at + 1, label=label, predicted=predicted)
    for at, label, predicted in sorted(rows, key=lambda r: -abs(r[1] - r[2]))[:LARGEST_ERRORS]:
        yield SuspectRow(
            dataset=row.dataset, row=at + 1, label=label, predicted=predicted, text=texts.get(at)
        )


def _on_unsure_rows(basis: Basis) -> Claim:
    checked, winner = basis.checked, basis.winner
    text = threshold_words(winner, basis.calibrated_on.source, checked)
    warnings = clauses(on_calibration(winner), on_answered(checked.least_right))
    return Claim(topic="Unsure rows", text=text, evidence=SECTION, warnings=warnings)


def _on_other_columns(row: ScoredClassifier, situation: Situation) -> Iterator[Claim]:
    """The best classifier that takes them, against the best that does not."""
    ranked = sorted(situation.classifiers, key=lambda each: each.merit, reverse=True)
    taking, plain = (
        [each for each in ranked if each.takes_cells is does] for does in (True, False)
    )
    if not (taking and plain):
        return
    text = "They do not add enough to the text, so the model does without them."
    if row.takes_cells:
        gain = gain_words(row, lead_over(row, plain[0]))
        text = f"They add {gain} to the best classifier that reads only the text."
    warnings = ["it holds only if new rows have these cells by the time that they are labelled"]
    yield Claim(
        topic="Other columns", text=text, evidence="choices", warnings=warnings * row.takes_cells
    )


def _on_more_labels(row: ScoredClassifier, is_winner: bool) -> Claim:
    half = row.curve[-1]
    lead = lead_over(row, half)
    if min(lead.difference_high, 1 - row.merit.score) < SMALL_GAIN:
        finding = "More labels would add little"
    elif lead.difference_low > 0:
        finding = "More labels would help"
        if row.used_rows < row.labelled_rows:
            finding = "More rows would help, and the file has them: raise max_rows"
    else:
        finding = "It is not clear whether more labels would help"
    whom = "" if is_winner else f" {row.method.in_legend.format(row.model)}"
    text = (
        f"{finding}. Going from {half.train_rows:,} to {row.train_rows:,} training rows "
        f"gave{whom} {gain_words(row, lead)}."
    )
    return Claim(topic="More labels", text=text, evidence=SECTION)


def _on_use(folder: str, exported: Exported, row: ScoredClassifier) -> Claim:
    rows = exported.train_rows or 0
    share = (
        f"all {rows:,}" if rows == row.labelled_rows else f"{rows:,} of the {row.labelled_rows:,}"
    )
    more = f", and {exported.learned_rows:,} of the validation file" * bool(exported.learned_rows)
    text = f"It is saved in {folder}, trained on {share} labelled rows{more}."
    if isinstance(exported.example, dict):
        text += f" A new row needs the columns {listing(map(quoted, exported.example))}."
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


def _code(folder: str, chosen: Choice, example: object, remote_code: bool) -> str:
    """Python that runs the saved model as recommended. Every value is a literal."""
    options: dict[str, object] = {"trust_remote_code": remote_code}
    if serving := chosen.serving:
        options |= serving.settings | {"device": serving.device, "threads": None}
        options["attention"] = serving.attention != "sdpa" and serving.attention
    elif chosen.training and chosen.training.speed:
        options["engine"] = (
            None if chosen.training.evaluation.blend else chosen.training.speed.engine
        )
        options |= chosen.settings | {"device": chosen.row.device} if chosen.settings else {}
    if options.get("engine") == FASTEST_ENGINE and options.get("dtype", "fp32") == "fp32":
        del options["engine"]  # `auto` takes it too, and does without it where it cannot run
    arguments = [repr(folder), *(f"{key}={value!r}" for key, value in options.items() if value)]
    assert chosen.training
    usage = chosen.training.task.usage.format(f"run.predict({[example]})")
    return (
        "from transformerbench.api import Runner\n\n"
        f"{engine_note(options.get('engine'))}run = Runner({', '.join(arguments)})\n{usage}"
    )
