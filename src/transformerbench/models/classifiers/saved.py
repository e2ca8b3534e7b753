"""classifier.json, which says how to use the model in a folder under results/models/."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from pydantic import BaseModel

from transformerbench.data.cleaning import Cleaning, cleaner
from transformerbench.data.examples import Text
from transformerbench.data.reading import LabelKind
from transformerbench.errors import DamagedFileError, UserError
from transformerbench.models.classifiers.confidence import calibrated
from transformerbench.models.classifiers.records import Calibration, Method
from transformerbench.pipeline.records import FORMAT_VERSION, read_stored
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Decoded, Task

SETTINGS_FILE = "classifier.json"


class Prediction(NamedTuple):
    label: str
    confidence: float


class Columns(BaseModel):
    """Those of the training file that made up the text."""

    text: list[str] | None = None
    text_pair: str | None = None
    whole_row: list[str] = []  # in place of `text`
    header: bool = True

    def example(self) -> Text:
        cells = [f"{name}: ..." if self.header else "..." for name in self.whole_row]
        first = ", ".join(cells) or "A new text"
        return (first, "Its partner") if self.text_pair else first


class SavedClassifier(BaseModel):
    format_version: int = FORMAT_VERSION
    method: Method
    label_kind: LabelKind = "class"
    labels: list[str]
    label_thresholds: list[float] = []  # the probability from which each of several labels is given
    columns: Columns = Columns()
    cleaning: Cleaning | None = None
    calibration: Calibration = Calibration()
    threshold: float | None = None
    target_accuracy: float | None = None

    def cleaner(self) -> Callable[[Text], Text]:
        """A text of which cleaning would leave nothing stays as it is, so that it gets a label."""
        clean = cleaner(self.cleaning or Cleaning())

        def one(text: str) -> str:
            return clean(text) or text

        return lambda text: one(text) if isinstance(text, str) else (one(text[0]), one(text[1]))

    @property
    def task(self) -> Task:
        return TASKS[self.label_kind](self.labels)

    def decode(self, outputs: NDArray[Any]) -> Decoded:
        predicted, probabilities = self.task.decode(outputs, self.label_thresholds)
        return Decoded(predicted, calibrated(self.calibration, probabilities).tolist())

    def predictions(self, outputs: NDArray[Any]) -> list[Any]:
        """For each row: a `Prediction`, a list of labels, or a number."""
        predicted, confidence = self.decode(outputs)
        named = list(map(self.task.named, predicted))
        return list(map(Prediction, named, confidence)) if confidence else named


def saved_classifier(folder: Path) -> SavedClassifier | None:
    """`None` for any other model."""
    if not (path := folder / SETTINGS_FILE).is_file():
        return None
    try:
        return read_stored(path, SavedClassifier)
    except DamagedFileError:
        raise UserError(f"{path} is damaged. Copy the model's folder again.") from None
