"""One encoder in a screen: what it has embedded, what more would cost, and how it scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.corpus import Corpus
from transformerbench.data.splits import Split
from transformerbench.experiments.screen.validation import Fit, Logits, learning_curve, score_fold
from transformerbench.experiments.screen.vectors import Vectors
from transformerbench.measure.ranking import Merit, merit, pooled, score_of
from transformerbench.models.classifiers.linear import USUAL_C, fit_head, row_losses, tune_c
from transformerbench.models.classifiers.records import ScreenedModel
from transformerbench.models.sizes import ModelSize

# Tuning and fitting a fold's head, for each row, dimension and class. Measured on two cores.
HEAD_SECONDS = 1e-8
FEWEST_CLASSES = 8  # with fewer, reading the vectors takes most of that time
SIZE_POWER = 0.85  # larger models run more efficiently, so time grows more slowly than size
NOT_SCORED = Merit(False, -math.inf)
START_SECONDS = 3.0  # to start a worker and load a model


@dataclass(frozen=True)
class Problem:
    """What all the candidates of a screen share."""

    corpus: Corpus
    splits: list[Split]  # all folds, also where only the first is scored in the end
    holdout: bool
    order: list[int]  # the folds' rows, so that every start is a stratified sample
    metric: str
    seed: int

    @property
    def scored_splits(self) -> list[Split]:
        return self.splits[:1] if self.holdout else self.splits


@dataclass(eq=False)
class Candidate:
    problem: Problem
    result: ScreenedModel
    vectors: Vectors
    size: ModelSize
    merit: Merit = NOT_SCORED
    losses: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  # on its last sample
    _c_values: list[float] = field(default_factory=list)  # by fold

    def embedding_seconds(self, rows: int, others: Sequence["Candidate"]) -> float:
        """To have the first `rows` rows. Until it has run, the others' speed is the guide."""
        if not (lacking := len(self.vectors.lacking(self.problem.order[:rows]))):
            return 0
        timed = [self] if self.vectors.measured.rows else others
        rates = [
            each.vectors.measured.row_seconds * (self.size.layers / each.size.layers) ** SIZE_POWER
            for each in timed
            if each.vectors.measured.rows
        ]
        return START_SECONDS + lacking * min(rates, default=0)

    @property
    def fitting_seconds(self) -> float:
        problem = self.problem
        classes = max(FEWEST_CLASSES, len(problem.corpus.classes))
        folds = len(problem.scored_splits)
        return HEAD_SECONDS * folds * len(problem.order) * self.size.width * classes

    def score_sample(self, rows: int) -> None:
        """Cross-validation within the first `rows` rows, with a head that is not tuned."""
        problem, sample = self.problem, set(self.problem.order[:rows])
        logits, truth, clusters = [], [], []
        for split in problem.splits:
            train = [i for i in split.train if i in sample]
            cluster_of = dict(zip(split.held_out, split.clusters, strict=True))
            held_out = [i for i in split.held_out if i in sample]
            if held_out and len(set(problem.corpus.truth(train))) > 1:
                logits.append(self._fit(USUAL_C, train)(held_out))
                truth += problem.corpus.truth(held_out)
                clusters += [cluster_of[i] for i in held_out]
        if truth:
            self.losses = row_losses(np.concatenate(logits), truth)
            self._note(rows, truth, np.concatenate(logits).argmax(1).tolist(), clusters)

    def score_folds(self) -> None:
        problem, corpus = self.problem, self.problem.corpus

        def fit_tuned(train: Sequence[int]) -> Logits:
            given = (self.vectors[train], corpus.truth(train), len(corpus.classes))
            self._c_values.append(tune_c(*given, problem.metric == "f1", problem.seed))
            return self._fit(self._c_values[-1], train)

        folds = [score_fold(problem.corpus, split, fit_tuned) for split in problem.scored_splits]
        self.result.folds = folds
        self._note(len(problem.order), *pooled(folds))

    def score_curve(self) -> None:
        problem = self.problem
        fits: list[Fit] = [partial(self._fit, c) for c in self._c_values]
        self.result.curve = learning_curve(
            problem.corpus, problem.scored_splits, fits, problem.seed
        )

    def _fit(self, c: float, train: Sequence[int]) -> Logits:
        corpus, imbalanced = self.problem.corpus, self.problem.metric == "f1"
        head = fit_head(
            self.vectors[train], corpus.truth(train), len(corpus.classes), imbalanced, c
        )
        return lambda held_out: head.logits(self.vectors[held_out])

    def _note(self, rows: int, truth: list[int], predicted: list[int], clusters: list[int]) -> None:
        self.merit = merit(self.problem.metric, truth, predicted, clusters)
        result, measured = self.result, self.vectors.measured
        result.rows, result.embed_seconds = rows, measured.seconds * rows / measured.rows
        result.accuracy, result.f1 = (score_of(m, truth, predicted) for m in ("accuracy", "f1"))
        result.speed, result.truncated_share = measured.speed(), measured.truncated_share
        result.vectors = self.vectors.path
