"""What the jobs that choose, save and serve the winner tell one another."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from transformerbench.classify.evaluation import Scores
from transformerbench.data.examples import Text
from transformerbench.storage.records import Outcome


class ClassShare(NamedTuple):
    label: str
    share: float  # of its rows, that get their label


class Calibration(BaseModel):
    """Platt scaling of the predicted class's probability. The defaults leave it as it is."""

    slope: float = 1
    intercept: float = 0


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
    # The rest is only for classes.
    calibration: Calibration = Calibration()
    target_accuracy: float | None = None
    threshold: float | None = None  # `None` if no threshold reaches the target
    coverage: float | None = None  # the share of rows at or above it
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
    """Each list has one value for each labelled row of the test file."""

    labels: list[str]  # the model's classes, and then any that only the test file has
    truth: list[Any]
    predicted: list[Any]
    confidence: list[float]  # calibrated; only classes have one
    seen: list[bool]  # whether the model was trained on the same text
    clusters: list[int]  # equal texts share a number


class Exported(Outcome):
    winner: Winner | None = None
    folder: Path | None = None
    classes: list[str] = []
    train_rows: int | None = None
    example: Text = ""  # of a text in the form that it takes
    test: TestPredictions | None = None
