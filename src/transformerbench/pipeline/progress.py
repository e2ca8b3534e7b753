"""How far a running job is. The job writes it, and the submitting process shows it."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from transformerbench.pipeline.files import writing

SECONDS_BETWEEN_WRITES = 1.0


class Position(NamedTuple):
    at: float  # seconds since the epoch
    fraction: float
    doing: str


@dataclass
class Progress:
    """Can be sent to a worker process. Without a path it reports to nobody."""

    path: Path | None = None
    written: float = 0.0

    def report(self, fraction: float, doing: str) -> None:
        self.written = time.time()
        if self.path:
            with writing(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.write_text(json.dumps(Position(self.written, fraction, doing)), "utf-8")

    def tick(self, fraction: float, doing: str) -> None:
        """Like `report`, but cheap enough for a tight loop."""
        if time.time() - self.written >= SECONDS_BETWEEN_WRITES:
            self.report(fraction, doing)


def read_position(path: Path) -> Position | None:
    """`None` when the job is not running, or is writing at this very moment."""
    try:
        return Position(*json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None
