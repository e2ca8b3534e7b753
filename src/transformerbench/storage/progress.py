"""How far a running job is. The job writes it, and the submitting process shows it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from transformerbench.storage.files import write_text, writing

SECONDS_BETWEEN_WRITES = 1.0


class Position(NamedTuple):
    fraction: float
    doing: str
    waiting: bool = False  # for a download or a device, which says nothing about the job's pace
    ends: float | None = None  # by `time.time`, if the job itself can tell
    saving_seconds: float | None = None  # that saving and scoring its best model would take


@dataclass
class Progress:
    """Can be sent to a worker process. Without a path it reports to nobody."""

    path: Path | None = None
    title: str = "a job"
    written: float = 0.0
    ends: float | None = None
    saving_seconds: float | None = None

    def expect(self, seconds: float) -> None:
        """That the job will end after so many more. Later reports pass it on."""
        self.ends = time.time() + seconds

    def report(self, fraction: float, doing: str) -> None:
        self._write(Position(fraction, doing))

    def tick(self, fraction: float, doing: str) -> None:
        """Like `report`, but cheap enough for a tight loop."""
        if time.time() - self.written >= SECONDS_BETWEEN_WRITES:
            self.report(fraction, doing)

    def wait(self, fraction: float, doing: str) -> None:
        """Like `report`, for time that goes to something other than the job's own work."""
        self._write(Position(fraction, doing, waiting=True))

    def conclude(self, result: str) -> None:
        """A few words that are printed when the job has ended."""
        if self.path:
            write_text(self.path.with_suffix(".result"), result)

    def _write(self, position: Position) -> None:
        self.written = time.time()
        if self.path:
            with writing(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                told = position._replace(ends=self.ends, saving_seconds=self.saving_seconds)
                self.path.write_text(json.dumps(told), "utf-8")


def read_position(path: Path) -> Position | None:
    """`None` when the job is not running, or is writing at this very moment."""
    try:
        return Position(*json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None
