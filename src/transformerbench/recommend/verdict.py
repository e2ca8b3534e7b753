"""The answer in one sentence."""

from transformerbench.recommend.choices import Choice
from transformerbench.recommend.handover import TestScoreRow
from transformerbench.recommend.training_rows import ScoredConfiguration
from transformerbench.reporting.wording import figure, percent

NOTHING_TO_RECOMMEND = "No measured setting can be recommended."


def verdict(chosen: Choice, test: TestScoreRow | None) -> str:
    lead = "Nothing meets the requirements, and the closest is" if chosen.misses else "Use"
    if not (row := chosen.training):
        assert chosen.serving
        return (
            f"{lead} {chosen.row.model} with the {chosen.serving.engine} engine, which runs "
            f"{figure(chosen.serving.rows_per_s)} rows a second."
        )
    commonest = row.classes[row.commonest]
    if not row.learned:
        return (
            f"Do not deploy a classifier: nothing was learned, since no model is shown to beat "
            f"always answering {commonest!r}."
        )
    accuracy, f1 = (test.accuracy, test.f1) if test else (chosen.accuracy, chosen.values["f1"])
    rows = "the test file" if test else "held-out rows"
    if not test and row.used_rows < row.labelled_rows:
        rows += " when it is trained on a sample"
    score = f" (macro F1 {figure(f1)})" if row.metric == "f1" else ""
    majority = test.majority_accuracy if test else row.majority_share
    return (
        f"{lead} {_named(row)}, which is right on {percent(accuracy)} of {rows}{score}, against "
        f"{percent(majority)} for always answering {commonest!r}."
    )


def _named(row: ScoredConfiguration) -> str:
    return {
        "tfidf": "TF-IDF with logistic regression",
        "frozen": f"{row.model} with a linear head",
        "fine-tuned": f"{row.model}, fine-tuned",
    }[row.method]
