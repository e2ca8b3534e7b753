"""The warnings of page one: those that could change the decision, each with what to do."""

from collections.abc import Iterator
from dataclasses import dataclass

from transformerbench.jobs.manifest import Manifest
from transformerbench.recommend import speed
from transformerbench.recommend.capacity import CapacityRow
from transformerbench.recommend.choices import Choice, Requirements
from transformerbench.recommend.evidence import Evidence, only
from transformerbench.recommend.inference_rows import TimedRow
from transformerbench.recommend.training_rows import ScoredConfiguration, ScoredLinear
from transformerbench.reporting.answer.claims import unsure_minimums
from transformerbench.reporting.answer.on_test_file import TestScoreRow
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.reporting.answer.traffic import asked_rate, least_hardware
from transformerbench.reporting.answer.training_claim import SUSPICIOUS_ACCURACY, missed_class
from transformerbench.reporting.answer.verdict import quoted
from transformerbench.reporting.tables import busy
from transformerbench.wording import listing, percent

WIDE_INTERVAL = 0.1  # of a score, from end to end
LARGE_DROP = 0.05  # from the held-out rows to the test file
MUCH_TRUNCATED, MUCH_OVERLAP = 0.1, 0.05  # shares of the rows
TIMED_LIMITS = {"max_latency_ms", "max_seconds", "max_cost"}


@dataclass(frozen=True)
class Situation:
    """All that page one is made from, for one dataset."""

    dataset: str
    choices: list[Choice]  # ranked; there are none if only serving was measured
    evidence: Evidence
    required: Requirements
    manifest: Manifest
    test: TestScoreRow | None
    capacity: list[CapacityRow]  # of the recommended model

    @property
    def chosen(self) -> Choice | None:
        return self.choices[0] if self.choices else None


def decisive_warnings(situation: Situation) -> list[str]:
    """The gravest comes first."""
    chosen, warnings = situation.chosen, []
    if situation.dataset in situation.manifest.synthetic_datasets:
        warnings.append("These texts are synthetic. Run the study on your own before you decide.")
    if chosen and chosen.training:
        warnings += _on_quality(situation, chosen, chosen.training)
    if chosen and chosen.training and not chosen.training.learned:
        return [*warnings, *_on_failures(situation.evidence)]
    warnings += _on_traffic(situation.capacity)
    warnings += _on_failures(situation.evidence)
    if chosen:
        warnings += _on_truncation(situation.evidence, chosen)
        warnings += _on_speed(situation, chosen)
    elif len({row.model for row in situation.evidence.capacity}) > 1:
        warnings.append("It was chosen by speed alone. Check its outputs on your own task.")
    return warnings


def _on_quality(situation: Situation, chosen: Choice, row: ScoredConfiguration) -> Iterator[str]:
    notes = situation.manifest.models
    if any(note.random_weights and note.name == row.model for note in notes):
        yield "Its weights are random, so its score says nothing. Run it with pretrained weights."
    if not row.learned:
        return
    if row.merit.score >= SUSPICIOUS_ACCURACY:
        yield "A score this high is suspicious. Check that the texts do not give the label away."
    if test := situation.test:
        yield from _on_test_file(row, test)
    scored = test or row
    low, high = scored.score_low, scored.score_high
    if not chosen.misses and (name := next(unsure_minimums(chosen, situation.required), None)):
        yield f"Its true {name} could be below your minimum. Label more rows to be sure."
    elif low is not None and high is not None and high - low > WIDE_INTERVAL:
        ends = " to ".join(shown_score(end, row.metric) for end in (low, high))
        yield f"Its true score could be anywhere from {ends}. Label more rows to be sure."
    if weakest := missed_class(row):
        yield (
            f"It finds only {percent(weakest.recall)} of {quoted(weakest.label)}. If that label "
            "matters, add examples of it."
        )


def _on_test_file(row: ScoredConfiguration, test: TestScoreRow) -> Iterator[str]:
    if test.overlap_rows > MUCH_OVERLAP * test.rows:
        yield (
            f"{percent(test.overlap_rows / test.rows)} of the test texts were also trained on, "
            "which flatters the score. Remove them."
        )
    if test.score_high is not None and row.merit.score - test.score_high > LARGE_DROP:
        yield "It does much worse on the test file. Train on texts that are more like those."


def _on_traffic(rows: list[CapacityRow]) -> Iterator[str]:
    if not rows:
        return
    if all(row.status != "ok" for row in rows):
        yield "Serving was not measured, so the hardware is unknown. Fix that, and run again."
    elif not (best := least_hardware(rows)):
        yield (
            f"No hardware is shown to serve {asked_rate(rows[0])} in time. Allow slower answers, "
            "or take a smaller model."
        )
    elif best.source == "predicted":
        yield f"The hardware is only predicted. Run the study on a {best.target} before you buy."


def _on_failures(evidence: Evidence) -> Iterator[str]:
    tried = [*evidence.inference, *evidence.configurations]
    working = {row.model for row in [*tried, *evidence.linear] if row.status == "ok"}
    lost = [str(row.model) for row in tried if row.status != "skipped" and row.model not in working]
    if lost:
        yield f"{listing(lost)} failed to run, and might be better. Fix that, and run again."


def _on_truncation(evidence: Evidence, chosen: Choice) -> Iterator[str]:
    row = chosen.row
    if isinstance(row, ScoredLinear):
        share = row.truncated_share or 0
    else:
        task = row.task if isinstance(row, TimedRow) else "embeddings" * (row.head == "probe")
        share = evidence.truncation(row.model, task).truncated_share or 0
    if folds := chosen.training.by_fold if chosen.training else []:
        share = max(share, sum(f.cut_rows or 0 for f in folds) / sum(f.train_rows for f in folds))
    if share >= MUCH_TRUNCATED:
        yield (
            f"It reads only the start of {percent(share)} of the texts. Split those if their ends "
            "matter."
        )


def _on_speed(situation: Situation, chosen: Choice) -> Iterator[str]:
    if not (row := chosen.serving):
        return
    if not chosen.training:
        timed = only(TimedRow, situation.evidence.inference)
        here = [r for r in timed if (r.machine, r.device) == (row.machine, row.device)]
        lead = speed.lead_of(row, [r for r in here if r.eligible and not r.is_unproven])
        if lead and lead.verdict in ("tie", "not enough evidence"):
            yield f"{lead.baseline} may be just as fast. Take the one that suits your task better."
        elif lead:
            yield "It was chosen by speed alone. Check its outputs on your own task."
    speed_decides = not chosen.training or TIMED_LIMITS & situation.required.keys()
    if speed_decides and (busy(row) or speed.is_noisy(row)):
        yield "The timings were disturbed. Measure again on an idle machine."
