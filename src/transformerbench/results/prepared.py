"""What preparing a dataset found."""

from pydantic import BaseModel


class Prepared(BaseModel):
    rows: int  # rows with text
    rows_without_text: int
    rows_without_label: int | None  # `None` when the dataset names no label column
    duplicates: int  # rows minus distinct texts
    mean_words: float
    labels: dict[str, int]
    encoding: str
    separator: str | None  # `None` for a file of one column
    notes: list[str]
