"""Finding and deleting the checkpoints from which training resumes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from transformerbench.results.files import CHECKPOINTS

COURSE = "course.json"  # written last, so a checkpoint that has it is whole


@contextmanager
def checkpoint_folder(record: Path) -> Iterator[Path]:
    """It is kept only when the job is cut short."""
    folder = record.with_suffix(CHECKPOINTS)
    yield folder
    with suppress(OSError):  # the job's result is worth more than the space
        delete_checkpoints(folder)


def last_checkpoint(folder: Path) -> Path | None:
    whole = [path.parent for path in folder.glob(f"checkpoint-*/{COURSE}")]
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


def delete_checkpoints(folder: Path) -> None:
    """Empty each file first: Google Drive keeps deleted files in a bin that counts as used."""
    for marker in list(folder.rglob(COURSE)):
        marker.unlink()  # so that a run that is killed here does not resume from empty files
    for path in folder.rglob("*"):
        # A link shares its content with another file, such as a backup, which must stay whole.
        if path.is_file() and not path.is_symlink() and path.stat().st_nlink == 1:
            path.write_bytes(b"")
    shutil.rmtree(folder)
