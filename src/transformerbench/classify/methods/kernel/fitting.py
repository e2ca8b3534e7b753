"""Kernel ridge regression by Nyström's method. Its landmarks are centres, so no row is kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg

from transformerbench.classify.familiarity import Centres, Groups, groups_of
from transformerbench.classify.linear import (
    THRESHOLD_FOLDS,
    TUNING_ROWS,
    Fitter,
    standardising,
    walk_down,
)
from transformerbench.classify.methods.kernel.head import KernelHead, Landmarks, kernel
from transformerbench.classify.ridge import Ridge
from transformerbench.data.examples import Text
from transformerbench.data.splits import stratified_order
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Values, varies

MOST_CENTRES = 1500  # about; they bound the time of a fit and of a prediction
PENALTIES, USUAL_PENALTY = (0.03, 0.15, 0.75, 4, 20), 0.75
LINEAR_SHARE = 0.15  # of the cosine itself, which is added to the kernel
JITTER = 1e-3  # for centres that coincide


class Tuned(NamedTuple):
    penalty: float
    thresholds: Sequence[float] = ()


UNTUNED = Tuned(USUAL_PENALTY)


@dataclass(frozen=True)
class KernelFitter(Fitter):
    _groups: dict[int, Groups] = field(default_factory=dict)  # every encoder gets the same rows

    def fit(
        self, vectors: Array, truth: Values, texts: Sequence[Text], tuned: Tuned | None = None
    ) -> KernelHead:
        penalty, thresholds = tuned or self.tune(vectors, truth, texts)
        return replace(self._heads(vectors, truth, texts)(penalty), thresholds=thresholds)

    def _heads(
        self, vectors: Array, truth: Values, texts: Sequence[Text]
    ) -> Callable[[float], KernelHead]:
        """By their penalty."""
        strata, origin = self.task.strata(truth), np.zeros(vectors.shape[1], np.float32)
        if (key := hash((tuple(texts), tuple(strata)))) not in self._groups:
            self._groups[key] = groups_of(texts, [stratum + 1 for stratum in strata])
        plain = Landmarks(*standardising(vectors, self.paired), origin)
        centres = Centres.of(
            self._groups[key], lambda rows: plain.unit(vectors[rows]), origin, MOST_CENTRES
        )
        directions = centres.directions[:, : 2 * MOST_CENTRES].copy()  # each class has one
        landmarks = plain._replace(directions=directions)
        ridge = Ridge(
            lambda rows: landmarks.features(vectors[rows]), truth, self.task, self.imbalanced
        )
        among = kernel(directions.T @ directions) + JITTER * np.eye(directions.shape[1])
        form = linalg.block_diag(among, np.eye(len(origin)) / LINEAR_SHARE)
        return lambda penalty: KernelHead(landmarks, ridge.solve(penalty * form))

    def tune(self, vectors: Array, truth: Values, texts: Sequence[Text]) -> Tuned:
        """From folds within these rows."""
        task, order = self.task, stratified_order(self.task.strata(truth), self.seed)
        order = order[: max(TUNING_ROWS, 10 * task.outputs)]
        folds, hidden = [], list[object]()
        for judging in np.array_split(order, THRESHOLD_FOLDS)[: None if task.has_thresholds else 1]:
            train = np.setdiff1d(order, judging)
            if len(judging) and varies(known := [truth[i] for i in train]):
                heads = self._heads(vectors[train], known, [texts[i] for i in train])
                folds.append((heads, vectors[judging]))
                hidden += (truth[i] for i in judging)
        if not varies(hidden):
            return UNTUNED

        @cache
        def outputs(penalty: float) -> Array:
            return np.concatenate([heads(penalty).logits(own) for heads, own in folds])

        def loss(penalty: float) -> float:
            """A ridge's scores are no probabilities, so those of labels go by their squares."""
            if not task.has_thresholds:
                return float(task.row_losses(outputs(penalty), hidden).mean())
            return float(
                np.square(outputs(penalty) - task.from_scores(task.ideal_outputs(hidden))).mean()
            )

        best = walk_down(PENALTIES, USUAL_PENALTY, loss)
        return Tuned(best, task.tune_thresholds(outputs(best), hidden))
