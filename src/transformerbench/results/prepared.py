"""What preparing a dataset found, and what cleaning it changed."""

from pydantic import BaseModel


class Counts(BaseModel):
    rows: int  # rows with text
    duplicates: int  # rows minus distinct texts
    mean_words: float
    mean_characters: float
    labels: dict[str, int]  # rows of each class
    # In these three, texts that differ only in case or spacing are one, as they are in the folds.
    distinct_texts: dict[str, int]  # of each class
    conflicting_texts: int  # those with more than one label
    conflicting_rows: int


class Prepared(Counts):
    rows_without_text: int
    rows_without_label: int | None  # `None` when the dataset names no label column
    format: str
    encoding: str | None  # `None` unless the file is text
    separator: str | None  # "" for a file of one column
    sheet: str | None
    file: str | None  # within an archive
    header: bool
    columns: list[str]
    notes: list[str]


class Cleaned(Counts):
    """Counts the rows that still have text."""

    emptied_rows: int
