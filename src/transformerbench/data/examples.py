"""A dataset's texts and labels, as stored between jobs."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from transformerbench.results.files import write_text


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    labels: list[str | None]  # one for each text

    def save(self, path: Path) -> None:
        write_text(path, json.dumps(vars(self), ensure_ascii=False))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_bytes()))
