"""The settings of the jobs that prepare, describe and tokenize a dataset."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, field_serializer

from transformerbench.data.reading import ReadOptions


class PrepareSettings(BaseModel):
    sha256: str
    ending: str  # of the file's name, which helps to tell its format
    reading: ReadOptions

    @field_serializer("reading")
    def _as_compare_matches_it(self, reading: ReadOptions) -> dict[str, Any]:
        """Stored results lack these keys unless they are set."""
        optional = ("text_pair", "label_kind", "unlabelled", "time", "row_columns")
        return {k: v for k, v in asdict(reading).items() if v is not None or k not in optional}


class DescribeSettings(BaseModel):
    stopwords: list[str] = []  # ISO 639 codes
    extra_stopwords: list[str] = []


class TokenizeSettings(BaseModel):
    task: str | None = None  # if the model's recipe for this task makes the tokens
