"""Where results and the workflow's own files lie, and how to write whole or not at all."""

import errno
import hashlib
import json
import os
import re
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from transformerbench.errors import StorageError, UserError

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; a checkout keeps it at its top.
WORKFLOW = PACKAGE / "workflow" if (PACKAGE / "workflow").is_dir() else PACKAGE.parents[1]
GPU_CATALOGUE = WORKFLOW / "datasets" / "gpus.csv"
GPU_EFFICIENCIES = WORKFLOW / "datasets" / "gpu_efficiencies.csv"
ENCODERS = WORKFLOW / "datasets" / "encoders.csv"

RESULTS = Path("results")
LOCK = RESULTS / "study.lock.json"
MANIFEST = RESULTS / "manifest.json"
EARLIER = RESULTS / "earlier"  # the manifests, models and report that later runs have replaced
SUMMARY = RESULTS / "summary.json"
TABLES = RESULTS / "tables"
HTML = RESULTS / "report.html"
PDF = RESULTS / "report.pdf"
LOGS = RESULTS / "logs"
DATA = RESULTS / "data"
DOWNLOADS = RESULTS / "downloads"
RUNS = RESULTS / "runs"
MODELS = RESULTS / "models"  # a copy of each dataset's winning classifier
LINKS = RESULTS / "linked"  # to the models that lie outside the study's folder
# Tables and reports have fixed names, so the records in here say which study they show.
CURRENT = RESULTS / "current"

# Files beside a record have its name and one of these endings.
EXAMPLES = ".examples.jsonl"
TOKENS = ".tokens.bin"
TRACE = ".trace.json.gz"
CHECKPOINTS = ".checkpoints"
MODEL = ".model"
WEIGHTS = ".weights"  # of a fold, until it has been scored with each inference setting
OUTPUTS = ".outputs"  # a folder with each fold's, for its held-out rows
LIBRARY = ".so"
WINNER = ".winner"  # which classifier to hand over
TO_TRAIN = ".to-train"  # which configuration to fine-tune on all rows
TO_SERVE = ".to-serve"  # which inference setting to serve with
PARTIAL = ".partial"
SIDE_FILES = (EXAMPLES, TOKENS, TRACE, MODEL, OUTPUTS, LIBRARY, WINNER, TO_TRAIN, TO_SERVE)
LOG_ENDINGS = (".log", ".progress", ".result", ".failure")


LONGEST_FOLDER_NAME = 60  # characters, of up to four bytes each
SCRATCH_NAME = 50  # likewise
PROBE_BYTES = 2**16
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)


def beside_log(record: Path, ending: str) -> Path:
    """A job's file with one of `LOG_ENDINGS`. These outlive a failure, which outputs do not."""
    machine = record.parts[-3] if record.parts[-4:-3] == (RUNS.name,) else ""
    results = record.parents[3 if machine else 2]
    return results / LOGS.name / record.parent.name / machine / f"{record.stem}{ending}"


def folder_name(name: str) -> str:
    """A name that could leave its folder, or that some system refuses, is replaced."""
    safe = re.sub(r"[^\w .()+,=-]|^[ .-]|[ .]$", "_", name[:LONGEST_FOLDER_NAME])
    return safe if safe == name else f"{safe}-{digest(name)[:6]}"


def model_folder(dataset: str) -> Path:
    return MODELS / folder_name(dataset)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a read-only folder into a message."""
    try:
        yield
    except OSError as error:
        # The block may also read a user's file, whose faults are another matter.
        named = Path(os.fsdecode(error.filename or path)).absolute()
        there = named.is_relative_to(path.parent.absolute()) or named in path.absolute().parents
        if error.errno not in FULL + READ_ONLY or not there:
            raise
        advice = "Free some space" if error.errno in FULL else "Make the folder writable"
        raise StorageError(
            f"Cannot write {path}: {error.strerror}. {advice}, and run again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` in one step, once it is whole and on disk.

    As when a file is written in place, a symbolic link stays, and so do the file's permissions.
    """
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    # Shortened, so that the longest name that a file system takes can still be written.
    scratch = path.with_name(f".{path.name[:SCRATCH_NAME]}.{uuid.uuid4().hex}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            if before := path.stat() if path.is_file() else None:
                scratch.touch(0o600)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if before:
                _give_access(scratch, before)
            scratch.replace(path)
        finally:
            with suppress(OSError):
                scratch.unlink()


def _give_access(path: Path, like: os.stat_result) -> None:
    """Only root may give a file away. A group that cannot be kept passes on no rights."""
    for owner, group in ((-1, like.st_gid), (like.st_uid, -1)):
        with suppress(OSError):
            os.chown(path, owner, group)
    withheld = 0 if path.stat().st_gid == like.st_gid else stat.S_IRWXG
    with suppress(PermissionError):  # some file systems have no permissions
        path.chmod(stat.S_IMODE(like.st_mode) & ~withheld)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def read_mapping(path: Path) -> dict[str, Any]:
    """For a JSON file that can be done without: one that is missing or damaged counts as empty."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def put_model(scratch: Path, folder: Path) -> None:
    """An earlier model is kept, since it may be deployed, or hold a user's own files."""
    for path in scratch.rglob("*.safetensors"):  # that library lets only the owner read them
        path.chmod(scratch.stat().st_mode & 0o666)
    if folder.exists():
        folder.rename(folder.with_suffix(f".replaced-{time.time_ns()}{MODEL}"))
    scratch.rename(folder)


def user_cache() -> Path:
    from platformdirs import user_cache_path

    try:
        return user_cache_path(PACKAGE.name)
    except RuntimeError as error:
        raise FileNotFoundError("this user has no home folder") from error


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    """Sixteen hex digits that stand for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def gpu_figures_digest() -> str:
    """Of the catalogue and the efficiencies, on which every prediction depends."""
    return digest([file_sha256(path) for path in (GPU_CATALOGUE, GPU_EFFICIENCIES)])


def folder_lock() -> AbstractContextManager[object]:
    """Keeps a second run out. It is held until its holder dies, so a killed run leaves none."""
    try:
        with writing(RESULTS / ".run.lock"):
            return FileLock(RESULTS / ".run.lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another run is using {RESULTS.resolve()}.") from None


def check_writable() -> None:
    """A full or read-only folder is better told by us than by Snakemake, or by each job."""
    write_text(probe := RESULTS / ".probe", " " * PROBE_BYTES)
    probe.unlink()
