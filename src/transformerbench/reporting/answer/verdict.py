"""The answer in one sentence, for a reader who knows none of the report's terms."""

from transformerbench.recommend.choices import Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.scores import ScoreColumns
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.on_test_file import TestScoreRow
from transformerbench.reporting.answer.requirements import against_limit
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.wording import beside, counted, figure, listing, percent, quoted

NOTHING_TO_RECOMMEND = "No measured setting can be recommended."


def verdict(chosen: Choice, situation: Situation) -> str:
    if (row := chosen.training) and not row.learned:
        return (
            f"Do not deploy a {row.task.noun}: nothing "
            f"was learned, since no model clearly beats always answering {_constant_words(row)}."
        )
    if chosen.misses:
        missed = listing(against_limit(chosen, situation.required, key) for key in chosen.misses)
        return (
            "Do not deploy yet: nothing meets your requirements, and the closest choice, "
            f"{short_name(chosen)}, misses on {missed}."
        )
    if not row:
        return f"Use {chosen.row.model}: {_why_by_speed(situation.choices)}."
    name, test = row.method.in_verdict.format(row.model), situation.test
    found, against = _quality(row, *scores_and_baseline(chosen, test), bool(test))
    return f"Use {name}: {found}, against {against} for always answering {_constant_words(row)}."


def short_name(choice: Choice) -> str:
    row = choice.training
    return row.method.in_chart.format(row.model) if row else choice.row.model


def scores_and_baseline(
    chosen: Choice, test: TestScoreRow | None
) -> tuple[ScoreColumns, ScoreColumns]:
    """On the test file if there is one, and both on the same rows."""
    assert chosen.training
    if test:
        return test, test.constant_scores
    return chosen.scores, chosen.training.constant_scores


def _quality(
    row: ScoredClassifier, own: ScoreColumns, constant: ScoreColumns, tested: bool
) -> tuple[str, str]:
    texts = "the test file" if tested else "unseen texts"
    if not tested and row.used_rows < row.labelled_rows:
        texts += " when trained on a sample"
    if row.label_kind == "number":
        return f"on {texts} it is typically off by {figure(own.rmse)}", figure(constant.rmse)
    if row.metric == "accuracy" or _accuracy_is_telling(row, own, constant):
        return f"it labels {percent(own.accuracy)} of {texts} correctly", percent(constant.accuracy)
    score = f"{figure(own.scores[row.metric])} out of 1 ({row.task.score_name(row.metric)})"
    return f"on {texts} it scores {score}", shown_score(constant.scores[row.metric], row.metric)


def _accuracy_is_telling(row: ScoredClassifier, own: ScoreColumns, constant: ScoreColumns) -> bool:
    """It is easier to read than macro F1, but flatters a model where one class has most rows."""
    return row.label_kind == "class" and (constant.accuracy or 0) < 0.5 < (own.accuracy or 0)


def _why_by_speed(choices: list[Choice]) -> str:
    chosen = choices[0]
    assert chosen.serving
    does = "classifies" if chosen.serving.task == "classification" else "makes vectors of"
    text = f"it {does} {figure(chosen.serving.rows_per_s)} texts a second"
    if (models := len({choice.row.model for choice in choices})) == 1:
        return text
    best = "fastest" if chosen.values["cost"] is None else "cheapest"
    if any(choice.misses for choice in choices):
        return f"{text}, and is the {best} choice that meets your requirements"
    return f"{text}, and was the {best} of {counted(models, 'model')}"


def _constant_words(row: ScoredClassifier) -> str:
    if not row.task.labels:
        return beside(row.constant, row.constant_scores.rmse)
    if row.constant == []:
        return "no label"
    named = row.task.named(row.constant)
    return listing(quoted(label) for label in (named if isinstance(named, list) else [named]))
