"""What every format's writer is given."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from transformerbench.data.formats.grid import Original, Values
from transformerbench.data.table import SourceTable

CHUNK_CHARACTERS = 4_000_000

Item = TypeVar("Item")
Results = Iterator[tuple[Original, list[Any]]]  # what is added is `None` for a row without text


@dataclass
class LabelledTable:
    """A table, and what the model gives for each row. That is computed as `results` is read."""

    table: SourceTable
    added: dict[str, Any]  # the new columns, each with its type
    results: Results
    temporary: Path  # a folder for a library's own files

    @property
    def renamed(self) -> dict[str, str]:
        """The input's columns whose names the added ones take."""
        own, renamed = self.table.original_names, {}
        for name in (name for name in self.added if name in own):
            renamed[name] = name
            while renamed[name] in own:
                renamed[name] = f"input_{renamed[name]}"
        return renamed

    @property
    def names(self) -> list[str]:
        renamed = self.renamed
        return [*(renamed.get(n, n) for n in self.table.original_names), *self.added]

    @property
    def distinct_names(self) -> list[str]:
        """A record's keys must differ, while a header's cells need not."""
        names: dict[str, None] = {}
        for position, name in enumerate(self.names, 1):
            while name in names:
                name = f"{name} (column {position})" if name else f"column {position}"
            names[name] = None
        return list(names)

    def rows(self) -> Iterator[tuple[int, Values]]:
        """Each row's number in the input, and its values with the added ones."""
        width = len(self.table.original_names)
        for original, added in self.results:
            yield original.number, original.values | dict(enumerate(added, width))


def in_chunks(
    items: Iterable[Item], most_rows: int, row_of: Callable[[Item], Original]
) -> Iterator[list[Item]]:
    """A few rows at a time, and fewer where they are long."""
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += sum(map(len, row_of(item).cells))
        if len(chunk) >= most_rows or characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
