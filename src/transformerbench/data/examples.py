"""A dataset's texts and labels, as stored between jobs.

The file has each text on a line, as a JSON string, or as two with a tab between them for a pair.
The cells of any other columns that models learn from follow on that line, as a JSON list.
All labels follow as one JSON list. So it is written and read as a stream, although a label's
spelling is settled by the last row. A JSON object comes last, with each row's group, the rank
of its time if it has one and, unless the labels are classes, their kind.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from transformerbench.data.reading import LabelKind
from transformerbench.errors import Message, UserError
from transformerbench.storage.files import replacing

Item = TypeVar("Item")
Text = str | tuple[str, str]  # one text, or a pair
Labels = list[str | None]
# A label before it is read: a cell, the items of a file's own list, or several 0/1 cells.
Typed = str | tuple[str, ...]
Write = Callable[[Text | Labels | dict[str, Any]], object]
PAIRS_NEEDED: Message = "This model takes pairs of texts, as in [(first, second)]."
ROW_OVERHEAD = 10  # a tokenizer needs as much memory for a row as for this many characters


def parts(text: Text) -> tuple[str, ...]:
    return (text,) if isinstance(text, str) else text


class WithCells(str):
    """A text, or the first of a pair, that carries its row's cells in the dataset's `features`."""

    cells: tuple[str, ...]


def cells_of(text: Text) -> tuple[str, ...]:
    first = parts(text)[0]
    return first.cells if isinstance(first, WithCells) else ()


def with_cells(text: Text, cells: Sequence[str]) -> Text:
    if not cells:
        return text
    first = WithCells(parts(text)[0])
    first.cells = tuple(cells)
    return first if isinstance(text, str) else (first, text[1])


def each_part(change: Callable[[str], str], text: Text) -> Text:
    """Changed, and with the same cells."""
    changed = change(text) if isinstance(text, str) else (change(text[0]), change(text[1]))
    return with_cells(changed, cells_of(text))


def joined(text: Text) -> str:
    """For what reads a pair as one text: counts of words, and the search for duplicates."""
    return text if isinstance(text, str) else "\n".join(text)


def sides(pairs: Sequence[Text]) -> tuple[list[str], list[str]]:
    """All first texts, and all second ones."""
    if any(isinstance(pair, str) for pair in pairs):
        raise UserError(PAIRS_NEEDED)
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def names_in(kind: LabelKind) -> Callable[[str], list[str]]:
    """Gives the classes that a stored label holds."""
    read: dict[str, Callable[[str], list[str]]] = {
        "class": lambda label: [label],
        "multi": json.loads,
        "number": lambda _: [],
    }
    return read[kind]


class Ending(NamedTuple):
    """Each list has a value for each row, or is empty unless the dataset names that column."""

    groups: Labels
    label_kind: LabelKind
    times: list[int]


def write_ending(write: Write, labels: Labels, ending: Ending) -> None:
    write(labels)
    write({k: v for k, v in ending._asdict().items() if k == "groups" or v not in ("class", [])})


def line_writer(take: Callable[[bytes], object]) -> Write:
    """Call it with each text, and then hand it to `write_ending`. `take` gets the bytes."""
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def write(value: Text | Labels | dict[str, Any]) -> None:
        line = "\t".join(map(encode, value)) if isinstance(value, tuple) else encode(value)
        if isinstance(value, WithCells | tuple) and (cells := cells_of(value)):
            line += f"\t{encode(cells)}"
        take(f"{line}\n".encode())

    return write


@contextmanager
def writing_examples(path: Path) -> Iterator[Write]:
    with replacing(path) as scratch, scratch.open("wb") as file:
        yield line_writer(file.write)


def stored_texts(path: Path) -> Iterator[Text]:
    with path.open("rb") as file:
        for line in file:
            if line.startswith(b'"'):
                found = list(map(json.loads, line.split(b"\t")))  # JSON escapes a text's own tabs
                cells = found.pop() if isinstance(found[-1], list) else ()
                yield with_cells((found[0], found[1]) if found[1:] else found[0], cells)


def texts_at(path: Path, positions: Iterable[int]) -> list[Text]:
    """In the file's order."""
    wanted = set(positions)
    return [text for position, text in enumerate(stored_texts(path)) if position in wanted]


def stored_labels(path: Path) -> Labels:
    with path.open("rb") as file:
        return list(json.loads(next(line for line in file if line.startswith(b"["))))


def stored_ending(path: Path) -> Ending:
    with path.open("rb") as file:
        found: dict[str, Any] = next((json.loads(x) for x in file if x.startswith(b"{")), {})
    return Ending(found.get("groups", []), found.get("label_kind", "class"), found.get("times", []))


def in_chunks(texts: Iterable[Text], characters: int) -> Iterator[list[Text]]:
    return chunked(texts, parts, characters)


def chunked(
    rows: Iterable[Item],
    texts_of: Callable[[Item], Sequence[str]],
    characters: int,
    most_rows: float = math.inf,
) -> Iterator[list[Item]]:
    """Bounded by characters, since a count of rows says little about memory."""
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum(map(len, texts_of(row))) + ROW_OVERHEAD
        if size >= characters or len(chunk) >= most_rows:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@dataclass(frozen=True)
class Examples:
    texts: list[Text]
    labels: Labels  # one for each text
    groups: Labels = field(default_factory=list)  # likewise, or none at all
    label_kind: LabelKind = "class"
    times: list[int] = field(default_factory=list)  # as `time_ranks` gives them, or none at all

    def save(self, path: Path) -> None:
        with writing_examples(path) as write:
            for text in self.texts:
                write(text)
            write_ending(write, self.labels, Ending(self.groups, self.label_kind, self.times))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(list(stored_texts(path)), stored_labels(path), *stored_ending(path))
