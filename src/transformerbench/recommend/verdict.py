"""The answer in one sentence."""

from transformerbench.recommend.choices import Choice
from transformerbench.recommend.on_test_file import TestScoreRow
from transformerbench.recommend.score_words import one_score
from transformerbench.recommend.training_rows import ScoredConfiguration
from transformerbench.reporting.wording import beside, figure, percent
from transformerbench.tasks.wording import WORDS

NOTHING_TO_RECOMMEND = "No measured setting can be recommended."
# The score that a sentence sets against the baseline's, where it is not the one that ranks.
AGAINST_CONSTANT = {"number": "rmse"}


def verdict(chosen: Choice, test: TestScoreRow | None) -> str:
    lead = "Nothing meets the requirements, and the closest is" if chosen.misses else "Use"
    if not (row := chosen.training):
        assert chosen.serving
        return (
            f"{lead} {chosen.row.model} with the {chosen.serving.engine} engine, which runs "
            f"{figure(chosen.serving.rows_per_s)} rows a second."
        )
    always, kind = f"always answering {_constant_words(row)}", row.label_kind
    if not row.learned:
        return (
            f"Do not deploy a {'model' if kind == 'number' else 'classifier'}: nothing was "
            f"learned, since no model is shown to beat {always}."
        )
    own, constant = (test, test.constant_scores) if test else (chosen.scores, row.constant_scores)
    rows = "the test file" if test else "held-out rows"
    if not test and row.used_rows < row.labelled_rows:
        rows += " when it is trained on a sample"
    if kind == "class":
        score = f" (macro F1 {figure(own.f1)})" if row.metric == "f1" else ""
        found = f"is right on {percent(own.accuracy)} of {rows}{score}"
        against = percent(constant.accuracy)
    else:
        compared = AGAINST_CONSTANT.get(kind, row.metric)
        scores = (one_score(kind, each, own) for each in dict.fromkeys([row.metric, compared]))
        found = f"reaches {' and '.join(scores)} on {rows}"
        against = one_score(kind, compared, constant)
    return f"{lead} {_named(row)}, which {found}, against {against} for {always}."


def _constant_words(row: ScoredConfiguration) -> str:
    if not row.classes:
        return beside(row.constant, row.constant_scores.rmse)
    return "no label" if row.constant == [] else repr(row.task.named(row.constant))


def _named(row: ScoredConfiguration) -> str:
    return {
        "tfidf": f"TF-IDF with {WORDS[row.label_kind].linear}",
        "frozen": f"{row.model} with a linear head",
        "fine-tuned": f"{row.model}, fine-tuned",
    }[row.method]
