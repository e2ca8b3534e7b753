"""What a worker is given to train on. It is put together in the job's own process, because a
worker's peak memory must not hold the whole file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from transformerbench.data.classes import check_classes, class_sizes
from transformerbench.data.examples import Examples
from transformerbench.data.splits import Split, split_folds
from transformerbench.data.tokens import Row, Tokens
from transformerbench.results.finetune import Fold
from transformerbench.study.sections.finetune import FoldJob
from transformerbench.study.spec import Spec


class Labelled(NamedTuple):
    rows: list[Row]
    labels: list[int]


class Task(NamedTuple):
    settings: FoldJob
    classes: int
    train: Labelled
    held_out: Labelled
    checkpoints: Path


class Corpus:
    """A dataset's examples, with its classes numbered in alphabetical order."""

    def __init__(self, path: Path) -> None:
        self.examples = Examples.load(path)
        self._sizes = class_sizes(self.examples)
        self.classes = list(self._sizes)
        self.labelled = [i for i, label in enumerate(self.examples.labels) if label is not None]

    def splits(self, folds: int, max_rows: int | None, seed: int) -> list[Split]:
        check_classes(self._sizes, folds, max_rows)  # again, since cleaning merges texts
        return split_folds(self.examples, folds, max_rows, seed)

    def truth(self, positions: Sequence[int]) -> list[int]:
        numbers: dict[str | None, int] = {label: i for i, label in enumerate(self.classes)}
        return [numbers[self.examples.labels[i]] for i in positions]

    def side(self, tokens: Path, positions: Sequence[int]) -> Labelled:
        return Labelled(Tokens.load(tokens).rows(positions), self.truth(positions))


def plan_fold(spec: Spec, given: dict[str, Any], checkpoints: Path) -> tuple[Fold, Task]:
    assert spec.target
    settings = FoldJob.model_validate(given)
    corpus = Corpus(spec.inputs["examples"])
    split = corpus.splits(settings.folds, settings.max_rows, spec.target.seed)[settings.fold - 1]
    train, held_out = (
        corpus.side(spec.inputs["tokens"], side) for side in (split.train, split.held_out)
    )
    fold = Fold(
        engine=settings.engine,
        classes=corpus.classes,
        labelled_rows=len(corpus.labelled),
        train_rows=len(split.train),
        held_out=split.held_out,
        truth=held_out.labels,
        clusters=split.clusters,
        unseen=[corpus.classes[i] for i in sorted(set(held_out.labels) - set(train.labels))],
    )
    return fold, Task(settings, len(corpus.classes), train, held_out, checkpoints)
