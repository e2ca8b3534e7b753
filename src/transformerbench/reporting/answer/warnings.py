"""The warnings of page one: those that could change the decision, each with what to do."""

from collections.abc import Iterator

from transformerbench.classify.cautions import Caution, on_answered, on_leakage, on_recall
from transformerbench.classify.checked import checked_file
from transformerbench.data.preparing import with_reasons
from transformerbench.jobs.rows import busy
from transformerbench.recommend import speed
from transformerbench.recommend.choices import QUALITY_LIMITS, Choice
from transformerbench.recommend.classifiers import FailedClassifier
from transformerbench.recommend.inference_rows import InferenceRow
from transformerbench.reporting.answer import cautions
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.claims import lead_on_its_device
from transformerbench.reporting.answer.evidence import Giveaways, Situation
from transformerbench.reporting.answer.on_test_file import (
    OTHER_FILE,
    on_precision,
    on_unknown_labels,
    on_unscored,
)
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.reporting.answer.traffic import asked_rate, least_hardware
from transformerbench.wording import listing

WIDE_INTERVAL = 0.1  # of a score, from end to end
LARGE_DROP = 0.05  # from the held-out rows to the test file
MUCH_TRUNCATED, MUCH_UNKNOWN = 0.1, 0.05  # shares of the rows
RUN_AGAIN = "fix that, and run again"
TIMED_LIMITS = {"max_latency_ms", "max_seconds", "max_cost"}


def decisive_warnings(situation: Situation) -> Iterator[Caution]:
    """The gravest comes first."""
    chosen = situation.chosen
    yield from cautions.on_synthetic_data(situation)
    if basis := situation.basis:
        yield from cautions.on_random_weights(basis.row, situation)
        if not basis.row.learned:
            yield from _on_failures(situation)
            return
        yield from _on_quality(situation, basis)
    yield from _on_traffic(situation.capacity)
    yield from _on_failures(situation)
    if chosen:
        yield from cautions.on_truncation(chosen.row, situation, MUCH_TRUNCATED)
        yield from _on_speed(situation, chosen)
    elif len({row.model for row in situation.every(CapacityRow)}) > 1:
        yield cautions.BY_SPEED


def _on_quality(situation: Situation, basis: Basis) -> Iterator[Caution]:
    row, checked, metric = basis.row, basis.checked, basis.metric
    for columns in (each.reasons for each in situation.every(Giveaways)):
        finding = f"it reads {with_reasons(columns)}, which can flatter every score"
        yield Caution(finding, "take out of `text` and `features` what a new row will not have")
    yield from on_leakage(basis.scores.score_by(row.metric))
    yield from _on_files(basis)
    ends = basis.interval(metric)
    if basis.files and ends and row.score_by(metric) - ends[1] > LARGE_DROP:
        finding = f"it does much worse on the {checked.source} file than on the training rows"
        yield Caution(finding, "train on texts that are more like those")
    if unsure := next(cautions.on_minimums(situation), None):
        yield unsure
    elif ends and ends[1] - ends[0] > WIDE_INTERVAL:
        shown = " to ".join(shown_score(end, metric) for end in ends)
        finding = f"its true {row.task.score_name(metric)} could be anywhere from {shown}"
        yield Caution(finding, "label more rows to be sure")
    yield from on_recall(checked.weakest)
    has_minimum = basis.required.keys() & QUALITY_LIMITS and not basis.judged.misses
    if has_minimum and row.confidence and checked.threshold is None and not row.needs:
        finding = "no threshold reaches target_accuracy, and `predict` marks every row as unsure"
        yield Caution(finding, "lower that target")
    if row.confidence and not row.needs:
        yield from on_answered(checked.least_right)


def _on_files(basis: Basis) -> Iterator[Caution]:
    if not (exported := basis.exported):
        return
    if test := checked_file(exported, basis.row.label_kind, "test"):
        yield from on_unscored(test)
    if exported.repeated_rows and not exported.validation:
        yield Caution("every validation text in scope was also trained on", OTHER_FILE)
    if basis.checked.unknown_label_rows > MUCH_UNKNOWN * len(basis.checked.truth):
        yield from on_unknown_labels(basis.checked)
    yield from on_precision(basis)


def _on_traffic(rows: list[CapacityRow]) -> Iterator[Caution]:
    if not rows:
        return
    if all(row.status != "ok" for row in rows):
        yield Caution("serving was not measured, so the hardware is unknown", RUN_AGAIN)
    elif not (best := least_hardware(rows)):
        finding = f"no hardware is shown to serve {asked_rate(rows[0])} in time"
        yield Caution(finding, "allow slower answers, or take a smaller model")
    elif best.source == "predicted":
        yield cautions.on_prediction(best.target)


def _on_failures(situation: Situation) -> Iterator[Caution]:
    tried = [*situation.every(InferenceRow), *situation.every(FailedClassifier)]
    working = {row.model for row in [*tried, *situation.classifiers] if row.status == "ok"}
    lost = [str(row.model) for row in tried if row.status != "skipped" and row.model not in working]
    if lost:
        yield Caution(f"the study could not run {listing(lost)}, which might be better", RUN_AGAIN)


def _on_speed(situation: Situation, chosen: Choice) -> Iterator[Caution]:
    if not (row := chosen.serving):
        return
    if not chosen.training and (lead := lead_on_its_device(row, situation)):
        if lead.verdict in ("tie", "not enough evidence"):
            finding = f"it may be no faster than {lead.baseline}"
            yield Caution(finding, "take the one that suits your task better")
        else:
            yield cautions.BY_SPEED
    speed_decides = not chosen.training or TIMED_LIMITS & situation.required.keys()
    if speed_decides and (busy(row) or speed.is_noisy(row)):
        yield cautions.DISTURBED
