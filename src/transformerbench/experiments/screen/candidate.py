"""One encoder in a screen: what it has embedded, what more would cost, and how it scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.classify.evaluation import Evaluation
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.finalists import ScreenedModel
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.methods.frozen.method import METHOD
from transformerbench.classify.methods.frozen.vectors import Vectors
from transformerbench.classify.ranking import Merit, merit, pooled
from transformerbench.classify.validation import Fitted, learning_curve, score_fold
from transformerbench.classify.weights import arrays_as_text
from transformerbench.data.splits import Split
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.kinds import head_work
from transformerbench.tasks.task import Values, varies

# Tuning and fitting a fold's head, for each row, dimension and class. Measured on two cores.
HEAD_SECONDS = 1e-8
CURVE_COST = 0.6  # of fitting the folds
SIZE_POWER = 0.85  # larger models run more efficiently, so time grows more slowly than size
NOT_SCORED = Merit(False, -math.inf)
START_SECONDS = 3.0  # to start a worker and load a model


@dataclass(frozen=True)
class Screening:
    """What all the candidates of a screen share."""

    corpus: Corpus
    splits: list[Split]  # all folds, also where only the first is scored in the end
    holdout: bool
    order: list[int]  # the folds' rows, so that every start is a stratified sample
    metric: str
    seed: int
    outputs: Path | None = None  # the folder for those of the held-out rows

    @property
    def fitter(self) -> HeadFitter:
        return HeadFitter(self.corpus.task, self.metric == "f1", self.seed, self.corpus.paired)

    @cached_property
    def familiarities(self) -> list[Familiarity]:
        """Of each scored fold's training rows, for classes."""
        corpus, splits = self.corpus, self.scored_splits if self.corpus.task.kind == "class" else []
        return [Familiarity.of(corpus.texts(s.train), corpus.truth(s.train)) for s in splits]

    @property
    def scored_splits(self) -> list[Split]:
        return self.splits[:1] if self.holdout else self.splits


@dataclass(eq=False)
class Candidate:
    problem: Screening
    result: ScreenedModel
    vectors: Vectors
    size: ModelSize
    merit: Merit = NOT_SCORED
    is_dropped: bool = False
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
        """For the folds and the learning curve."""
        problem = self.problem
        work = head_work(problem.corpus.task, problem.corpus.paired)
        rows = len(problem.scored_splits) * len(problem.order)
        return (1 + CURVE_COST) * HEAD_SECONDS * rows * self.size.width * work

    @property
    def expected_rows(self) -> int:
        """That it will have been scored on when the screen ends."""
        is_out = self.is_dropped or self.result.status != "ok"
        return self.result.rows if is_out else len(self.problem.order)

    def score_sample(self, rows: int) -> None:
        """Cross-validation within the first `rows` rows, with a head that is not tuned."""
        problem, sample = self.problem, set(self.problem.order[:rows])
        corpus, fitter = problem.corpus, problem.fitter
        outputs, truth, clusters, predicted = [], [], [], []
        for split in problem.splits:
            train = [i for i in split.train if i in sample]
            cluster_of = dict(zip(split.held_out, split.clusters, strict=True))
            held_out = [i for i in split.held_out if i in sample]
            if held_out and varies(corpus.truth(train)):
                fitted = self._fit(fitter.usual_c, train)
                outputs.append(fitted.outputs(held_out))
                predicted += corpus.task.decode(outputs[-1], fitted.thresholds).predicted
                truth += corpus.truth(held_out)
                clusters += [cluster_of[i] for i in held_out]
        if truth:
            self.losses = corpus.task.row_losses(np.concatenate(outputs), truth)
            self._note(rows, truth, predicted, clusters)

    def score_folds(self) -> None:
        problem, corpus, result = self.problem, self.problem.corpus, self.result

        def fit_tuned(train: Sequence[int]) -> Fitted:
            self._c_values.append(problem.fitter.tune_c(self.vectors[train], corpus.truth(train)))
            return self._fit(self._c_values[-1], train, keeps=not (result.head or corpus.paired))

        folds = [score_fold(corpus, s, fit_tuned, problem.outputs) for s in problem.scored_splits]
        for fold, split, worded in zip(folds, problem.splits, problem.familiarities, strict=False):
            train, own = (None if corpus.paired else self.vectors[side] for side in split[:2])
            worded.with_vectors(train).note(fold, corpus.texts(split.held_out), own)
        self._note(len(problem.order), *pooled(folds))
        assert result.speed
        for fold in folds:
            fold.train_seconds += fold.train_rows / result.speed.rows_per_s  # to embed them
        result.evaluation = Evaluation(
            method=METHOD.name,
            model=result.name,
            training=METHOD.training(corpus.task),
            classes=corpus.classes,
            labelled_rows=len(corpus.labelled),
            folds=folds,
            speed=result.speed,
            peak_mib=result.speed.peak_mib,
            truncated_share=result.truncated_share,
        )

    def score_curve(self) -> None:
        problem, fits = self.problem, [partial(self._fit, c) for c in self._c_values]
        if evaluation := self.result.evaluation:
            splits = problem.scored_splits
            evaluation.curve = learning_curve(problem.corpus, splits, fits, problem.seed)

    def _fit(self, c: float, train: Sequence[int], keeps: bool = False) -> Fitted:
        fitter, given = self.problem.fitter, (self.vectors[train], self.problem.corpus.truth(train))
        head = fitter.fit(*given, c)
        if keeps:
            self.result.head = arrays_as_text(head._asdict())
        return Fitted(lambda rows: head.logits(self.vectors[rows]), fitter.thresholds(*given, c))

    def _note(self, rows: int, truth: Values, predicted: Values, clusters: list[int]) -> None:
        task = self.problem.corpus.task
        self.merit = merit(task, self.problem.metric, truth, predicted, clusters)
        result, measured = self.result, self.vectors.measured
        result.rows, result.embed_seconds = rows, measured.seconds * rows / measured.rows
        result.scores = task.scores(truth, predicted)
        result.speed, result.truncated_share = measured.speed(), measured.truncated_share
        result.vectors = self.vectors.path
