"""What every format's writer is given."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from transformerbench.data.formats.grid import Original, Values
from transformerbench.data.table import SourceTable

Chunk = list[tuple[Original, list[Any]]]  # what is added is `None` for a row without text


class LabelledTable:
    """A table, and what the model gives for each row. That is computed as `chunks` is read."""

    def __init__(
        self, table: SourceTable, added: dict[str, Any], chunks: Iterator[Chunk], temporary: Path
    ) -> None:
        self.table, self.chunks, self.results = table, chunks, chain.from_iterable(chunks)
        self.added = added  # the new columns, each with its type
        self.temporary = temporary  # a folder for a library's own files
        own, self.renamed = table.original_names, {}  # those whose names the added ones take
        for name in added:
            new = name
            while new in own:
                self.renamed[name] = new = f"input_{new}"
        self.names = [*(self.renamed.get(name, name) for name in own), *added]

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
