"""The warnings that stand both on page one and beside the claim that they affect."""

from collections.abc import Iterator

from transformerbench.classify.cautions import Caution
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.inference_rows import TimedRow
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.wording import percent

DISTURBED = Caution("the timings were disturbed", "measure again on an idle machine")
BY_SPEED = Caution("it was chosen by speed alone", "check its outputs on your own task")


def on_synthetic_data(situation: Situation) -> Iterator[Caution]:
    if situation.dataset in situation.manifest.synthetic_datasets:
        yield Caution("these texts are synthetic", "run the study on your own before you decide")


def on_random_weights(row: ScoredClassifier, situation: Situation) -> Iterator[Caution]:
    if any((note := situation.notes.get(name)) and note.random_weights for name in row.encoders):
        yield Caution(
            "its weights are random, and its score says nothing", "run it with pretrained weights"
        )


def on_minimums(situation: Situation) -> Iterator[Caution]:
    """For the scores that meet their minimum, but whose intervals reach below it."""
    if (basis := situation.basis) and not basis.judged.misses:
        for score in dict.fromkeys(("accuracy", basis.row.metric)):
            minimum = situation.required.get(f"min_{score}")
            if minimum and (ends := basis.interval(score)) and ends[0] < minimum:
                finding = f"its true {basis.row.task.score_name(score)} could be below your minimum"
                yield Caution(finding, "label more rows to be sure")


def on_truncation(
    row: ScoredClassifier | TimedRow, situation: Situation, least_share: float = 0
) -> Iterator[Caution]:
    task: str | None
    if isinstance(row, TimedRow):
        task, share = row.task, 0.0
    else:
        task, share = row.evaluation.tokenized_for, row.evaluation.truncated_share or 0
    if task is not None:
        share = max(share, situation.truncation(row.model, task).truncated_share or 0)
    if share and share >= least_share:
        finding = f"it reads only the start of {percent(share)} of the texts"
        yield Caution(finding, "split those if their ends matter")


def on_prediction(gpu: str) -> Caution:
    return Caution("the hardware is only predicted", f"run the study on a {gpu} before you buy")
