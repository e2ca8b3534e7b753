"""What page one's chart shows: the quality and the expense of the leading choices."""

from transformerbench.jobs.rows import grouped
from transformerbench.pipeline.summary import Chart, ChartPoint
from transformerbench.recommend.choices import SCORE_LIMITS, Choice
from transformerbench.reporting.answer.basis import Basis
from transformerbench.reporting.answer.evidence import Situation
from transformerbench.reporting.answer.verdict import short_name

MOST_POINTS = 6
MILLION = 1e6
NEAR = 0.15
ALIKE = 1.25  # times; so small a difference in speed is no trade-off


def chart_of(situation: Situation, chosen: Choice) -> Chart | None:
    row, basis = chosen.training, situation.basis
    quality = _qualities(situation.choices, basis) if basis else {}
    shown = list(quality) if basis else _models(situation.choices)
    timed, on_file = sum(bool(each.rows_per_s) for each in shown), bool(basis and basis.files)
    by_serving = bool(chosen.rows_per_s) and (timed > 1 or on_file)
    if by_serving or not row:
        shown = [each for each in shown if each.rows_per_s]
    if len(shown) < 2 and not on_file:
        return None
    priced, places = all(each.price for each in shown), len({each.place for each in shown})

    def point(each: Choice, score: float | None) -> ChartPoint:
        seconds, billed = _work(each, by_serving)
        label = short_name(each) if each.training else _setting_name(each, shown)
        if places > 1:
            named = each.row.machine if situation.manifest.named else each.row.device.upper()
            label += f", {named.replace('CUDA', 'GPU')}"
        return ChartPoint(
            model=each.row.model,
            label=label,
            expense=(each.cost(billed * seconds) or 0) if priced else seconds,
            quality=score,
            chosen=each is chosen,
            meets_requirements=not (basis.judged if basis and each is chosen else each).misses,
        )

    points = [point(each, quality.get(each)) for each in shown]
    work = "per million texts at full load" if by_serving else "to train"
    chart = Chart(
        points=points, is_cost=priced, expense_label=f"{'Cost' if priced else 'Time'} {work}"
    )
    if row and basis:
        metric = basis.metric
        chart.quality_label, chart.is_share = row.task.score_heading(metric), metric == "accuracy"
        # Far below the points, it would squeeze them together.
        constant, own = basis.constant.score_by(metric), basis.scores.score_by(metric)
        if not row.learned or (on_file and (len(points) == 1 or own - constant < NEAR)):
            chart.baseline = constant
        front = _front(situation.choices) if on_file and by_serving else []
        if set(front) - set(shown) and all(c.price for c in front) == priced:
            chart.held_out = [point(each, each.scores.score_by(metric)) for each in front]
    chart.caption = _caption(situation, chosen, points)
    chart.caption += " Grey ones are on held-out training rows." * bool(chart.held_out)
    chart.caption += " The dashed line is one fixed answer." * bool(
        on_file and chart.baseline is not None
    )
    return chart


def is_simple(choice: Choice) -> bool:
    return bool(choice.training and not choice.training.encoders)


def _work(choice: Choice, serves: bool) -> tuple[float, int]:
    """Its seconds, as the key figures give them, and how many devices are paid for."""
    if serves and choice.rows_per_s:
        return MILLION / choice.rows_per_s, 1
    assert choice.training
    return choice.training.file_seconds, choice.training.devices_billed


def _qualities(choices: list[Choice], basis: Basis) -> dict[Choice, float]:
    """Of the choices that were scored on page one's rows."""
    if not basis.files:
        return {each: each.scores.score_by(basis.metric) for each in _classifiers(choices)}
    found = {basis.chosen: basis.scores.score_by(basis.metric)}
    if basis.simple:
        rival, scores = basis.simple
        for each in [each for each in choices if each.training is rival][:1]:
            found[each] = scores.score_by(basis.metric)
    return found


def _is_beaten(choice: Choice, ranked: list[Choice]) -> bool:
    """By one that is about as quick, or quicker. The winner never is."""
    if choice is ranked[0] or not choice.rows_per_s:
        return False
    as_quick = (c for c in ranked if ALIKE * (c.rows_per_s or 0) > choice.rows_per_s)
    return any(
        other.merit > choice.merit or (other is ranked[0] and other.merit == choice.merit)
        for other in as_quick
    )


def _front(choices: list[Choice]) -> list[Choice]:
    """From the quickest."""
    best = _classifiers(choices)
    front = (each for each in best if each.rows_per_s and not _is_beaten(each, best))
    return sorted(front, key=lambda each: -(each.rows_per_s or 0))


def _classifiers(choices: list[Choice]) -> list[Choice]:
    """The winner, then those that no quicker one beats, and one without a transformer."""
    ranked = [same[0] for same in grouped(choices, lambda each: (each.identity[:2], each.place))]
    best = sorted(ranked, key=lambda each: _is_beaten(each, ranked))
    last = [] if any(map(is_simple, best[:MOST_POINTS])) else [c for c in best if is_simple(c)][:1]
    return best[: MOST_POINTS - len(last)] + last


def _models(choices: list[Choice]) -> list[Choice]:
    """Each model at its best, and the winner in the plain loop that most people would write."""
    by_model = grouped(choices, lambda each: (each.row.model, each.place))
    plain = [each for each in by_model[0] if each.serving and each.serving.is_plain][:1]
    return list(dict.fromkeys([*(same[0] for same in by_model[: MOST_POINTS - 1]), *plain]))


def _setting_name(choice: Choice, shown: list[Choice]) -> str:
    row = choice.serving
    assert row
    is_second = choice is not shown[0] and row.model == shown[0].row.model and row.is_plain
    return f"{row.model}, ordinary code" if is_second else row.model


def _caption(situation: Situation, chosen: Choice, points: list[ChartPoint]) -> str:
    if not chosen.training:
        return "Shorter is better. Without labels, quality cannot be compared."
    if not chosen.training.learned:
        return "No model is clearly above the line."
    text = "Up and left is better."
    if (basis := situation.basis) and basis.files:
        return f"{text} These scores are on {basis.scored_texts}."
    if not all(point.meets_requirements for point in points):
        return f"{text} Hollow points miss your requirements."
    own = next(point.quality or 0 for point in points if point.chosen)
    if any((point.quality or 0) > own for point in points):
        limited = SCORE_LIMITS & situation.required.keys()
        why = "cost more than you need" if limited else "are not clearly better"
        return f"{text} Higher points {why}."
    return text
