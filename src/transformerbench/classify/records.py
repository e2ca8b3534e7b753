"""What the jobs that train, choose and save classifiers tell one another."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from transformerbench.checkpoints.source import ModelPin
from transformerbench.data.examples import Text
from transformerbench.storage.records import Outcome

Method = Literal["tfidf", "frozen", "fine-tuned"]
TFIDF = "TF-IDF"
# A training step takes three times the arithmetic of a forward pass, and runs less efficiently.
TRAINING_PASSES = {"packed": 4.5, "padded": 10.0}
NATIVE_SPEEDUP = 1.3  # of a forward pass, which training does not share
LEAST_ROW_SECONDS = 0.002  # a GPU waits for the host in each of its small steps


Scores = dict[str, float | None]  # by the tables' column names


class Scored(BaseModel):
    held_out: list[int]  # positions among the dataset's examples, from 0
    truth: list[
        Any
    ]  # for each held-out row: an index into the classes, a list of such, or a number
    clusters: list[int]  # likewise; equal texts and rows of one group share a number
    predicted: list[Any] = []
    confidence: list[float] = []  # the probability of each predicted class, before calibration


class LinearFold(Scored):
    """A fold of a baseline, or of a frozen encoder's head."""

    train_rows: int
    train_seconds: float


class Speed(BaseModel):
    """Of classifying texts, tokenizing included."""

    rows_per_s: float
    latency_ms: float  # the median for single rows
    peak_mib: float | None
    engine: str | None = None
    packs: bool = False  # `packed` could have run it too, where the engine is `native`


class Baselines(BaseModel):
    classes: list[str]
    folds: dict[str, list[LinearFold]]  # by baseline
    texts: dict[int, str]  # how each held-out text starts, by its position
    # The rest is of TF-IDF. The first release has none of it.
    labelled_rows: int | None = None
    speed: Speed | None = None
    curve: list[list[LinearFold]] = []  # the same folds, trained on fewer rows
    svm_for_classes: bool = False  # and not logistic regression


class ScreenedModel(Outcome):
    """An encoder that is `ok` was scored on all the folds, or else dropped on a sample."""

    name: str
    pin: ModelPin
    rows: int = 0  # that it was scored within
    embed_seconds: float | None = None
    scores: Scores = {}
    truncated_share: float | None = None
    speed: Speed | None = None
    needed_seconds: float | None = (
        None  # more, to score it on all rows, if the time limit stopped it
    )
    vectors: Path | None = None  # a cache, which may have been deleted
    folds: list[LinearFold] = []
    curve: list[list[LinearFold]] = []  # only the best has one
    head: str | None = None  # the first fold's, with its thresholds, as `arrays_as_text` writes it

    def epoch_seconds(self, rows: int) -> float:
        """An estimate for fine-tuning it on so many rows once."""
        assert self.speed
        engine = self.speed.engine
        passes = TRAINING_PASSES["packed" if engine == "packed" or self.speed.packs else "padded"]
        passes *= NATIVE_SPEEDUP if engine == "native" else 1
        return rows * max(passes / self.speed.rows_per_s, LEAST_ROW_SECONDS)


class Screened(BaseModel):
    classes: list[str]
    rows: int  # in all folds together
    labelled_rows: int
    models: list[ScreenedModel]  # the best first
    unfetched: list[ModelPin] = []  # which the next run tries to download again

    def finalist(self, rank: int, most_epoch_seconds: float | None) -> ScreenedModel | None:
        """If too few train in time, the quickest of the others follow."""
        ranked = [model for model in self.models if model.status == "ok" and model.speed]
        if most_epoch_seconds:
            ranked.sort(key=lambda model: max(model.epoch_seconds(self.rows), most_epoch_seconds))
        return ranked[min(rank, len(ranked)) - 1] if ranked else None


class Calibration(BaseModel):
    """Platt scaling of the predicted class's probability. The defaults leave it as it is."""

    slope: float = 1
    intercept: float = 0


class Winner(BaseModel):
    """The classifier to hand over, and what its held-out rows showed."""

    method: Method
    model: str
    base: str | None = None  # the source and revision of the pretrained model
    hub_id: str | None = None  # of that model, unless it is a folder
    licence: str | None = None  # of that model, if it is a curated one
    metric: str
    scores: Scores
    baseline_scores: Scores  # of the model that ignores the text
    cautions: list[str]
    train_rows: int  # of one fold
    held_out_rows: int
    # The rest is only for classes.
    calibration: Calibration = Calibration()
    target_accuracy: float | None = None
    threshold: float | None = None  # `None` if no threshold reaches the target
    coverage: float | None = None  # the share of rows at or above it


class Decision(BaseModel):
    winner: Winner | None = None  # `None` if nothing was learned
    # The first fold of the configuration to fine-tune on all rows, if there is to be one.
    to_train: Path | None = None
    # The options of `Runner` that serve it best, by machine and then by device.
    to_serve: dict[str, dict[str, dict[str, Any]]] = {}


class SavedFolder(Outcome):
    """The part of `save`'s result that other jobs read."""

    train_rows: int
    folder: Path | None = None
    thresholds: list[float] = []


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
