"""Whether a stored result can still be used.

A record holds the checksum of each file that its job read and wrote. It is invalid once a file
that it wrote has been damaged, or a file that it read has changed.
"""

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from transformerbench.checkpoints.source import ModelPin
from transformerbench.errors import DamagedFileError, StorageError, UserError
from transformerbench.jobs.manifest import Entry, Manifest
from transformerbench.jobs.spec import Spec
from transformerbench.storage import files
from transformerbench.storage.records import Outcome, Unread, read_record

CACHE = files.RESULTS / ".checksums"
PREVIOUS = ".previous"  # a record that is put back if its job would read the same files again


class Stored(NamedTuple):
    """What a record says of its files."""

    sha256: str  # of the record itself
    reads: dict[str, str]
    writes: dict[str, str]
    provisional: str | None
    unfetched: Sequence[dict[str, Any]] = ()


class Checksums:
    """Reads a file again only when its size or times have changed, which keeps planning quick."""

    def __init__(self) -> None:
        self._used: dict[str, list[Any]] = {}
        self._known = files.read_mapping(CACHE)

    def save(self) -> None:
        if self._used != self._known:
            with suppress(StorageError):
                files.write_text(CACHE, json.dumps(self._used))

    def of_file(self, path: Path) -> str:
        return str(self._cached(path, is_record=False)[0])

    def of_record(self, path: Path) -> Stored:
        return Stored(*self._cached(path, is_record=True))

    def damaged(self, record: Path) -> list[Path]:
        """The files that its job wrote and that have changed, or are gone from a saved model."""
        model = record.with_suffix(files.MODEL)
        found = []
        for path, sha256 in written_files(record, self.of_record(record)).items():
            if path.exists():
                if self.of_file(path) != sha256:
                    found.append(path)
            elif model in path.parents and model.exists():
                found.append(path)
        return found

    def _cached(self, path: Path, is_record: bool) -> list[Any]:
        found = path.stat()
        # A program can put back the time of modification, but not the time of change.
        stamp = [found.st_size, found.st_mtime_ns, found.st_ctime_ns, is_record]
        entry = self._used.get(str(path)) or self._known.get(str(path))
        if not (isinstance(entry, list) and entry[: len(stamp)] == stamp):
            entry = [*stamp, files.file_sha256(path)]
            if is_record:
                record = read_record(path, Unread)
                entry += [record.reads, record.writes, record.provisional, record.unfetched]
        self._used[str(path)] = entry
        return entry[len(stamp) :]


def written_files(record: Path, stored: Stored) -> dict[Path, str]:
    return {
        Path(os.path.normpath(record.parent / name)): sha for name, sha in stored.writes.items()
    }


def checksums_of_inputs(paths: Iterable[Path]) -> dict[str, str]:
    """For a job that is about to read these. Each must be what its own record says."""
    checksums, found = Checksums(), {}
    for path in paths:
        if not path.exists():
            raise DamagedFileError(f"{path} is gone. Run again, which remakes it.")
        found[path.as_posix()] = sha256 = checksums.of_file(path)
        record = path.with_name(path.name.partition(".")[0] + ".json")
        if record == path or not record.exists():
            continue
        if checksums.of_record(record).writes.get(path.name, sha256) != sha256:
            raise DamagedFileError(f"{path} is damaged. Run again, which remakes it.")
    return found


def checksums_of_outputs(spec: Spec) -> dict[str, str]:
    beside = (spec.record.with_suffix(ending) for ending in files.SIDE_FILES)
    return {
        Path(os.path.relpath(path, spec.record.parent)).as_posix(): files.file_sha256(path)
        for output in (*beside, *spec.outputs)
        for path in [output, *sorted(output.rglob("*"))]
        if path.is_file()
    }


def restore_previous(record: Path, reads: dict[str, str]) -> bool:
    """Put back a record that was set aside, if its job would get the same files and models."""
    previous, checksums = record.with_suffix(PREVIOUS), Checksums()
    try:
        stored = checksums.of_record(previous)
        written = written_files(previous, stored)
        whole = all(checksums.of_file(path) == sha256 for path, sha256 in written.items())
    except (OSError, UserError):
        return False
    if not whole or set(stored.reads.values()) != set(reads.values()):
        return False
    if any(ModelPin.model_validate(pin).can_be_fetched() for pin in stored.unfetched):
        return False
    previous.replace(record)
    record.touch()
    return True


def leave_out_invalid(manifest: Manifest) -> Manifest:
    """For aggregation, which may follow a partial run, or read a folder that was copied badly."""
    checksums, entries = Checksums(), []
    valid: dict[Path, Stored] = {}
    for entry in manifest.entries:  # each comes after those that it needs
        if entry.record.exists():
            if reason := _why_invalid(entry, checksums, valid):
                failed = Outcome(status="failed", reason=f"{reason}; the next run makes it again")
                entry = entry.model_copy(update={"left_out": failed})
            else:
                valid[entry.record] = checksums.of_record(entry.record)
        entries.append(entry)
    return manifest.model_copy(update={"entries": entries})


def _why_invalid(entry: Entry, checksums: Checksums, valid: dict[Path, Stored]) -> str | None:
    try:
        if damaged := checksums.damaged(entry.record):
            return f"{damaged[0]} is damaged"
    except DamagedFileError:
        return f"{entry.record} is damaged"
    present = set()
    for stored in (valid[path] for path in entry.needs if path in valid):
        present |= {stored.sha256, *stored.writes.values()}
    # Examples and tokens may be left behind when results are copied, and then nothing can be told.
    data_known = all(
        path in valid for path in entry.needs if path.parent.parent.name == files.DATA.name
    )
    for path, sha256 in checksums.of_record(entry.record).reads.items():
        if sha256 not in present and (path.endswith(".json") or data_known):
            return "a result that it read has changed since, or is gone"
    return None
