"""What a user can say about how a file is read, and the limits on its size."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

LabelKind = Literal["class", "multi", "number"]

OTHER_FILES = ("validation", "test")  # of a dataset, by their keys
GIB = 2**30
MOST_FEATURES = 200


class Limits:
    FILE_BYTES = 16 * GIB  # as stored, as downloaded and as unpacked
    # Tables pack to a third or a tenth. A small file that unpacks to far more is stopped early.
    UNPACKED_TIMES = 100
    UNPACKED_ALWAYS_BYTES = GIB
    DOCUMENT_BYTES = 2 * GIB  # a JSON document or a workbook, which is read whole
    CELL_CHARACTERS = 10_000_000
    LINE_CHARACTERS = 10 * CELL_CHARACTERS
    COLUMNS = 20_000


def gib(size: int) -> str:
    return f"{size / GIB:.3g} GiB"


@dataclass(frozen=True)
class ReadOptions:
    text: list[str] | None = None  # without it, the text is the whole row
    label: str | list[str] | None = None  # several columns hold 0 or 1
    group: str | None = None  # rows that share its value stay in one fold
    header: bool | int | None = None  # whether there is one, or the number of its row
    skip_rows: list[int] = field(default_factory=list)
    encoding: str | None = None
    separator: str | None = None  # "" for a file of one column
    quote: str | None = None  # "" where quotes are text
    sheet: str | None = None
    file: str | None = None  # within an archive
    text_pair: str | None = None  # the column of each pair's second text
    label_kind: LabelKind | None = None
    unlabelled: list[str] | None = None  # the labels that mean "no label"
    time: str | None = None  # models are scored on later rows than they learned from
    row_columns: list[str] | None = None  # those of the training file, if the text is the whole row
    features: list[str] | Literal["auto"] | None = None  # other columns that models learn from

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def kind(self) -> LabelKind:
        return self.label_kind or ("multi" if self.label_columns[1:] else "class")

    @property
    def columns(self) -> list[str]:
        others = [self.text_pair, *self.label_columns, self.group, self.time]
        return [*(self.text or []), *filter(None, others)]

    @property
    def names(self) -> set[str]:
        """The columns that are given by name, folded. They show where the header is."""
        return {fold(column) for column in self.columns if not column.isdecimal()}

    def named_by(self, cells: list[str]) -> bool:
        return bool(self.names) and self.names <= set(map(fold, cells))


class TableFile(NamedTuple):
    """The file that holds a table, and how it is to be read."""

    path: Path
    name: str  # as messages call it
    reading: ReadOptions
    lossless: bool  # a study can spare a doubtful row, but a table that is written again cannot
    ending: str  # of the innermost name, such as ".csv"
    member: str | None = None  # within an archive


def fold(name: str) -> str:
    """A name without its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())
