"""The answer in one sentence."""

from collections import Counter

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
    if not row.learned:
        commonest = row.classes[Counter(row.truth).most_common(1)[0][0]]
        return (
            f"Do not deploy a classifier: nothing was learned, since no model is shown to beat "
            f"always answering {commonest!r}."
        )
    accuracy, f1 = (test.accuracy, test.f1) if test else (chosen.accuracy, chosen.values["f1"])
    rows = "the test file" if test else "held-out rows"
    if not test and row.used_rows < row.labelled_rows:
        rows += " when it is trained on a sample"
    score = f" (macro F1 {figure(f1)})" if row.metric == "f1" else ""
    return f"{lead} {_named(row)}, which is right on {percent(accuracy)} of {rows}{score}."


def _named(row: ScoredConfiguration) -> str:
    return {
        "tfidf": "TF-IDF with logistic regression",
        "frozen": f"{row.model} with a linear head",
        "fine-tuned": f"{row.model}, fine-tuned",
    }[row.method]
