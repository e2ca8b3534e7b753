"""What a worker is given to train on, and the checkpoints from which it resumes.

The job's own process puts it together, so that a worker's peak memory does not hold the whole file.
"""

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transformerbench.classify.methods.fine_tuned.hyperparameters import choose_hyperparameters
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import ALONE, FoldJob, PlannedFold
from transformerbench.classify.sized import open_corpus
from transformerbench.classify.validation import unscored_fold
from transformerbench.data.examples import Text
from transformerbench.data.near_copies import near_copies
from transformerbench.data.splits import stratified_order
from transformerbench.data.tokens import Row, Tokens
from transformerbench.errors import UserError
from transformerbench.jobs.integrity import checksums_of_inputs
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.spec import Spec
from transformerbench.storage.files import CHECKPOINTS, MANIFEST, digest
from transformerbench.storage.records import read_record, read_stored
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.task import Task

HISTORY_FILE = "history.json"  # written last, so a checkpoint that has it is complete
TUNING_SHARE, MOST_TUNING_ROWS = 0.15, 5000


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


class LabelledRows(NamedTuple):
    rows: list[Row]
    labels: list[Any]
    texts: list[Text]  # from which a row is tokenized again under a shorter limit

    def where(self, kept: Iterable[bool]) -> "LabelledRows":
        columns: list[Any] = [list(compress(column, kept)) for column in self]
        return LabelledRows(*columns)


class Training(NamedTuple):
    settings: FoldJob
    task: Task
    train: LabelledRows
    held_out: LabelledRows
    checkpoints: Path
    keep_in: Path | None = None  # the folder for the weights of a fold that keeps them
    weights: Path | None = None  # the file in which a fold leaves them for the `score` job
    outputs: Path | None = None  # the folder for those of its held-out rows


def labelled(corpus: Corpus, tokens: Path, positions: Sequence[int]) -> LabelledRows:
    rows = Tokens.load(tokens).rows(positions)
    return LabelledRows(rows, corpus.truth(positions), corpus.texts(positions))


def hold_back(training: Training, seed: int) -> tuple[Training, LabelledRows]:
    """Rows on which label thresholds are tuned. A model is too sure of those that it trained on."""
    given, task = training.train, training.task
    if not task.has_thresholds:
        return training, LabelledRows([], [], [])
    # The order starts with a row of each stratum, which stay for training.
    order, copies = stratified_order(task.strata(given.labels), seed), near_copies(given.texts)
    room, sizes = min(MOST_TUNING_ROWS, math.ceil(TUNING_SHARE * len(order))), np.bincount(copies)
    is_held = np.zeros(len(sizes), bool)
    for copy in copies[order[::-1]]:
        if not is_held[copy] and sizes[copy] <= room:
            is_held[copy], room = True, room - sizes[copy]
    held = is_held[copies]
    if not held.any():  # all texts follow a few templates
        held[order[-room:]] = True
    return training._replace(train=given.where(~held)), given.where(held)


def plan_fold(spec: Spec, given: PlannedFold, checkpoints: Path) -> tuple[TrainedFold, Training]:
    assert spec.target and spec.model
    corpus = open_corpus(spec)
    split = corpus.splits(given.folds, given.max_rows, spec.target.seed)[given.fold - 1]
    chosen = choose_hyperparameters(given, spec.model, len(split.rows))
    settings = FoldJob.model_validate(vars(given) | chosen)
    train = labelled(corpus, spec.inputs["tokens"], split.train)
    held_out = labelled(corpus, spec.inputs["tokens"], split.held_out)
    fold = TrainedFold(
        **vars(unscored_fold(corpus, split)),
        engine=settings.engine,
        chosen=chosen,
        classes=corpus.classes,
        labelled_rows=len(corpus.labelled),
        unseen=corpus.task.unseen(train.labels, held_out.labels),
    )
    return fold, Training(settings, corpus.task, train, held_out, checkpoints)


def awaited_folds(spec: Spec) -> list[Entry]:
    """A large grid's folds would not fit in a command, so the manifest lists them."""
    entries = read_stored(MANIFEST, Manifest).entries if MANIFEST.exists() else []
    waits = next((set(entry.waits) for entry in entries if entry.record == spec.record), None)
    if waits is None:
        raise UserError(f"{MANIFEST} is not this study's. Run again, without --no-hooks.")
    return [entry for entry in entries if entry.step == "finetune" and entry.record in waits]


def settings_to_repeat(entry: Entry) -> PlannedFold:
    """With which one process trains as that fold did."""
    fold = read_record(entry.record, TrainedFold).result
    return PlannedFold.model_validate(entry.settings | ALONE | fold.resolved)
