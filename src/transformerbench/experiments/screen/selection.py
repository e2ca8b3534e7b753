"""Which encoders to go on with: weak ones are dropped on growing samples, slow ones for time."""

import math
from collections.abc import Callable
from functools import partial
from operator import is_not

import numpy as np

from transformerbench.classify.leads import TIE, fold_lead
from transformerbench.experiments.screen.candidate import Candidate, Screening

FIRST_ROWS, FIRST_ROWS_PER_CLASS = 300, 10
GROWTH = 3  # of the sample, from round to round
# An encoder is dropped if its loss is shown to be over 5% above the leader's. Some gain more than
# others from more rows, so a smaller lead on a sample is not enough.
MARGIN, STANDARD_ERRORS = 0.05, 2


# Embeds so many rows, unless a row takes over so many seconds. It tells whether it has.
Embed = Callable[[Candidate, int, float], bool]


class Selection:
    def __init__(
        self,
        problem: Screening,
        candidates: list[Candidate],
        embed: Embed,
        seconds_left: Callable[[], float],
    ) -> None:
        """`candidates` are in the order in which to try them. One is always scored in full."""
        self._problem, self._all = problem, candidates
        self._embed, self._seconds_left = embed, seconds_left
        self._rows = len(problem.order)

    def run(self) -> list[Candidate]:
        """All the candidates, the best first."""
        size = max(FIRST_ROWS, FIRST_ROWS_PER_CLASS * len(self._problem.corpus.classes))
        remaining = self._all
        while 2 * size <= self._rows and len(remaining) > 1:
            remaining = self._round(remaining, size)
            for candidate in self._all:
                candidate.is_dropped = candidate not in remaining
            size *= GROWTH
        if not self._finish(remaining):  # they all failed, so those that were dropped get a turn
            self._finish([each for each in self._all if each.result.status == "ok"])
        ranked = sorted(self._all, key=lambda each: (each.result.rows, each.merit), reverse=True)
        if ranked:
            ranked.sort(key=partial(is_not, _quickest_as_good(ranked)))
            ranked[0].score_curve()
        return ranked

    def _round(self, candidates: list[Candidate], size: int) -> list[Candidate]:
        scored: list[Candidate] = []
        for candidate in candidates:
            # Whoever leads must still be able to finish after this one has had its turn.
            reserved = self._seconds_to_finish(scored[0]) if scored else None
            if self._advance(candidate, size, reserved):
                candidate.score_sample(size)
                scored = sorted([*scored, candidate], key=lambda each: each.losses.sum())
        # The quickest stays, since a limit on latency or cost may rule out the others.
        quickest = min(scored, key=lambda each: each.size.layers, default=None)
        return [each for each in scored if each is quickest or not _is_behind(each, scored[0])]

    def _finish(self, candidates: list[Candidate]) -> bool:
        finished = False
        for candidate in candidates:
            if self._advance(candidate, self._rows, 0 if finished else None):
                candidate.score_folds()
                finished = True
        return finished

    def _advance(self, candidate: Candidate, rows: int, reserved: float | None) -> bool:
        """Embed `rows`, if the time suffices. With `reserved` as `None`, time is no object."""
        if reserved is None:
            return self._embed(candidate, rows, math.inf)
        left = self._seconds_left()
        turn = candidate.embedding_seconds(rows, self._all)
        if self._seconds_to_finish(candidate) <= left and turn + reserved <= left:
            for_embedding = left - candidate.fitting_seconds
            slowest = min(for_embedding / self._rows, (left - reserved) / rows)
            if self._embed(candidate, rows, math.inf if candidate.result.rows else slowest):
                return True
        if candidate.result.status == "ok":
            candidate.result.needed_seconds = self._seconds_to_finish(candidate)
            if not candidate.result.rows:
                candidate.result.status, candidate.result.reason = "skipped", "the time was up"
        return False

    def _seconds_to_finish(self, candidate: Candidate) -> float:
        return candidate.embedding_seconds(self._rows, self._all) + candidate.fitting_seconds


def _is_behind(candidate: Candidate, leader: Candidate) -> bool:
    if candidate.merit >= leader.merit or len(candidate.losses) < 2:
        return False
    gaps = candidate.losses - leader.losses
    least = gaps.mean() - STANDARD_ERRORS * gaps.std() / np.sqrt(len(gaps))
    return bool(least > MARGIN * leader.losses.mean())


def _quickest_as_good(ranked: list[Candidate]) -> Candidate:
    """As page one will choose, so that it is the winner that is timed and profiled."""
    best, speeds = ranked[0], {}
    if not ((ours := best.result.evaluation) and ours.speed and best.merit.learned):
        return best
    task, metric = best.problem.corpus.task, best.problem.metric
    for each in ranked:
        theirs, is_near = each.result.evaluation, best.merit.score - each.merit.score <= TIE
        if not (theirs and theirs.speed and is_near and each.merit.learned):
            continue
        lead = fold_lead(task, metric, ours.folds, theirs.folds)
        if each is best or lead.gives_way(theirs.speed.rows_per_s / ours.speed.rows_per_s):
            speeds[each] = theirs.speed.rows_per_s
    return max(speeds, key=speeds.__getitem__)
