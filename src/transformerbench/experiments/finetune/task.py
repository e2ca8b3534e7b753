"""What a worker is given to train on, and the checkpoints from which it resumes.

The job's own process puts it together, so that a worker's peak memory does not hold the whole file.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from transformerbench.data.classes import check_classes, class_sizes
from transformerbench.data.examples import Examples, Text
from transformerbench.data.splits import Split, split_folds
from transformerbench.data.tokens import Row, Tokens
from transformerbench.experiments.finetune.config import FoldJob
from transformerbench.experiments.finetune.records import Fold
from transformerbench.pipeline.files import CHECKPOINTS, digest
from transformerbench.pipeline.integrity import checksums_of_inputs
from transformerbench.pipeline.spec import Spec

HISTORY_FILE = "history.json"  # written last, so a checkpoint that has it is complete


@contextmanager
def checkpoint_folder(spec: Spec) -> Iterator[Path]:
    """It is kept only when the job is interrupted, and serves only for the same inputs."""
    record, inputs = spec.record, sorted(checksums_of_inputs(spec.inputs.values()).values())
    yield record.with_suffix(f".{digest(inputs)}{CHECKPOINTS}")
    for folder in record.parent.glob(f"{record.stem}.*{CHECKPOINTS}"):
        with suppress(OSError):  # the job's result is worth more than the space
            delete_checkpoints(folder)


def last_checkpoint(folder: Path) -> Path | None:
    whole = [path.parent for path in folder.glob(f"checkpoint-*/{HISTORY_FILE}")]
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


def delete_checkpoints(folder: Path) -> None:
    """Empty each file first: Google Drive keeps deleted files in a bin that counts as used."""
    for marker in list(folder.rglob(HISTORY_FILE)):
        marker.unlink()  # so that a run that is killed here does not resume from empty files
    for path in folder.rglob("*"):
        # A link shares its content with another file, such as a backup, which must stay whole.
        if path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:
            path.write_bytes(b"")
    shutil.rmtree(folder)


class Labelled(NamedTuple):
    rows: list[Row]
    labels: list[int]
    texts: list[Text]  # from which a row is tokenized again under a shorter limit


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
        texts = [self.examples.texts[i] for i in positions]
        return Labelled(Tokens.load(tokens).rows(positions), self.truth(positions), texts)


def plan_fold(spec: Spec, given: dict[str, Any], checkpoints: Path) -> tuple[Fold, Task]:
    assert spec.target
    settings = FoldJob.model_validate(given)
    corpus = Corpus(spec.inputs["examples"])
    split = corpus.splits(settings.folds, settings.max_rows, spec.target.seed)[settings.fold - 1]
    train = corpus.side(spec.inputs["tokens"], split.train)
    held_out = corpus.side(spec.inputs["tokens"], split.held_out)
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
