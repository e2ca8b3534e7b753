"""The answer in one sentence, for a reader who knows none of the report's terms."""

from typing import NamedTuple

from transformerbench.classify.checked import TOLERANCE
from transformerbench.classify.promise import FEWEST_REAL_ROWS, rows_to_check, target_words
from transformerbench.pipeline.summary import Deployment
from transformerbench.recommend.choices import QUALITY_LIMITS, Choice
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.requirements import against_limit
from transformerbench.reporting.answer.score_words import shown_score
from transformerbench.wording import beside, counted, figure, listing, percent, quoted

LONGEST_BLEND_NAME = 36  # in the chart
NOTHING_TO_RECOMMEND = "No measured setting can be recommended."
CLEAR_Z = 2  # standard deviations above chance
GOOD_SCORE = 0.7  # where there is no confidence, and the study states no minimum
LEAST_COVERAGE = 0.1  # a model that answers fewer rows by itself saves nobody any work


class Verdict(NamedTuple):
    decision: Deployment
    text: str
    next_step: str = ""  # if it is not to be deployed as it is


def verdict(chosen: Choice, situation: Situation) -> Verdict:
    basis = situation.basis
    if basis and not basis.row.learned:
        text = (
            f"Do not deploy a {basis.row.task.noun}: nothing was learned, since no model clearly "
            f"beats always answering {_constant_words(basis.row)}"
        )
        if basis.is_by_time:
            step = "Old rows do not predict new ones. Check whether the topics change over time."
            return Verdict("stop", f"{text} on later rows.", step)
        step = "Check that the labels belong to their texts, or label more rows."
        return Verdict("stop", f"{text}.", step)
    judged = basis.judged if basis else chosen
    if misses := judged.misses:
        values = judged.values
        missed = listing(against_limit(chosen, values, situation.required, key) for key in misses)
        if basis and judged is basis and misses.keys() & QUALITY_LIMITS:
            text = f"on {basis.scored_texts}, {short_name(chosen)} misses on {missed}"
            return _stop(text, "Train on more texts like those, or relax a requirement.")
        text = (
            f"nothing meets your requirements, and the closest choice, {short_name(chosen)}, "
            f"misses on {missed}"
        )
        return _stop(text, "Relax a requirement, or try other models.")
    if not basis:
        return Verdict("use", f"Use {chosen.row.model}: {_why_by_speed(situation.choices)}.")
    return _on_baseline(basis) or _on_quality(basis, situation.target_accuracy)


def _stop(cause: str, next_step: str) -> Verdict:
    return Verdict("stop", f"Do not deploy yet: {cause}.", next_step)


def _on_baseline(basis: Basis) -> Verdict | None:
    """If one fixed answer does as well. A user who states a minimum has said what counts."""
    row, stated = basis.row, basis.required.keys() & QUALITY_LIMITS
    if row.needs:
        if basis.checked.task.above_chance(basis.checked.truth, basis.checked.predicted) > CLEAR_Z:
            return None
        cause = (
            f"at the cut-off that you require, {short_name(basis.chosen)} is no better than chance"
        )
        return _stop(cause, "Relax min_recall or min_precision, or label more rows.")
    plain = {"class": "accuracy", "number": "r2"}.get(row.label_kind, row.metric)
    for metric in (row.metric,) if stated else (row.metric, plain):
        if basis.scores.score_by(metric) > basis.constant.score_by(metric):
            continue
        step = "Label more rows like those, and check that the labels are right."
        if metric == "r2":
            step = "If only the order of the rows matters, state min_spearman under requirements."
        elif metric != row.metric:
            limit = "min_recall or min_precision" if row.positive else "min_f1"
            step = f"If finding the rare labels matters more, state {limit} under requirements."
        return _stop(_against_constant(basis, metric, short_name(basis.chosen)), step)
    return None


