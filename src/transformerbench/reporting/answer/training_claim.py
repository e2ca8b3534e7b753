"""The claim on how to train the recommended classifier, and how it compares with the others."""

from collections.abc import Iterator

from transformerbench.classify.records import TFIDF
from transformerbench.jobs.manifest import Manifest
from transformerbench.measure.statistics import UNSEEN_DRIFT, paired_speedup, widened
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.evidence import Evidence, only
from transformerbench.recommend.inference_rows import PLAIN_ENGINE, where
from transformerbench.recommend.scores import ScoresOfClass, by_class
from transformerbench.recommend.significance import (
    VERDICT_WORDS,
    AccuracyTest,
    against_the_best,
    paired_lead,
)
from transformerbench.recommend.training_rows import (
    ScoredBaseline,
    ScoredConfiguration,
    ScoredLinear,
)
from transformerbench.reporting.answer.claims import (
    BUSY_WARNING,
    IF_ENDS_MATTER,
    as_fast,
    data_warnings,
    missing,
    place,
    training_words,
)
from transformerbench.reporting.answer.score_words import all_scores, gain_words, score_words
from transformerbench.reporting.tables import busy
from transformerbench.wording import (
    counted,
    duration,
    percent,
)

SUSPICIOUS_ACCURACY = 0.99  # it suggests that the label is in the text
LEAKAGE = "a score this high may be leakage: check that the label is not in the text"
LOW_RECALL = 0.5


def on_training(row: ScoredConfiguration, evidence: Evidence, manifest: Manifest) -> Claim:
    text = (
        f"{row.model} on {place(row, manifest)} ({training_words(row)}): "
        f"{all_scores(row.label_kind, row)} on held-out rows, from "
        f"{counted(row.train_rows, 'row')} per fold. "
        f"Training on all {row.labelled_rows:,} takes an estimated {duration(row.file_seconds)}."
    )
    others = [
        other
        for other in only(ScoredConfiguration, evidence.configurations)
        if other is not row and other.machine == row.machine
    ]
    others += [other for other in evidence.linear if other is not row]
    plain_settings = row.settings | {"engine": PLAIN_ENGINE, "dtype": "fp32"}
    for plain in others:
        if where(plain) == where(row) and plain.settings == plain_settings:
            ours, theirs = ([fold.train_seconds for fold in r.by_fold] for r in (row, plain))
            # Each fold is a job of its own, between which the machine's speed can drift.
            gain = widened(paired_speedup(ours, theirs), UNSEEN_DRIFT)
            text += f" It trains {as_fast(gain, 'the stock Trainer')}."
    baselines = only(ScoredBaseline, evidence.baselines)
    if any(other.method == "tfidf" for other in evidence.linear):  # then it is among the others
        baselines = [baseline for baseline in baselines if baseline.floor != TFIDF]
    if best_rival := _best_rival(row, others, baselines):
        rival, test = best_rival
        text += (
            f" It {VERDICT_WORDS[test.verdict]} {rival.model} ({training_words(rival)}), at "
            f"{score_words(rival)}."
        )
    if row.method == "frozen" or any(other.method == "frozen" for other in others):
        text += _fine_tuning_gain([row, *others])
    warnings = [
        *cautions(row),
        *data_warnings(row, evidence, manifest),
        *missing(evidence.configurations, "configuration"),
        *_training_warnings(row, baselines, manifest, has_rivals=bool(best_rival)),
    ]
    if isinstance(row, ScoredLinear):
        return Claim(topic="Train", text=text, evidence="choices", warnings=warnings)
    return Claim(
        topic="Train", text=text, evidence="finetune", machine=row.machine, warnings=warnings
    )


def cautions(row: ScoredConfiguration) -> Iterator[str]:
    """What anyone who deploys it must know. The model card has these too."""
    if row.merit.score >= SUSPICIOUS_ACCURACY:
        yield LEAKAGE
    if weakest := missed_class(row):
        found = f"{percent(weakest.recall)} of the rows of {weakest.label!r}"
        yield f"it finds only {found}, so label more of them"


def missed_class(row: ScoredConfiguration) -> ScoresOfClass | None:
    """Its weakest, if it misses most of that one's rows."""
    scores = (each for each in by_class(row) if each.rows and each.recall < LOW_RECALL)
    return min(scores, key=lambda each: each.recall, default=None) if row.learned else None


def _fine_tuning_gain(rows: list[ScoredConfiguration]) -> str:
    """The best fine-tuned model against the same encoder frozen, or else the best frozen one."""
    rows = sorted(rows, key=lambda row: -row.merit.score)
    if not (tuned := next((row for row in rows if row.method == "fine-tuned"), None)):
        return ""
    frozen = [row for row in rows if row.method == "frozen"]
    plain = next((row for row in frozen if row.model == tuned.model), frozen[0])
    gain = gain_words(tuned, *paired_lead(tuned, plain, tuned.metric)[:3])
    return f" Fine-tuning {tuned.model} gives {gain} over {plain.model} frozen."


def _best_rival(
    row: ScoredConfiguration, others: list[ScoredConfiguration], baselines: list[ScoredBaseline]
) -> tuple[ScoredConfiguration, AccuracyTest] | None:
    # The baselines are tested too, so that p is corrected as it is in finetune_tests.csv.
    tests = against_the_best(row, [*others, *baselines], row.metric)
    rivals = [pair for pair in zip(others, tests, strict=False) if pair[0].recipe != row.recipe]
    return max(rivals, key=lambda pair: pair[0].merit, default=None)


def _training_warnings(
    row: ScoredConfiguration, baselines: list[ScoredBaseline], manifest: Manifest, has_rivals: bool
) -> Iterator[str]:
    if any(model.random_weights and model.name == row.model for model in manifest.models):
        yield "random weights, so judge the accuracy with pretrained ones"
    if truncated := sum(fold.cut_rows or 0 for fold in row.by_fold):
        share = truncated / sum(fold.train_rows for fold in row.by_fold)
        yield f"its length limit truncates {percent(share)} of the rows{IF_ENDS_MATTER}"
    if isinstance(row, ScoredLinear) and row.truncated_share:
        about = percent(row.truncated_share)
        yield f"its length limit truncates about {about} of the rows{IF_ENDS_MATTER}"
    if row.used_rows < row.labelled_rows:
        yield (
            f"these are the scores of a sample of {row.used_rows:,} rows, and not of a model that "
            f"is trained on all {row.labelled_rows:,}, so raise max_rows to see those"
        )
    if row.collapsed:
        yield "a fold collapsed to one answer, so try more epochs or another learning rate"
    if row.diverged:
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
        if best.merit.score >= SUSPICIOUS_ACCURACY > row.merit.score:
            yield LEAKAGE
    if any(map(busy, row.by_fold)):
        yield BUSY_WARNING
