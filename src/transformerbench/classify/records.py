"""What the jobs that choose, save and serve the winner tell one another."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from transformerbench.classify.evaluation import Blend, Scores
from transformerbench.data.examples import Text
from transformerbench.storage.records import Outcome


class ClassShare(NamedTuple):
    label: str
    share: float  # of its rows, that get their label


class Unfamiliar(BaseModel):
    """How the confidence follows a text's similarity to the training rows."""

    slopes: tuple[float, float, float]  # of each of `Familiarity`'s similarities
    usual: float  # of the first; under it the confidence falls further
    rare: float  # at it the confidence is halved


class Calibration(BaseModel):
    """Platt scaling of the predicted class's probability. The defaults leave it as it is."""

    slope: float = 1
    intercept: float = 0
    unfamiliar: Unfamiliar | None = None


class CutOffNeeds(BaseModel):
    """What the study requires of one of two classes."""

    positive: int
    precision: float | None
    recall: float | None


class Precision(BaseModel):
    """A setting other than fp32, as the command that uses a model names it."""

    engine: str
    dtype: str
    machine: str
    device: str


class Winner(BaseModel):
    """The classifier to hand over, and what its held-out rows showed."""

    method: str
    model: str
    base: str | None = None  # the source and revision of the pretrained model
    hub_id: str | None = None  # of that model, unless it is a folder
    licence: str | None = None  # of that model, if it is a curated one
    metric: str
    scores: Scores
    baseline_scores: Scores  # of the model that ignores the text
    weakest: ClassShare | None = None  # by its recall
    train_rows: int  # of one fold
    held_out_rows: int
    precision: Precision | None = None
    blend: Blend | None = None
    head_seconds: float = 0  # as in its `Speed`, if it has an encoder
    reads_in_pieces: bool = False  # some of the dataset's texts
    simple_method: str | None = None  # the best without a transformer, unless it is such a one
    # The rest is only for classes. A validation file replaces what the held-out rows showed.
    positive: str | None = None  # of two classes
    needs: CutOffNeeds | None = None
    cut_offs: dict[str, list[float]] = {}  # that meet them, of its method and of the simple one
    temperature: float = 1
    wrong_rows: int | None = None  # among those that it was calibrated on
    calibration: Calibration = Calibration()
    target_accuracy: float | None = None
    threshold: float | None = None  # `None` if no threshold reaches the target
    coverage: float | None = None  # the share of rows at or above it
    answered_accuracy: float | None = None
    least_right: ClassShare | None = None  # among those rows


class WinnerJob(BaseModel):
    dataset: str
    metric: str | None
    model: str | None  # with one, it decides only how that is served
    always_trains: bool  # the best configuration is trained on all rows, even if it does not win
    study: str  # a digest of the keys that the choice depends on
    prices: str  # likewise


class Decision(BaseModel):
    winner: Winner | None = None  # `None` if nothing was learned
    # The first fold of the configuration to train on all rows, if there is to be one.
    to_train: Path | None = None
    # The options of `Runner` that serve it best, by machine and then by device.
    to_serve: dict[str, dict[str, dict[str, Any]]] = {}


class TestPredictions(BaseModel):
    """Each list has one value for each labelled row of a file, or is empty."""

    labels: list[str]  # the model's classes, and then any that only the file has
    truth: list[Any]
    predicted: list[Any]
    confidence: list[float]  # calibrated; only classes have one
    seen: list[bool]  # whether the model was trained on the same text
    clusters: list[int]  # near copies share a number
    probability: list[float] = []  # of the predicted class, before calibration
    simple: list[Any] = []  # what the winner's `simple_method` predicts
    none_label: int | None = None  # its place among the labels


class Exported(Outcome):
    winner: Winner | None = None
    folder: Path | None = None
    classes: list[str] = []
    train_rows: int | None = None
    example: Text | dict[str, str] = ""  # of a text or a row, in the form that it takes
    test: TestPredictions | None = None
    validation: TestPredictions | None = None  # each row by a model that was not trained on it
    learned_rows: int = 0  # of the validation file, that it was trained on besides `train_rows`
    repeated_rows: int = 0  # of the validation file, left out since the training file has them
    dtype: str = "fp32"  # in which both were scored
