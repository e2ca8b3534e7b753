"""What all the candidates of a screen share: the rows, their folds, and the quick methods."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.linear import HeadFitter
from transformerbench.classify.method import Classifier, Outline, QuickMethod
from transformerbench.classify.methods.columns.method import METHOD as COLUMNS
from transformerbench.classify.methods.kernel.fitting import KernelFitter
from transformerbench.classify.methods.opening.method import METHOD as OPENING
from transformerbench.classify.methods.tfidf.method import METHOD as TFIDF
from transformerbench.data.examples import cells_of, joined
from transformerbench.data.splits import Split
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Values, varies


class Sample(NamedTuple):
    """The folds within the first rows."""

    splits: list[tuple[list[int], list[int]]]  # the training rows and the held-out ones
    truth: Values
    clusters: list[int]


@dataclass(frozen=True)
class Screening:
    corpus: Corpus
    splits: list[Split]  # all folds, also where only the first is scored in the end
    holdout: bool
    metric: str
    seed: int
    blends: bool = False  # so each encoder gets a kernel head too
    outputs: Path | None = None  # the folder for those of the held-out rows
    other_rows: int = 0  # that the saved model will be scored on
    _quick_outputs: dict[int, list[Array]] = field(default_factory=dict)  # by a sample's rows

    @cached_property
    def order(self) -> list[int]:
        """The folds' rows, so that every start is a stratified sample."""
        return self.corpus.shuffled(self.splits[0].rows, self.seed)

    @property
    def fitter(self) -> HeadFitter:
        return HeadFitter(self.corpus.task, self.metric == "f1", self.seed, self.corpus.paired)

    @cached_property
    def kernel_fitter(self) -> KernelFitter:
        return KernelFitter(self.corpus.task, self.metric == "f1", self.seed, self.corpus.paired)

    @cached_property
    def familiarities(self) -> list[Familiarity]:
        """Of each scored fold's training rows, for classes."""
        corpus, splits = self.corpus, self.scored_splits if self.corpus.task.kind == "class" else []
        return [Familiarity.of(corpus.texts(s.train), corpus.truth(s.train)) for s in splits]

    @property
    def scored_splits(self) -> list[Split]:
        return self.splits[:1] if self.holdout else self.splits

    @cached_property
    def quick_methods(self) -> list[QuickMethod]:
        texts = self.corpus.examples.texts
        outline = Outline(
            fmean(len(joined(t)) for t in texts), bool(cells_of(texts[0])), self.blends
        )
        return [method for method in (TFIDF, OPENING, COLUMNS) if method.suits(outline)]

    def fit_quick(self, method: QuickMethod, train: Sequence[int]) -> Classifier:
        corpus = self.corpus
        return method.fit(
            corpus.texts(train), corpus.truth(train), corpus.task, self.metric == "f1"
        )

    def quick_outputs(self, rows: int) -> list[Array]:
        """On a sample, of the other members that an encoder would have in a blend."""
        if rows not in self._quick_outputs:
            splits, texts = self.sample(rows).splits, self.corpus.texts
            self._quick_outputs[rows] = [
                np.concatenate([self.fit_quick(method, train)(texts(own)) for train, own in splits])
                for method in self.quick_methods * self.blends
            ]
        return self._quick_outputs[rows]

    def sample(self, rows: int) -> Sample:
        chosen, splits, clusters = set(self.order[:rows]), [], list[int]()
        for split in self.splits:
            train, held_out = ([i for i in side if i in chosen] for side in split[:2])
            if held_out and varies(self.corpus.truth(train)):
                splits.append((train, held_out))
                own = zip(split.held_out, split.clusters, strict=True)
                clusters += (cluster for i, cluster in own if i in chosen)
        return Sample(splits, self.corpus.truth([i for _, own in splits for i in own]), clusters)
