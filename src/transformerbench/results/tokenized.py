"""What tokenizing a dataset for one model found."""

from pydantic import BaseModel

PADDING_BATCH = 32


class Tokenized(BaseModel):
    rows: int
    tokens: int  # with special tokens, after truncation
    length_limit: int | None
    lengths: dict[int, int]  # tokens before truncation, to rows
    unknown_tokens: int
    padded_positions: int  # in the file's order, in batches of `PADDING_BATCH`
    own_code_unused: bool = False  # the model brings code, but Transformers' own stands in
    seconds: float  # without loading the tokenizer
