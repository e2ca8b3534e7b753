"""Which choice wins. Page one and the `winner` job both take it from here."""

import math
from collections.abc import Sequence

from transformerbench.classify.leads import TIE
from transformerbench.recommend.choices import SCORE_LIMITS, Choice, applicable, choices_of
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.recommend.evidence import Evidence, Requirements
from transformerbench.recommend.significance import lead_over, leads_over

LUCK = 2 * TIE  # the most by which the preferred blend may trail another score, and still win


def select(
    classifiers: Sequence[ScoredClassifier], evidence: Evidence, required: Requirements
) -> list[Choice]:
    """All choices for one dataset, the winner first."""
    choices = choices_of(classifiers, evidence, required)
    if not classifiers:
        return sorted(choices, key=lambda choice: (_shortfall(choice), _expense(choice)))
    if SCORE_LIMITS & applicable(required, classifiers[0]).keys():
        return sorted(choices, key=lambda choice: (_standing(choice), _expense(choice)))
    # Without a minimum, the score comes first: the best wins, or a cheaper one that is as good.
    least = min(map(_standing, choices))
    closest = [choice for choice in choices if _standing(choice) == least]
    best = _best(closest)
    assert best.training
    rivals = list({id(c.training): c.training for c in closest if c.training}.values())
    if is_steady(best):
        rivals = [rival for rival in rivals if not rival.is_trained]
    if best.training.evaluation.is_preferred:  # it has earned its cost against the others
        flawless = max(best.merit.score, 1 - TIE)
        rivals = [rival for rival in rivals if rival.tuning or rival.merit.score >= flawless]
    pairs = zip(rivals, leads_over(best.training, rivals), strict=True)
    cheapest = {each.identity: each for each in sorted(closest, key=_expense, reverse=True)}
    tied = {best.identity} | {
        rival.identity
        for rival, lead in pairs
        if lead.gives_way(_cost_ratio(cheapest[best.identity], cheapest[rival.identity]))
    }

    def order(choice: Choice) -> tuple[tuple[bool, int, float], bool, float, tuple[float, ...]]:
        behind = best.merit.score - choice.merit.score
        as_good = choice.identity in tied and behind <= TIE
        return _standing(choice), not as_good, 0 if as_good else behind, _expense(choice)

    return sorted(choices, key=order)


def is_steady(choice: Choice) -> bool:
    """It uses a pretrained model as it is."""
    row = choice.training
    return bool(row and row.encoders and not row.is_trained)


def _best(choices: list[Choice]) -> Choice:
    """Training a model's own weights must earn its place against leaving them as they are.

    The saved model is then a new training run, which can turn out worse than the folds did.
    """
    best = _likely_best(choices)
    steady = _likely_best(list(filter(is_steady, choices)) or choices)
    assert best.training and steady.training
    if not best.training.is_trained or best.merit.score - steady.merit.score > TIE:
        return best
    return best if lead_over(best.training, steady.training).difference_low > 0 else steady


def _likely_best(choices: list[Choice]) -> Choice:
    """The highest of many scores is partly luck, and the loss that chose a blend has far less."""
    top = max(choices, key=lambda choice: choice.merit)
    for choice in choices:
        assert top.training and choice.training
        is_near = top.merit.score - choice.merit.score <= LUCK
        if choice.training.evaluation.is_preferred and is_near:
            return top if lead_over(top.training, choice.training).verdict == "better" else choice
    return top


def _cost_ratio(one: Choice, other: Choice) -> float:
    """By the first of cost, time and training time that is known of both."""
    for ours, theirs in zip(_expense(one)[1:], _expense(other)[1:], strict=True):
        if math.isfinite(ours + theirs) and theirs:
            return ours / theirs
    return 1


def _standing(choice: Choice) -> tuple[bool, int, float]:
    """A classifier that has learned nothing comes after all that have."""
    return not choice.merit.learned, *_shortfall(choice)


def _shortfall(choice: Choice) -> tuple[int, float]:
    """How many required values are unknown, and then how far the known ones miss."""
    gaps = choice.misses.values()
    return sum(map(math.isinf, gaps)), sum(filter(math.isfinite, gaps))


def _expense(choice: Choice) -> tuple[float, ...]:
    """Cost, if it is known, and then time. Training time orders those that were not served.

    A setting that changes the outputs for no proven gain comes after all others. Serving is taken
    without the drift between the models' jobs.
    """
    unproven = bool(choice.serving and choice.serving.is_unproven)
    cost, seconds = choice.values["cost"], choice.values["seconds"]
    if seconds is None:
        return unproven, math.inf, math.inf, choice.row.file_seconds
    serving = choice.serving
    steady = seconds - serving.file_seconds * (1 - 1 / serving.drift) if serving else seconds
    return unproven, math.inf if cost is None else cost * steady / seconds, steady, 0