def _on_quality(basis: Basis, target: float) -> Verdict:
    row, checked = basis.row, basis.checked
    name, found = row.method.in_verdict.format(row.model), _against_constant(basis, basis.metric)
    if row.needs:
        found = (
            f"it finds {percent(basis.scores.recall_binary)} of {quoted(str(row.positive))} in "
            f"{basis.texts}, and is right in {percent(basis.scores.precision_binary)} of "
            "the rows that it gives that label"
        )
    if row.label_kind == "class":
        lost = checked.scores.score_by("accuracy") - basis.scores.score_by("accuracy")
        unaided = min(
            checked.unaided_accuracy - lost, row.score_by("accuracy") if basis.is_small else 1
        )
        is_good = unaided >= target and (checked.threshold is not None or not row.confidence)
        is_enough = (
            unaided >= basis.required.get("min_accuracy", 0) or not checked.out_of_scope_rows
        )
    else:
        scored = (basis.scores, row) if basis.is_small else (basis.scores,)
        is_good, is_enough = all(each.score_by(row.metric) >= GOOD_SCORE for each in scored), True
    if is_good or (basis.required.keys() & QUALITY_LIMITS and is_enough):
        return Verdict("use", f"Use {name}: {found}.")
    comma = "," * ("," in name)
    if not row.confidence:
        return Verdict(
            "review", f"Use {name}{comma} with a person who checks its answers: {found}."
        )
    return _on_threshold(basis, name + comma, target)


def _on_threshold(basis: Basis, name: str, target: float) -> Verdict:
    checked, wanted = basis.checked, f"your target of {target_words(target)}"
    coverage, accuracy = checked.coverage or 0, percent(checked.answered_accuracy)
    short, is_validated = short_name(basis.chosen), basis.calibrated_on.source == "validation"
    if checked.misses(target):
        cause = (
            f"even where {short} is sure, it gets only {accuracy} of {basis.texts} right, against "
            f"{wanted}"
        )
        step = f"Label {rows_to_check(basis.winner):,} more such rows as a validation file"
        step = "Add more such rows to the validation file" if is_validated else step
        return _stop(cause, f"{step}, or lower target_accuracy if less will do.")
    if coverage < LEAST_COVERAGE:
        sample, needed = len(basis.calibrated_on.is_right), rows_to_check(basis.winner)
        if is_validated and sample < FEWEST_REAL_ROWS:
            cause = f"the validation file's {counted(sample, 'row')} are too few to show {wanted}"
            return _stop(cause, f"Label {needed:,} rows of real traffic or more.")
        share = f"only {percent(coverage)} of them are" if coverage else "too few of them are"
        cause = f"{_quality(basis, basis.metric, short)}, and {share} sure enough for {wanted}"
        rows = "rows of real traffic" if is_validated else "rows"
        return _stop(cause, f"Label more {rows}, or lower target_accuracy if less will do.")
    right = f"gets {accuracy} of those right"
    if checked is basis.calibrated_on:  # these rows set the threshold, which flatters their figure
        right = f"should get about {target_words(target)} of those right"
    elif (checked.answered_accuracy or 0) < target - TOLERANCE:
        right += f", against {wanted}"
    text = (
        f"Use {name} with a person for the unsure rows: it answers {percent(coverage)} of "
        f"{basis.texts} by itself, and {right}."
    )
    return Verdict("review", text)


def short_name(choice: Choice) -> str:
    row = choice.training
    if row and len(row.model) > LONGEST_BLEND_NAME and row.evaluation.blend:
        first, *others = row.model.split(" + ")
        return f"{first} + {len(others)} more"
    return row.method.in_chart.format(row.model) if row else choice.row.model


def _against_constant(basis: Basis, metric: str, name: str = "it") -> str:
    shown = "rmse" if basis.row.label_kind == "number" else metric
    score, answer = shown_score(basis.constant.scores[shown], shown), _constant_words(basis.row)
    return f"{_quality(basis, metric, name)}, against {score} for always answering {answer}"


def _quality(basis: Basis, metric: str, name: str) -> str:
    row, own, texts = basis.row, basis.scores, basis.scored_texts
    if row.label_kind == "number":
        return f"on {texts} {name} is typically off by {figure(own.rmse)}"
    if metric == "accuracy":
        return f"{name} labels {percent(own.accuracy)} of {texts} correctly"
    score = f"{figure(own.scores[metric])} out of 1 ({row.task.score_name(metric)})"
    return f"on {texts} {name} scores {score}"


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
