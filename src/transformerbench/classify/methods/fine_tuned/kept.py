"""A first fold's weights, kept until the `score` job has run them, which spares it the training.

They are no result. A `score` job that does not find them trains the fold again.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.methods.fine_tuned.settings import FoldJob
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.spec import Spec
from transformerbench.storage.files import MANIFEST, WEIGHTS, file_sha256
from transformerbench.storage.records import read_stored

MOST_BYTES = 4e9  # of all kept weights together, or a large grid would fill the disk
SHARE_OF_FREE_SPACE = 0.25


def place_to_keep(spec: Spec, settings: FoldJob) -> Path | None:
    """If a `score` job may ask for this fold."""
    if (settings.fold, settings.processes) != (1, 1) or not MANIFEST.exists():
        return None
    record, entries = spec.record, read_stored(MANIFEST, Manifest).entries
    wanted = any(entry.step == "score" and record in entry.waits for entry in entries)
    return record.with_suffix(WEIGHTS) if wanted else None


def has_room(path: Path, size: int) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    kept = sum(other.stat().st_size for other in path.parent.glob(f"*{WEIGHTS}"))
    free = shutil.disk_usage(path.parent).free
    return kept + size <= MOST_BYTES and size <= SHARE_OF_FREE_SPACE * free


def kept_weights(record: Path, fold: TrainedFold) -> Path | None:
    """Only if they are those that gave the fold's predictions."""
    path = record.with_suffix(WEIGHTS)
    return path if path.exists() and file_sha256(path) == fold.weights_sha256 else None


def discard(records: Iterable[Path]) -> None:
    for record in records:
        record.with_suffix(WEIGHTS).unlink(missing_ok=True)
