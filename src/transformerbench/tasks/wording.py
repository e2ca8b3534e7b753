"""What each task's scores and methods are called, in the report, the model card and `predict`."""

from collections.abc import Mapping
from typing import NamedTuple

from transformerbench.data.reading import LabelKind
from transformerbench.errors import Message

SCORE_NAMES: dict[str, Message] = {
    "accuracy": "accuracy",
    "f1": "macro F1",
    "f1_micro": "micro F1",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "rmse": "RMSE",
    "r2": "R²",
}


class Words(NamedTuple):
    linear: str  # TF-IDF's linear model
    usage: str  # prints what `Runner.predict` gives, which stands in for the braces
    score_names: Mapping[str, str]


WORDS: dict[LabelKind, Words] = {
    "class": Words(
        "a linear SVM",
        "for label, confidence in {}:\n    print(label, confidence)",
        SCORE_NAMES,
    ),
    "multi": Words(
        "logistic regression",
        "for labels in {}:\n    print(labels)",
        SCORE_NAMES | {"accuracy": "exact match"},
    ),
    "number": Words("ridge regression", "for value in {}:\n    print(value)", SCORE_NAMES),
}


def score_name(kind: LabelKind, metric: str) -> Message:
    return WORDS[kind].score_names[metric]


def score_heading(kind: LabelKind, metric: str) -> Message:
    name = score_name(kind, metric)
    return name[0].upper() + name[1:]
