"""classifier.json, which says how to use the model in a folder under results/models/."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from pydantic import BaseModel

from transformerbench.data.cleaning import Cleaning, cleaner
from transformerbench.data.examples import Text
from transformerbench.errors import DamagedFileError, UserError
from transformerbench.models.classifiers.confidence import calibrated, top_class
from transformerbench.models.classifiers.records import Calibration, Method
from transformerbench.pipeline.records import FORMAT_VERSION, read_stored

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
    labels: list[str]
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

    def predictions(self, logits: NDArray[Any]) -> list[Prediction]:
        classes, probabilities = top_class(logits)
        confidences = calibrated(self.calibration, probabilities).tolist()
        return [Prediction(self.labels[i], c) for i, c in zip(classes, confidences, strict=True)]


def saved_classifier(folder: Path) -> SavedClassifier | None:
    """`None` for any other model."""
    if not (path := folder / SETTINGS_FILE).is_file():
        return None
    try:
        return read_stored(path, SavedClassifier)
    except DamagedFileError:
        raise UserError(f"{path} is damaged. Copy the model's folder again.") from None
