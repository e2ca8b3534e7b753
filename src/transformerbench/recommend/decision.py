"""What the jobs that train, save and serve the winner need to know of the choice."""

from typing import Any

from transformerbench.classify.records import Decision, Winner
from transformerbench.recommend.abstention import Confidence
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.evidence import Evidence
from transformerbench.recommend.selection import select
from transformerbench.tasks.task import varies


def decide(evidence: Evidence, always_trains: bool) -> Decision:
    choices = select(evidence.classifiers, evidence, evidence.required)
    to_train = winner = choices[0].training if choices else None
    if always_trains and not (winner and winner.tuning):
        tuned = [row for row in evidence.classifiers if row.tuning]
        to_train = select(tuned, evidence, evidence.required)[0].training if tuned else None
    wanted = to_train and varies(to_train.predicted) and (to_train.learned or always_trains)
    return Decision(
        to_serve=_to_serve([each for each in choices if each.identity == choices[0].identity]),
        winner=_winner(winner, evidence) if winner and winner.learned else None,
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
    for row in filter(None, (choice.serving for choice in choices)):
        options = {"engine": row.engine, "dtype": row.dtype, "attention": row.attention}
        own = found.setdefault(row.machine, {})
        own.setdefault(row.device, options | {"max_length": row.max_length})
    return found


def _winner(row: ScoredClassifier, evidence: Evidence) -> Winner:
    winner = Winner(
        method=row.method.name,
        model=row.model,
        metric=row.metric,
        scores=row.scores,
        baseline_scores=row.constant_scores.scores,
        weakest=row.weakest,
        train_rows=row.train_rows,
        held_out_rows=row.held_out_rows,
    )
    if row.method.pretrained:
        note = evidence.notes[row.model]
        winner.base = f"{note.source if note.on_hub else 'a folder'} at {note.revision}"
        winner.hub_id, winner.licence = note.source if note.on_hub else None, note.licence
    if row.confidence:
        confidence = Confidence(row, evidence.manifest)
        winner.calibration, winner.least_right = confidence.calibration, confidence.least_right()
        winner.target_accuracy = confidence.target_accuracy
        if chosen := confidence.chosen:
            winner.threshold, winner.coverage = chosen.threshold, chosen.coverage
    return winner
