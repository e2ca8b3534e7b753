"""The warnings of page one: those that could change the decision, each with what to do."""

from collections.abc import Iterator

from transformerbench.classify.cautions import Caution, on_leakage, on_recall
from transformerbench.jobs.rows import busy
from transformerbench.recommend import speed
from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import FailedClassifier, ScoredClassifier
from transformerbench.recommend.inference_rows import InferenceRow
from transformerbench.reporting.answer import cautions
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.answer.claims import lead_on_its_device
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.on_test_file import on_overlap
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.reporting.answer.traffic import asked_rate, least_hardware
from transformerbench.wording import listing

WIDE_INTERVAL = 0.1  # of a score, from end to end
LARGE_DROP = 0.05  # from the held-out rows to the test file
MUCH_TRUNCATED, MUCH_OVERLAP = 0.1, 0.05  # shares of the rows
RUN_AGAIN = "fix that, and run again"
TIMED_LIMITS = {"max_latency_ms", "max_seconds", "max_cost"}


def decisive_warnings(situation: Situation) -> Iterator[Caution]:
    """The gravest comes first."""
    chosen = situation.chosen
    yield from cautions.on_synthetic_data(situation)
    if chosen and (row := chosen.training):
        yield from cautions.on_random_weights(row, situation)
        if not row.learned:
            yield from _on_failures(situation)
            return
        yield from _on_quality(situation, row)
    yield from _on_traffic(situation.capacity)
    yield from _on_failures(situation)
    if chosen:
        yield from cautions.on_truncation(chosen.row, situation, MUCH_TRUNCATED)
        yield from _on_speed(situation, chosen)
    elif len({row.model for row in situation.every(CapacityRow)}) > 1:
        yield cautions.BY_SPEED


def _on_quality(situation: Situation, row: ScoredClassifier) -> Iterator[Caution]:
    yield from on_leakage(row.merit.score)
    if test := situation.test:
        if test.overlap_rows > MUCH_OVERLAP * test.rows:
            yield from on_overlap(test)
        if test.score_high is not None and row.merit.score - test.score_high > LARGE_DROP:
            yield Caution(
                "it does much worse on the test file", "train on texts that are more like those"
            )
    low, high = (test or row).score_low, (test or row).score_high
    if unsure := next(cautions.on_minimums(situation), None):
        yield unsure
    elif low is not None and high is not None and high - low > WIDE_INTERVAL:
        ends = " to ".join(shown_score(end, row.metric) for end in (low, high))
        finding = f"its true {row.task.score_name(row.metric)} could be anywhere from {ends}"
        yield Caution(finding, "label more rows to be sure")
    yield from on_recall(row.weakest)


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
