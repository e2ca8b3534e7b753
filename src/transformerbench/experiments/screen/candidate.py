"""One encoder in a screen: what it has embedded, what more would cost, and how it scores."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from transformerbench.checkpoints.sizes import ModelSize
from transformerbench.classify.evaluation import Evaluation, Fold
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.finalists import InPieces, ScreenedModel
from transformerbench.classify.latency import latency_ms
from transformerbench.classify.method import Method
from transformerbench.classify.methods.frozen.method import METHOD as LINEAR
from transformerbench.classify.methods.frozen.vectors import Vectors
from transformerbench.classify.methods.kernel.fitting import UNTUNED
from transformerbench.classify.methods.kernel.head import KernelHead
from transformerbench.classify.methods.kernel.method import METHOD as KERNEL
from transformerbench.classify.ranking import Merit, merit, pooled
from transformerbench.classify.validation import Fitted, learning_curve, score_fold
from transformerbench.classify.weights import arrays_as_text
from transformerbench.experiments.screen.problem import Screening
from transformerbench.measure.timer import Timer
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Values

SIZE_POWER = 0.85  # larger models run more efficiently, so time grows more slowly than size
NOT_SCORED = Merit(False, -math.inf)
TIMED_ROWS = 1000


@dataclass(eq=False)
class Candidate:
    problem: Screening
    result: ScreenedModel
    vectors: Vectors
    size: ModelSize
    merit: Merit = NOT_SCORED
    fitting_seconds: float = 0  # that its folds took
    _c_values: list[float] = field(default_factory=list)  # by fold
    _on_samples: dict[int, list[Array]] = field(default_factory=dict)  # by their rows

    @property
    def is_finished(self) -> bool:
        return self.result.evaluation is not None

    def row_seconds(self, guide: "Candidate") -> float:
        """Until it has run, by the speed of one that has."""
        timed = self if self.vectors.measured.rows else guide
        measured, ratio = timed.vectors.measured, self.size.layers / timed.size.layers
        return float(measured.seconds / measured.rows * ratio**SIZE_POWER)

    def seconds_to_finish(self, guide: "Candidate") -> float:
        """`guide` has finished."""
        lacking, ratio = (
            self.vectors.lacking(self.problem.order),
            self.size.width / guide.size.width,
        )
        loading = (
            self.vectors.measured.loading_seconds or guide.vectors.measured.loading_seconds * ratio
        )
        embedding = loading + len(lacking) * self.row_seconds(guide) if lacking else 0
        return embedding + guide.fitting_seconds * ratio

    def seconds_afterwards(self, guide: "Candidate") -> float:
        """That saving and scoring the winner takes more, should it be part of that."""
        fitting = guide.fitting_seconds / len(self.problem.scored_splits)
        saving = 2 * (guide.vectors.measured.loading_seconds + fitting)
        saving *= self.size.width / guide.size.width
        return saving + self.problem.other_rows * self.row_seconds(guide)

    def on_sample(self, rows: int) -> list[Array]:
        """Each head's outputs, by cross-validation within the first rows. They are not tuned."""
        if rows not in self._on_samples:
            fits = [partial(self._fit_linear, self.problem.fitter.usual_c, has_thresholds=False)]
            fits += [partial(self._fit_kernel, is_tuned=False)] * self.problem.blends
            splits = self.problem.sample(rows).splits
            self._on_samples[rows] = [
                np.concatenate([fit(train).outputs(own) for train, own in splits]) for fit in fits
            ]
        return self._on_samples[rows]

    def score_sample(self, rows: int) -> None:
        task, (splits, truth, clusters) = self.problem.corpus.task, self.problem.sample(rows)
        if splits:
            outputs = self.on_sample(rows)[0]
            predicted = task.decode(outputs, task.tune_thresholds(outputs, truth)).predicted
            self._note(rows, truth, predicted, clusters)

    def score_folds(self) -> None:
        problem, corpus, result = self.problem, self.problem.corpus, self.result
        familiarities, start = problem.familiarities, time.monotonic()

        def fit_tuned(train: Sequence[int]) -> Fitted:
            self._c_values.append(problem.fitter.tune_c(self.vectors[train], corpus.truth(train)))
            return self._fit_linear(self._c_values[-1], train, not (result.head or corpus.paired))

        folds = [score_fold(corpus, s, fit_tuned, problem.outputs) for s in problem.scored_splits]
        familiarity = None
        for fold, split, worded in zip(folds, problem.splits, familiarities, strict=False):
            train, own = (None if corpus.paired else self.vectors[side] for side in split[:2])
            (familiarity := worded.with_vectors(train)).note(
                fold, corpus.texts(split.held_out), own
            )
        self._note(len(problem.order), *pooled(folds))
        result.evaluation = self._evaluation(LINEAR, folds)
        if problem.blends:
            self._score_kernel(folds, familiarity)
        self.fitting_seconds = time.monotonic() - start

    def _score_kernel(self, linear: list[Fold], familiarity: Familiarity | None) -> None:
        """Its speed includes the head and the confidence."""
        problem, corpus, heads = self.problem, self.problem.corpus, list[KernelHead]()
        fit = partial(self._fit_kernel, keep=heads.append)
        folds = [score_fold(corpus, split, fit, problem.outputs) for split in problem.scored_splits]
        for fold, other in zip(folds, linear, strict=True):
            fold.similarity = other.similarity
        evaluation = self.result.kernel = self._evaluation(KERNEL, folds)
        rows = folds[-1].held_out[:TIMED_ROWS]
        texts, features = corpus.texts(rows), self.vectors.joined(rows)

        def run(count: int) -> None:
            classes = heads[-1].served(features[:count]).argmax(1)
            if familiarity:
                vectors = None if corpus.paired else self.vectors.last_layer(features[:count])
                familiarity(texts[:count], classes, vectors)

        speed = evaluation.speed
        assert speed
        speed.latency_ms += latency_ms(lambda _: run(1), texts, Timer())
        speed.head_seconds = Timer().once(partial(run, len(rows)))[1] / len(rows)
        speed.rows_per_s = 1 / (1 / speed.rows_per_s + speed.head_seconds)

    def score_curve(self) -> None:
        problem, fits = self.problem, [partial(self._fit_linear, c) for c in self._c_values]
        if evaluation := self.result.evaluation:
            splits = problem.scored_splits
            evaluation.curve = learning_curve(problem.corpus, splits, fits, problem.seed)

    def score_truncated(self) -> None:
        """What its linear head would score, had long texts not been read in pieces."""
        problem, corpus, pieces = self.problem, self.problem.corpus, self.result.pieces
        if pieces and self.is_finished and not corpus.paired:
            fits = (
                partial(self._fit_linear, c, source=self.vectors.truncated) for c in self._c_values
            )
            folds = list(map(partial(score_fold, corpus), problem.scored_splits, fits))
            pieces.truncated_scores = corpus.task.scores(*pooled(folds)[:2])

    def trial_seconds(self) -> float:
        """Of fitting its heads on one fold."""
        problem, train = self.problem, self.problem.splits[0].train
        start = time.monotonic()
        self._fit_linear(
            problem.fitter.tune_c(self.vectors[train], problem.corpus.truth(train)), train
        )
        if problem.blends:
            self._fit_kernel(train)
        return time.monotonic() - start

    def _evaluation(self, method: Method, folds: list[Fold]) -> Evaluation:
        corpus, result = self.problem.corpus, self.result
        assert result.speed
        for fold in folds:
            fold.train_seconds += fold.train_rows / result.speed.rows_per_s  # to embed them
        return Evaluation(
            method=method.name,
            model=result.name,
            training=method.training(corpus.task),
            classes=corpus.classes,
            labelled_rows=len(corpus.labelled),
            folds=folds,
            speed=result.speed.model_copy(),
            peak_mib=result.speed.peak_mib,
            truncated_share=result.truncated_share,
            long_share=result.pieces.share if result.pieces else None,
        )

    def _fit_linear(
        self,
        c: float,
        train: Sequence[int],
        keeps: bool = False,
        has_thresholds: bool = True,
        source: Callable[[Sequence[int]], Array] | None = None,
    ) -> Fitted:
        fitter, vectors = self.problem.fitter, source or self.vectors.__getitem__
        given = vectors(train), self.problem.corpus.truth(train)
        head = fitter.fit(*given, c)
        if keeps:
            self.result.head = arrays_as_text(head._asdict())
        thresholds = fitter.thresholds(*given, c) if has_thresholds else []
        return Fitted(lambda rows: head.logits(vectors(rows)), thresholds)

    def _fit_kernel(
        self, train: Sequence[int], is_tuned: bool = True, keep: Callable[[KernelHead], object] = id
    ) -> Fitted:
        corpus, vectors = self.problem.corpus, self.vectors.joined
        given = vectors(train), corpus.truth(train), corpus.texts(train)
        keep(head := self.problem.kernel_fitter.fit(*given, None if is_tuned else UNTUNED))
        return Fitted(lambda rows: head.logits(vectors(rows)), head.thresholds)

    def _note(self, rows: int, truth: Values, predicted: Values, clusters: list[int]) -> None:
        task = self.problem.corpus.task
        self.merit = merit(task, self.problem.metric, truth, predicted, clusters)
        result, measured = self.result, self.vectors.measured
        result.rows, result.embed_seconds = rows, measured.seconds * rows / measured.rows
        result.scores, result.vectors = task.scores(truth, predicted), self.vectors.path
        result.speed, result.truncated_share = (
            measured.speed(),
            measured.truncated_rows / measured.rows,
        )
        result.agreement, result.speedup = measured.agreement, measured.speedup
        if measured.long_rows and measured.limit:
            share, work = (
                measured.long_rows / measured.rows,
                measured.tokens / measured.tokens_within_limit,
            )
            result.pieces = InPieces(limit=measured.limit, share=share, work=work)
