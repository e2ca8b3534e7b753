"""What people call their columns."""

import re

from transformerbench.data.reading import fold
from transformerbench.data.values import words_in

LONGEST_NAME_WORDS = 4
# The likeliest first.
TEXT_NAMES = (
    *("text", "sentence", "review", "article", "content", "body", "comment", "message"),
    *("tweet", "abstract", "description", "document", "question"),
)
LABEL_NAMES = (
    *("label", "target", "class", "category", "sentiment", "intent", "answer"),
    *("feedback", "topic", "rating", "star"),
)
USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, "title", "headline", "id", "name", "date"}


def name_parts(name: str) -> list[str]:
    """`review` and `text`, for `reviewText`, `review_texts` or `Review text`."""
    parts = fold(re.sub(r"(?<=[a-z])(?=[A-Z])|\.(?=\w)", " ", name)).split()
    return [part[:-1] if part[:-1] in USUAL_NAMES and part[-1] == "s" else part for part in parts]


def is_usual_name(cell: str) -> bool:
    """With a space in it, it may be a text such as "Great review"."""
    parts = name_parts(cell) if len(cell) <= 40 else []
    return (len(parts) == 1 or " " not in cell.strip()) and bool(USUAL_NAMES & set(parts))


def names_a_column(cells: list[str]) -> bool:
    short = all(words_in(cell) <= LONGEST_NAME_WORDS for cell in cells)
    return short and any(map(is_usual_name, cells))
