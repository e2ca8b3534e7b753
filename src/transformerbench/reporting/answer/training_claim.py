"""The claim on how to train the recommended classifier, and how it compares with the others."""

from collections.abc import Iterator

from transformerbench.classify.cautions import (
    LEAKAGE,
    SUSPICIOUS_SCORE,
    clauses,
    on_leakage,
    on_recall,
)
from transformerbench.classify.leads import Lead
from transformerbench.classify.promise import binary_words
from transformerbench.engines.traits import PLAIN_ENGINE
from transformerbench.measure.statistics import UNSEEN_DRIFT, paired_speedup, widened
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.classifiers import (
    FailedClassifier,
    ScoredBaseline,
    ScoredClassifier,
)
from transformerbench.recommend.inference_rows import where
from transformerbench.recommend.significance import lead_over, leads_over
from transformerbench.reporting.answer import cautions
from transformerbench.reporting.answer.claims import as_fast, missing
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.score_words import all_scores, gain_words, score_words
from transformerbench.tasks.task import varies
from transformerbench.wording import counted, duration

VERDICT_WORDS = {
    "better": "is shown to beat",
    "worse": "is shown to fall short of",
    "tie": "ties with",
    "not enough evidence": "is not shown to differ from",
}


def on_training(row: ScoredClassifier, situation: Situation) -> Claim:
    assert situation.basis
    held_out = "later rows than it learned from" if situation.basis.is_by_time else "held-out rows"
    text = (
        f"{row.model} on {situation.place(row)} ({row.evaluation.training}): "
        f"{all_scores(row.task, row)} on {held_out}, from "
        f"{counted(row.train_rows, 'row')} per fold. "
        f"Training on all {row.labelled_rows:,} takes an estimated {duration(row.file_seconds)}."
    )
    here = (
        each for each in situation.classifiers if not each.tuning or each.machine == row.machine
    )
    others = [other for other in here if other is not row]
    plain_settings = row.tuning and row.tuning.settings | {"engine": PLAIN_ENGINE, "dtype": "fp32"}
    for plain in others:
        if where(plain) == where(row) and plain.tuning and plain.tuning.settings == plain_settings:
            ours, theirs = ([fold.train_seconds for fold in r.by_fold] for r in (row, plain))
            # Each fold is a job of its own, between which the machine's speed can drift.
            gain = widened(paired_speedup(ours, theirs), UNSEEN_DRIFT)
            text += f" It trains {as_fast(gain, 'the stock Trainer')}."
    among_others = {other.model for other in situation.classifiers if not other.encoders}
    baselines = [baseline for baseline in situation.baselines if baseline.floor not in among_others]
    if best_rival := _best_rival(row, others, baselines):
        rival, lead = best_rival
        text += (
            f" It {VERDICT_WORDS[lead.verdict]} {rival.model} ({rival.evaluation.training}), at "
            f"{score_words(rival)}."
        )
    text += _tuning_gain([row, *others])
    text = " ".join([text, *binary_words(row.binary)])
    warnings = clauses(
        on_leakage(row.merit.score),
        on_recall(row.weakest),
        cautions.on_synthetic_data(situation),
        cautions.on_truncation(row, situation),
        cautions.on_random_weights(row, situation),
    )
    warnings += missing(situation.every(FailedClassifier), "configuration")
    warnings += _training_warnings(row, baselines, has_rivals=bool(best_rival))
    section, machine = ("finetune", row.machine) if row.tuning else ("choices", None)
    return Claim(topic="Train", text=text, evidence=section, machine=machine, warnings=warnings)


def _tuning_gain(rows: list[ScoredClassifier]) -> str:
    """The best model that was trained further, against the same as it is, or else the best such."""
    rows = sorted((row for row in rows if row.method.pretrained), key=lambda row: -row.merit.score)
    tuned, untuned = next((r for r in rows if r.tuning), None), [r for r in rows if not r.tuning]
    if not (tuned and untuned):
        return ""
    plain = next((row for row in untuned if row.model == tuned.model), untuned[0])
    gain, name = gain_words(tuned, lead_over(tuned, plain)), plain.method.in_legend
    return f" Fine-tuning {tuned.model} gives {gain} over {name.format(plain.model)}."


def _best_rival(
    row: ScoredClassifier, others: list[ScoredClassifier], baselines: list[ScoredBaseline]
) -> tuple[ScoredClassifier, Lead] | None:
    # The baselines are tested too, so that p is corrected as it is in finetune_tests.csv.
    leads = leads_over(row, [*others, *baselines])
    rivals = [pair for pair in zip(others, leads, strict=False) if pair[0].identity != row.identity]
    return max(rivals, key=lambda pair: pair[0].merit, default=None)


def _training_warnings(
    row: ScoredClassifier, baselines: list[ScoredBaseline], has_rivals: bool
) -> Iterator[str]:
    if row.used_rows < row.labelled_rows:
        yield (
            f"these are the scores of a sample of {row.used_rows:,} rows, and not of a model that "
            f"is trained on all {row.labelled_rows:,}, so raise max_rows to see those"
        )
    if row.evaluation.collapsed or not varies(row.predicted):
        yield "a fold collapsed to one answer, so try more epochs or another learning rate"
    if row.evaluation.diverged:
        yield "a fold diverged, so lower the learning rate"
    if has_rivals and row.learned:
        yield (
            "the same folds chose it, which makes the score a little optimistic, so go by the "
            "score on a test file"
        )
    if baselines:
        best = max(baselines, key=lambda baseline: baseline.merit.score)
        if best.merit.score >= row.merit.score:
            yield (
                f"the {best.floor} baseline reaches {score_words(best)} with no transformer, so "
                "check the labels and try other models"
            )
        if best.merit.score >= SUSPICIOUS_SCORE > row.merit.score:
            yield LEAKAGE.clause
    if row.evaluation.disturbed:
        yield cautions.DISTURBED.clause
