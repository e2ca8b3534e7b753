"""What tokenizing a dataset for one model found."""

from pydantic import BaseModel


class Tokenized(BaseModel):
    rows: int
    tokens: int  # with special tokens, after truncation
    length_limit: int | None
    truncated_rows: int
    seconds: float  # without loading the tokenizer
