"""The screen's loop: it finishes one encoder, and then whichever promises most, while any does.

Every estimate of time comes from what the loop has measured so far.
"""

from collections.abc import Callable
from functools import partial
from operator import is_not

import numpy as np

from transformerbench.classify.blending import Blender, Gain
from transformerbench.classify.leads import TIE, fold_lead
from transformerbench.experiments.screen.candidate import Candidate
from transformerbench.experiments.screen.clock import Clock
from transformerbench.experiments.screen.problem import Screening

FIRST_ROWS, FIRST_ROWS_PER_CLASS = 300, 10
GROWTH = 3  # of a sample, from one turn to the next
WORTHWHILE_GAIN = 0.75  # roughly in points of accuracy, that an encoder adds to the finished ones
# With time to spare, it also goes on unless its loss is shown to be over 5% above the best.
MARGIN, STANDARD_ERRORS = 0.05, 2
LIKELY_SHARE = 0.5  # of the time that the candidates still in doubt would need

Embed = Callable[[Candidate, list[int]], bool]  # it tells whether the candidate has those rows


def first_sample(problem: Screening) -> int:
    return max(FIRST_ROWS, FIRST_ROWS_PER_CLASS * len(problem.corpus.classes))


class Search:
    def __init__(
        self, problem: Screening, candidates: list[Candidate], embed: Embed, clock: Clock
    ) -> None:
        """`candidates` are in the order in which to try them. One is always scored in full."""
        self._problem, self._all, self._embed, self._clock = problem, candidates, embed, clock
        self._rows, self._open = (
            len(problem.order),
            [c for c in candidates if c.result.status == "ok"],
        )
        self._finished: list[Candidate] = []
        self._gains: dict[tuple[Candidate, int, int], Gain] = {}

    def run(self) -> list[Candidate]:
        """All the candidates, the best first."""
        while self._open and not self._finished:
            self._advance(self._open[0], self._rows)
        while candidate := self._next():
            self._expect(candidate)
            self._advance(candidate, self._next_rows(candidate))
        ranked = sorted(self._all, key=lambda each: (each.result.rows, each.merit), reverse=True)
        if self._finished:
            ranked.sort(key=partial(is_not, _quickest_as_good(ranked)))
            self._explain(ranked[0])
        return ranked

    def _next(self) -> Candidate | None:
        """One that has had no turn, or else the most promising."""
        for each in list(self._open):
            guide = self._finished[0]
            if each.result.rows and not self._is_promising(each):
                self._open.remove(each)
            elif (
                needed := each.seconds_to_finish(guide) + each.seconds_afterwards(guide)
            ) > self._clock.left:
                self._open.remove(each)
                each.result.needed_seconds = needed
                if not each.result.rows:
                    each.result.status, each.result.reason = "skipped", "the time was up"
        untried = (each for each in self._open if not each.result.rows)
        return next(untried, None) or max(
            self._open, key=lambda c: self._gain(c).points, default=None
        )

    def _next_rows(self, candidate: Candidate) -> int:
        """A larger sample while it is in doubt, and while that spares half of the rows."""
        if not (rows := candidate.result.rows):
            sample = first_sample(self._problem)
        else:
            gain = self._gain(candidate)
            sample = self._rows if gain.points - gain.error > WORTHWHILE_GAIN else GROWTH * rows
        is_usable = 2 * sample <= self._rows and self._problem.sample(sample).splits
        return sample if is_usable else self._rows

    def _advance(self, candidate: Candidate, rows: int) -> None:
        has_rows = self._embed(candidate, self._problem.order[:rows])
        self._clock.report(f"scoring {candidate.result.name}")
        if has_rows and rows < self._rows:
            candidate.score_sample(rows)
            return
        self._open.remove(candidate)
        if has_rows:
            candidate.score_folds()
            self._finished.append(candidate)
            self._clock.reserved += candidate.seconds_afterwards(self._finished[0])
            best = max(self._finished, key=lambda each: each.merit)
            self._clock.progress.saving_seconds = best.seconds_afterwards(self._finished[0])

    def _is_promising(self, candidate: Candidate) -> bool:
        """The quickest stays, since a limit on latency or cost may rule out the others."""
        if candidate.size.layers < min(each.size.layers for each in self._finished):
            return True
        gain = self._gain(candidate)
        # A sample that can still grow gives it the benefit of the doubt.
        doubt = gain.error * (2 * GROWTH * candidate.result.rows <= self._rows)
        if gain.points + doubt > WORTHWHILE_GAIN:
            return True
        return self._may_spare_time(candidate) and not self._is_behind(candidate)

    def _may_spare_time(self, candidate: Candidate) -> bool:
        """Small samples understate a larger encoder, so one is finished where that is cheap."""
        if not self._clock.is_limited:
            return True
        is_larger = candidate.size.layers > max(each.size.layers for each in self._finished)
        return is_larger and self._clock.is_early(candidate.seconds_to_finish(self._finished[0]))

    def _gain(self, candidate: Candidate) -> Gain:
        """Of adding it to a blend of the finished ones, on its sample."""
        problem, rows = self._problem, candidate.result.rows
        if (key := (candidate, rows, len(self._finished))) not in self._gains:
            known = [outputs for each in self._finished for outputs in each.on_sample(rows)]
            known += problem.quick_outputs(rows)
            outputs, (_, truth, clusters) = known + candidate.on_sample(rows), problem.sample(rows)
            task, imbalanced = problem.corpus.task, problem.metric == "f1"
            blender = Blender(task, outputs, truth, clusters, task.prior(truth), imbalanced)
            losses = (blender.losses(range(len(some))) for some in (known, outputs))
            self._gains[key] = blender.gain(*losses)
        return self._gains[key]

    def _is_behind(self, candidate: Candidate) -> bool:
        rows, task = candidate.result.rows, self._problem.corpus.task
        truth = self._problem.sample(rows).truth
        own, *others = (
            task.row_losses(c.on_sample(rows)[0], truth) for c in (candidate, *self._finished)
        )
        gaps = own - (best := min(others, key=np.sum))
        least = gaps.mean() - STANDARD_ERRORS * gaps.std() / np.sqrt(len(gaps))
        return bool(least > MARGIN * best.mean())

    def _expect(self, candidate: Candidate) -> None:
        """`candidate` is next. Any other may still be dropped on a sample."""
        guide, finishes = self._finished[0], self._next_rows(candidate) == self._rows
        seconds = sum(
            each.seconds_to_finish(guide) * (1 if each is candidate and finishes else LIKELY_SHARE)
            for each in self._open
        )
        explaining = guide.fitting_seconds / 2
        self._clock.expect(min(seconds, max(self._clock.left, 0)) + explaining)

    def _explain(self, best: Candidate) -> None:
        """Each of these takes less than its folds did."""
        self._clock.expect(best.fitting_seconds / 2)
        for work in (best.score_truncated, best.score_curve):
            if self._clock.left > -self._clock.reserved / 2:
                work()


def _quickest_as_good(ranked: list[Candidate]) -> Candidate:
    """As page one would choose among the heads, so that it is that one that is timed."""
    best, speeds = ranked[0], {}
    if not ((speed := best.result.speed) and best.is_finished and best.merit.learned):
        return best
    task, metric = best.problem.corpus.task, best.problem.metric
    for each in ranked:
        own, is_near = each.result.speed, best.merit.score - each.merit.score <= TIE
        if not (own and each.is_finished and is_near and each.merit.learned):
            continue
        heads = zip(best.result.evaluations, each.result.evaluations, strict=True)
        leads = (fold_lead(task, metric, ours.folds, theirs.folds) for ours, theirs in heads)
        if each is best or all(lead.gives_way(own.rows_per_s / speed.rows_per_s) for lead in leads):
            speeds[each] = own.rows_per_s
    return max(speeds, key=speeds.__getitem__)
