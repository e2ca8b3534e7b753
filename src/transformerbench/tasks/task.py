"""All that the steps need to know of a kind of label: its folds, loss, metrics and wording."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.classes import LabelCounts
from transformerbench.data.reading import LabelKind
from transformerbench.errors import Message
from transformerbench.tasks.solvers import LinearHead

# One for each row: a class's index, a list of such indices, or a number.
Values = Sequence[Any]
Outputs = NDArray[Any]  # (rows, outputs): logits, or the number itself
Floats = NDArray[np.float64]
# Planning imports no torch, so a loss uses only the methods of the tensors that it is given.
Tensor = Any

SCORE_NAMES = {
    "f1": "macro F1",
    "f1_micro": "micro F1",
    "spearman": "Spearman",
    "pearson": "Pearson",
    "rmse": "RMSE",
    "r2": "R²",
}


class Decoded(NamedTuple):
    predicted: list[Any]
    confidence: list[float]  # the probability of each predicted class; other tasks have none


class LabelScores(NamedTuple):
    label: str
    rows: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Task(ABC):
    labels: Sequence[str] = ()
    spellings: Mapping[str, int] | None = None  # in another file, with the index of each label

    kind: ClassVar[LabelKind]
    problem_type: ClassVar[str]  # as Transformers calls it
    metrics: ClassVar[tuple[str, ...]]  # that can rank its models; each is better when higher
    shown: ClassVar[tuple[str, ...]]  # the scores that the report gives
    baseline: ClassVar[str]  # the name of the model that ignores the text
    has_thresholds: ClassVar[bool] = False
    columns: ClassVar[dict[str, Any]]  # that `predict` adds to a table, each with its type
    # For the report and the model card.
    title: ClassVar[Message]
    noun: ClassVar[Message] = "classifier"
    sparse_solver: ClassVar[Message]  # what `fit_linear` fits to sparse features
    limits: ClassVar[Message]
    usage: ClassVar[Message]  # code that prints what `Runner.predict` gives, which the braces take
    decoding: ClassVar[Message]  # code that prints the answer from `outputs` and `saved`

    @classmethod
    def score_name(cls, metric: str) -> Message:
        return SCORE_NAMES.get(metric, metric)

    @classmethod
    def score_heading(cls, metric: str) -> Message:
        name = cls.score_name(metric)
        return name[0].upper() + name[1:]

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @classmethod
    def default_metric(cls, counts: LabelCounts) -> str:
        return cls.metrics[0]

    @abstractmethod
    def encode(self, stored: Sequence[str]) -> list[Any]:
        """From labels as the examples hold them."""

    @abstractmethod
    def named(self, value: Any) -> Any:
        """As a user gets it."""

    def stored(self, value: Any) -> str:
        """As the examples hold it."""
        named = self.named(value)
        return named if isinstance(named, str) else json.dumps(named)

    # Folds

    @classmethod
    @abstractmethod
    def check(cls, counts: LabelCounts, folds: int, max_rows: int | None) -> None:
        """Raise `UserError` if such labels cannot be learned and scored in these folds."""

    @abstractmethod
    def strata(self, truth: Values) -> list[int]:
        """For each row, the stratum that folds and samples keep in proportion."""

    def unseen(self, train: Values, held_out: Values) -> list[str]:
        """The held-out labels that no training row has."""
        return []

    # Training

    @abstractmethod
    def fit_linear(self, features: Any, truth: Values, c: float, weight_power: float) -> LinearHead:
        """`c` is the inverse of the L2 penalty. A `weight_power` of 1 balances the classes."""

    @abstractmethod
    def row_losses(self, outputs: Outputs, truth: Values) -> Floats:
        """They rank linear models as the metric does, but with far less noise."""

    @abstractmethod
    def targets(self, truth: Values) -> NDArray[Any]:
        """As `loss` takes them."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The sum over the rows."""

    @property
    @abstractmethod
    def blind_loss(self) -> float:
        """Of a row, for a model that knows nothing."""

    @abstractmethod
    def ideal_outputs(self, truth: Values) -> NDArray[np.float32]:
        """(rows, outputs): 1 for each row's labels and else 0, or its number."""

    @abstractmethod
    def from_scores(self, scores: Outputs) -> Outputs:
        """Outputs, from a least-squares fit to `ideal_outputs`. It is linear."""

    @abstractmethod
    def prior(self, truth: Values) -> Floats:
        """The outputs of a model that knows only these labels."""

    @abstractmethod
    def losses_and_slopes(self, outputs: Outputs, ideal: Outputs) -> tuple[Floats, Outputs]:
        """Each row's loss against its `ideal_outputs`, and its slope along each output."""

    def bounded(self, outputs: Outputs) -> Outputs:
        """Without the extreme logit of a label that a model was not trained on."""
        return outputs

    def weights(self, truth: Values) -> list[float] | None:
        """Those for `loss` that make up for imbalance."""
        return None

    def scaling(self, truth: Values) -> tuple[float, float]:
        """The shift and the scale of the targets, which fine-tuning takes out."""
        return 0, 1

    # Decoding

    def tune_thresholds(self, outputs: Outputs, truth: Values) -> list[float]:
        return []

    def probabilities(self, outputs: Outputs) -> Floats:
        """Of each label, for each row."""
        return np.empty((len(outputs), 0))

    @abstractmethod
    def decode(self, outputs: Outputs, thresholds: Sequence[float] = ()) -> Decoded: ...

    @abstractmethod
    def constant(self, truth: Values) -> Any:
        """What the baseline always answers."""

    # Metrics

    @abstractmethod
    def scores(self, truth: Values, predicted: Values) -> dict[str, float | None]:
        """By the tables' column names. A correlation with a constant is `None`."""

    def score(self, metric: str, truth: Values, predicted: Values) -> float:
        return self.scores(truth, predicted)[metric] or 0.0

    def by_label(self, truth: Values, predicted: Values) -> list[LabelScores]:
        return []

    @abstractmethod
    def influences(self, metric: str, truth: Values, predicted: Values) -> Floats:
        """A value for each row, whose mean varies from sample to sample as the score does."""

    @abstractmethod
    def above_chance(self, truth: Values, predicted: Values) -> float:
        """The z-score against predictions that are unrelated to the truth."""

    def _numbers(self) -> Mapping[str, int]:
        return self.spellings or {label: number for number, label in enumerate(self.labels)}

    def _label_scores(self, truth: Any, predicted: Any) -> list[LabelScores]:
        from sklearn.metrics import precision_recall_fscore_support

        *scores, rows = precision_recall_fscore_support(
            truth, predicted, labels=range(len(self.labels)), zero_division=0
        )
        columns = (self.labels, map(int, rows), *(column.tolist() for column in scores))
        return [LabelScores(*row) for row in zip(*columns, strict=True)]


def macro_scores(truth: Any, predicted: Any, labels: list[int] | None = None) -> dict[str, float]:
    from sklearn.metrics import precision_recall_fscore_support

    precision, recall, f1, _ = precision_recall_fscore_support(
        truth, predicted, labels=labels, average="macro", zero_division=0
    )
    return {"precision": float(precision), "recall": float(recall), "f1": float(f1)}


def varies(values: Values) -> bool:
    return any(value != values[0] for value in values)
