"""Unfinished files that do not outlive the command, however it ends.

A file without a name goes with its process. One that needs a name is locked, and a shell waits to
remove it. If that shell is killed too, the next run removes what nobody has locked.
"""

import fcntl
import glob
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from transformerbench.storage.files import PARTIAL, SCRATCH_NAME, replacing, writing

FOLDER_PREFIX = "transformerbench-predict-"
SECONDS_TO_LOCK = 60  # until then, what is empty may belong to a run that is about to lock it


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file without a name, whose content then replaces `path`."""
    pattern = f".{glob.escape(path.name[:SCRATCH_NAME])}.{'[0-9a-f]' * 32}{PARTIAL}"
    _remove_abandoned(path.parent, pattern)
    folder = next(parent for parent in path.parents if parent.exists())
    with writing(path), tempfile.TemporaryFile(dir=folder) as file:
        yield file
        file.seek(0)
        # The claim outlasts `replacing`, so that no other run takes the finished copy for litter.
        with ExitStack() as claim, replacing(path) as scratch, scratch.open("wb") as copy:
            claim.enter_context(_claimed(scratch))
            shutil.copyfileobj(file, copy)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    _remove_abandoned(Path(tempfile.gettempdir()), f"{FOLDER_PREFIX}*")
    with tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX) as name, _claimed(Path(name)):
        yield Path(name)


@contextmanager
def temporary_files_in(folder: Path) -> Iterator[None]:
    before, tempfile.tempdir = tempfile.tempdir, str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = before


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _claimed(path: Path) -> Iterator[None]:
    """The shell's input ends when this block does, or this process."""
    remover = ["/bin/sh", "-c", 'read -r _; command -p rm -rf -- "$0"', str(path)]
    with (
        _opened(path) as descriptor,
        subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True),
    ):
        with suppress(OSError):  # where there are no locks, no other run removes anything
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


def _remove_abandoned(folder: Path, pattern: str) -> None:
    for path in folder.glob(pattern):
        with suppress(OSError), _opened(path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = os.fstat(descriptor)
            is_folder = stat.S_ISDIR(found.st_mode)
            filled = any(path.iterdir()) if is_folder else found.st_size
            if filled or time.time() - found.st_mtime > SECONDS_TO_LOCK:
                (shutil.rmtree if is_folder else os.unlink)(path)
