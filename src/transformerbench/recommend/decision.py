"""What the jobs that train, save and serve the winner need to know of the choice."""

from statistics import median
from typing import Any

import numpy as np

from transformerbench.classify.calibration import calibrated, fit_calibration
from transformerbench.classify.checked import Checked
from transformerbench.classify.method import QuickMethod
from transformerbench.classify.records import Decision, Precision, TestPredictions, Winner
from transformerbench.classify.threshold import choose_threshold, cut_off, positive_probability
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.selection import select
from transformerbench.tasks.task import Decoded, varies

SERVING_OPTIONS = ("engine", "dtype", "attention", "max_length")


def decide(evidence: Evidence, always_trains: bool) -> Decision:
    choices = select(evidence.classifiers, evidence, evidence.required)
    to_train = winner = choices[0].training if choices else None
    if always_trains and not (winner and winner.is_trained):
        tuned = [row for row in evidence.classifiers if row.tuning]
        to_train = select(tuned, evidence, evidence.required)[0].training if tuned else None
    wanted = to_train and varies(to_train.predicted) and (to_train.learned or always_trains)
    return Decision(
        to_serve=_to_serve([each for each in choices if each.identity == choices[0].identity]),
        winner=_to_save(choices[0], evidence) if winner and winner.learned else None,
        to_train=to_train.evaluation.first_fold if to_train and wanted else None,
    )


def decide_serving(evidence: Evidence) -> Decision:
    """For the one model that the evidence has timings of."""
    choices = select(evidence.classifiers, evidence, evidence.required)
    if not any(choice.serving for choice in choices):  # other models' classifiers have hidden it
        choices = select([], evidence, {})
    return Decision(to_serve=_to_serve(choices))


def _to_serve(choices: list[Choice]) -> dict[str, dict[str, dict[str, Any]]]:
    """The setting of the first choice on each machine and device."""
    found: dict[str, dict[str, dict[str, Any]]] = {}
    for choice in choices:
        if settings := choice.settings:
            options = {key: settings[key] for key in SERVING_OPTIONS if key in settings}
            found.setdefault(choice.row.machine, {}).setdefault(choice.row.device, options)
    return found


def _to_save(chosen: Choice, evidence: Evidence) -> Winner:
    row, settings = chosen.training, chosen.settings
    assert row
    winner = winner_of(row, evidence)
    if settings and settings["dtype"] != "fp32":
        winner.precision = Precision(**settings, machine=row.machine, device=row.device)
    if simple := simple_rival(row, evidence):
        winner.simple_method = simple.method.name
    for each in filter(None, [row, simple]):
        if needs := each.needs:
            decoded = Decoded(each.predicted, each.confidence)
            probability = positive_probability(decoded, needs.positive)
            winner.cut_offs[each.method.name] = cut_off(probability, each.truth, needs)
    winner.temperature = median(fold.temperature for fold in row.by_fold)
    return winner


def simple_rival(row: ScoredClassifier, evidence: Evidence) -> ScoredClassifier | None:
    """The best classifier of a quick method, unless it is such a one itself."""
    simple = (each for each in evidence.classifiers if isinstance(each.method, QuickMethod))
    is_simple = isinstance(row.method, QuickMethod)
    return None if is_simple else max(simple, key=lambda each: each.merit, default=None)


def check_held_out(row: ScoredClassifier, winner: Winner, evidence: Evidence) -> Checked:
    simple = simple_rival(row, evidence)
    given = TestPredictions.model_construct(
        labels=list(row.task.labels),
        truth=row.truth,
        predicted=row.predicted,
        confidence=calibrated(winner.calibration, row.confidence, row.similarity).tolist(),
        seen=[False] * len(row.truth),
        clusters=row.clusters,
        probability=row.confidence,
        simple=simple.predicted if simple and simple.held_out == row.held_out else [],
    )
    own = len(row.task.labels), row.metric, winner.threshold, row.positive
    return Checked("held-out", given, row.label_kind, *own)


def winner_of(row: ScoredClassifier, evidence: Evidence) -> Winner:
    winner = Winner(
        method=row.method.name,
        model=row.model,
        metric=row.metric,
        scores=row.scores,
        baseline_scores=row.constant_scores.scores,
        weakest=row.weakest,
        train_rows=row.train_rows,
        held_out_rows=row.held_out_rows,
        positive=row.positive,
        needs=row.needs,
        blend=row.evaluation.blend,
        head_seconds=row.speed.head_seconds if row.speed and row.encoders else 0,
        reads_in_pieces=bool(row.evaluation.long_share),
    )
    if notes := [evidence.notes[name] for name in row.encoders if name in evidence.notes]:
        winner.base = ", ".join(
            f"{n.source if n.on_hub else 'a folder'} at {n.revision}" for n in notes
        )
        winner.hub_id = notes[0].source if notes[0].on_hub and not notes[1:] else None
        licences = dict.fromkeys(note.licence for note in notes)
        winner.licence = None if None in licences else ", ".join(map(str, licences))
    if row.confidence:
        _calibrate(winner, row, evidence)
    return winner


def _calibrate(winner: Winner, row: ScoredClassifier, evidence: Evidence) -> None:
    right, similarity = np.equal(row.truth, row.predicted), row.similarity
    winner.calibration = fit_calibration(row.confidence, right, row.task.outputs, similarity)
    winner.target_accuracy, winner.wrong_rows = evidence.target_accuracy, int((~right).sum())
    confidence = calibrated(winner.calibration, row.confidence, similarity)
    winner.threshold = choose_threshold(confidence, right, winner.target_accuracy)
    checked = check_held_out(row, winner, evidence)
    winner.coverage, winner.answered_accuracy = checked.coverage, checked.answered_accuracy
    winner.least_right = checked.least_right
