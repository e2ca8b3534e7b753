"""A dataset's texts and labels, as stored between jobs.

The file has each text on a line, as a JSON string, and then all labels as one JSON list. So
it is written and read as a stream, although a label's spelling is settled by the last row. A JSON
object with each row's group may follow.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from transformerbench.pipeline.files import replacing

Labels = list[str | None]
Write = Callable[[str | Labels | dict[str, Labels]], object]


def line_writer(take: Callable[[bytes], object]) -> Write:
    """Call it with each text, then the labels, and last any groups. `take` gets the bytes."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    return lambda value: take(f"{encode(value)}\n".encode())


@contextmanager
def writing_examples(path: Path) -> Iterator[Write]:
    with replacing(path) as scratch, scratch.open("wb") as file:
        yield line_writer(file.write)


def stored_texts(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        yield from (json.loads(line) for line in file if line.startswith(b'"'))


def stored_labels(path: Path) -> Labels:
    with path.open("rb") as file:
        return list(json.loads(next(line for line in file if line.startswith(b"["))))


def stored_groups(path: Path) -> Labels:
    """Empty unless the dataset names a `group` column."""
    with path.open("rb") as file:
        return next(
            (list(json.loads(line)["groups"]) for line in file if line.startswith(b"{")), []
        )


def in_chunks(texts: Iterable[str], characters: int) -> Iterator[list[str]]:
    """Bounded by characters, since a count of rows says little about memory."""
    chunk, size = [], 0
    for text in texts:
        chunk.append(text)
        size += len(text) + 1
        if size >= characters:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Examples:
    texts: list[str]
    labels: Labels  # one for each text
    groups: Labels = field(default_factory=list)  # likewise, or none at all

    def save(self, path: Path) -> None:
        with writing_examples(path) as write:
            for text in self.texts:
                write(text)
            write(self.labels)
            write({"groups": self.groups})

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(list(stored_texts(path)), stored_labels(path), stored_groups(path))
