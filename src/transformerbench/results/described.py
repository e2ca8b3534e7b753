"""What a dataset's texts are like, before any cleaning."""

from pydantic import BaseModel

UNDETERMINED = "undetermined"


class Described(BaseModel):
    lengths: dict[int, int]  # words to rows
    languages: dict[str, int]  # English name to rows of a seeded sample, commonest first
    unspaced: bool  # whether a main language puts no space between its words
    words: dict[str, int]  # the commonest, in order
    stopwords: list[str]  # the languages whose stopwords were left out
