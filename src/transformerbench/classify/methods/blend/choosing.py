"""Which blends to offer, from the cheapest to the best. Every member earns its cost."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce

from transformerbench.classify.blending import Blender, Gain
from transformerbench.classify.evaluation import Evaluation
from transformerbench.jobs.rows import grouped

# In points of accuracy, roughly: what any member must add, and what more for doubling the cost.
LEAST_GAIN, DOUBLING_GAIN = 0.05, 0.25
ENOUGH_GAIN = 1.0  # at any cost

Members = tuple[int, ...]


def passes(members: Sequence[Evaluation]) -> list[list[Evaluation]]:
    """The heads on one frozen encoder share its pass over the texts."""
    return grouped(members, lambda each: (each.model, bool(each.tuning)))


def row_seconds(members: Sequence[Evaluation]) -> float:
    speeds = ([each.speed.rows_per_s for each in same if each.speed] for same in passes(members))
    return sum(1 / min(own) for own in speeds)


def earns(gain: Gain, cost_ratio: float) -> bool:
    needed = min(LEAST_GAIN + DOUBLING_GAIN * math.log2(cost_ratio), ENOUGH_GAIN)
    return gain.points > max(gain.error, needed)


class Offers:
    """Members are places among the `evaluations`, whose outputs the blender has."""

    def __init__(self, evaluations: Sequence[Evaluation], blender: Blender) -> None:
        self._all, self._gain, self._losses = evaluations, blender.gain, cache(blender.losses)
        place = {id(each): at for at, each in enumerate(evaluations)}
        units = [tuple(place[id(each)] for each in same) for same in passes(evaluations)]
        self._encoders = [unit for unit in units if _has_engine(evaluations[unit[0]])]
        self._quick = tuple(at for unit in units if unit not in self._encoders for at in unit)

    def __call__(self) -> list[Members]:
        """From the cheapest. Some may have one member."""
        return sorted(dict.fromkeys(map(self._pruned, self._growing())), key=self._cost)

    def preferred(self, offers: list[Members]) -> Members:
        return reduce(lambda kept, other: other if self._earns(kept, other) else kept, offers)

    def _growing(self) -> Iterator[Members]:
        """The quick methods, with the quickest encoder, with the best, and with further ones."""
        if self._quick:
            yield self._quick
        if not (left := list(self._encoders)):
            return
        yield _joined(self._quick, min(left, key=self._cost))
        members = self._quick
        while left:
            best = min(left, key=lambda unit: self._losses(_joined(members, unit)).sum())
            left.remove(best)
            more = _joined(members, best)
            if members == self._quick or self._earns(members, more):
                yield (members := more)

    def _pruned(self, members: Members) -> Members:
        while members[1:]:
            fewer = [tuple(at for at in members if at != gone) for gone in members]
            if not (spared := [each for each in fewer if not self._earns(each, members)]):
                break
            members = min(spared, key=lambda each: self._losses(each).sum())
        return members

    def _earns(self, fewer: Members, more: Members) -> bool:
        gain = self._gain(self._losses(fewer), self._losses(more))
        return earns(gain, self._cost(more) / self._cost(fewer))

    def _cost(self, members: Members) -> float:
        return row_seconds([self._all[at] for at in members])


def _has_engine(evaluation: Evaluation) -> bool:
    return bool(evaluation.speed and evaluation.speed.engine)


def _joined(one: Members, other: Members) -> Members:
    return tuple(sorted(one + other))
