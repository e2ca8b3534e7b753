"""How many rows there is time for, from what the first encoder takes on growing samples."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from transformerbench.classify.finalists import Sized
from transformerbench.data.classes import holdout_suffices
from transformerbench.errors import UserError
from transformerbench.experiments.screen.candidate import Candidate
from transformerbench.experiments.screen.clock import Clock
from transformerbench.experiments.screen.config import ScreenJob
from transformerbench.experiments.screen.problem import Screening
from transformerbench.experiments.screen.search import FIRST_ROWS, GROWTH, Embed
from transformerbench.tasks.corpus import Corpus

# Of the time: what one encoder may take for all rows, and for a sample, which leaves room for more.
ALL_ROWS_SHARE, SAMPLE_SHARE = 0.8, 0.5
QUICK_SHARE = 0.15  # for training a quick method on more rows than the folds have
CURVE_FITS = 7 / 8  # a learning curve's, for each fold


class RowCosts(NamedTuple):
    """Seconds for each row of the folds."""

    embedding: float
    splitting: float
    heads: float  # of one fit, as is the next
    quick: float

    def in_screen(self, fits: int) -> float:
        """With the last fit of the heads, for which the search itself leaves time."""
        return self.embedding + self.splitting + self.heads * (fits * (1 + CURVE_FITS / 2) + 2)

    def afterwards(self, fits: int) -> float:
        """The quick methods' folds and curve, the blends, and training them on all rows."""
        return 3 * self.splitting + self.quick * (fits * (1 + CURVE_FITS) + 2)


class Sizing:
    def __init__(
        self,
        corpus: Corpus,
        job: ScreenJob,
        clock: Clock,
        problem_of: Callable[[int | None], Screening],
    ) -> None:
        self._corpus, self._job, self._clock, self._problem_of = corpus, job, clock, problem_of
        self._split = lru_cache(2)(self._timed_split)
        self.sized: Sized | None = None
        self.quick_rows: int | None = None

    def choose(self, candidates: list[Candidate], embed: Embed) -> Screening:
        """It also reserves the time of the jobs that follow the screen."""
        total = len(self._corpus.labelled)
        size = self._splittable(self._corpus.fewest_rows(self._job.folds, FIRST_ROWS))
        if 2 * size > total:
            return self._settled(total)
        self._split.cache_clear()  # that one's time includes importing scikit-learn
        while costs := self._measure(size, candidates, embed):
            rows = self._splittable(max(size, self._affordable(costs, size)))
            if rows == total or rows < 2 * GROWTH * size:
                self._reserve(rows, costs)
                return self._settled(rows)
            size = self._splittable(GROWTH * size)
        return self._settled(size)  # no encoder runs

    def _reserve(self, rows: int, costs: RowCosts) -> None:
        """By the times on all these rows, since a small sample's fixed costs do not scale up."""
        total, clock, fits = len(self._corpus.labelled), self._clock, self._fits(rows)
        problem, splitting = self._split(self._sized(rows).max_rows)
        costs = costs._replace(splitting=splitting / rows, quick=self._time_quick(problem) / rows)
        clock.reserved = rows * costs.afterwards(fits)
        most = max(rows, int(QUICK_SHARE * clock.left / max(costs.quick, 1e-9)))
        self.quick_rows = most if most < total else None
        clock.reserved += (min(most, total) - rows) * costs.quick
        clock.expect(min(max(clock.left, 0), 2 * rows * costs.in_screen(fits)))

    def _splittable(self, rows: int) -> int:
        """Or more, as where a sample's earlier rows all have one class."""
        while rows < len(self._corpus.labelled):
            with suppress(UserError):
                self._split(rows)
                return rows
            rows += rows // 2
        return len(self._corpus.labelled)

    def _timed_split(self, rows: int | None) -> tuple[Screening, float]:
        start = self._clock.now()
        return self._problem_of(rows), self._clock.now() - start

    def _settled(self, rows: int) -> Screening:
        self.sized = self._sized(rows)
        return replace(self._split(self.sized.max_rows)[0], holdout=self.sized.holdout)

    def _measure(self, size: int, candidates: list[Candidate], embed: Embed) -> RowCosts | None:
        clock, (problem, splitting) = self._clock, self._split(size)
        usable = (each for each in candidates if each.result.status == "ok")
        if not (first := next((each for each in usable if embed(each, problem.order)), None)):
            return None
        clock.progress.report(clock.fraction, f"timing the heads on {size:,} rows")
        first.problem = problem
        heads, quick = first.trial_seconds(), self._time_quick(problem)
        return RowCosts(first.row_seconds(first), splitting / size, heads / size, quick / size)

    def _time_quick(self, problem: Screening) -> float:
        start = self._clock.now()
        for method in problem.quick_methods:
            problem.fit_quick(method, problem.splits[0].train)
        return self._clock.now() - start

    def _affordable(self, costs: RowCosts, embedded: int) -> int:
        def seconds(rows: int) -> float:
            fits = self._fits(rows)
            return (
                rows * (costs.in_screen(fits) + costs.afterwards(fits)) - embedded * costs.embedding
            )

        rows = len(self._corpus.labelled)
        left = self._clock.left - self._job.other_rows * costs.embedding
        if seconds(rows) <= ALL_ROWS_SHARE * left:
            return rows
        while rows > embedded and seconds(rows) > SAMPLE_SHARE * left:
            rows = int(float(f"{0.9 * rows:.2g}"))
        return rows

    def _fits(self, rows: int) -> int:
        return 1 if self._sized(rows).holdout else self._job.folds

    def _sized(self, rows: int) -> Sized:
        job, corpus = self._job, self._corpus
        holdout = job.holdout or (
            job.may_hold_out and holdout_suffices(corpus.counts, rows, job.folds)
        )
        return Sized(rows if rows < len(corpus.labelled) else None, holdout)
