"""classifier.json, which says how to use the model in a folder under results/models/."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from transformerbench.checkpoints.recipe import PROMPTS_FILE, listed_modules, read_json
from transformerbench.classify.calibration import calibrated
from transformerbench.classify.method import READING_FILE, Assessed, ModelFolder
from transformerbench.classify.records import Calibration
from transformerbench.classify.threshold import LOWEST_THRESHOLD, NO_THRESHOLD
from transformerbench.data.cleaning import Cleaning, cleaner
from transformerbench.data.examples import Text, each_part
from transformerbench.data.reading import LabelKind
from transformerbench.data.values import composed, trimmed
from transformerbench.errors import DamagedFileError, Message, UserError
from transformerbench.models.given_rows import RowReader
from transformerbench.storage.files import file_sha256
from transformerbench.storage.records import read_stored
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Decoded, Floats, Task

SETTINGS_FILE = "classifier.json"
CARD_FILE = "README.md"
# No other model has one of these.
OWN_FILES = (
    *("tfidf.safetensors", "pair_head.safetensors", "kernel_head.safetensors"),
    *("columns.safetensors", "blend.json"),
)
CARD_WORDS: Message = "trained by transformerbench on"  # every release's card has them


class Prediction(NamedTuple):
    label: str
    confidence: float


class Columns(BaseModel):
    """Those of the training file that made up the text."""

    text: list[str] | None = None
    text_pair: str | None = None
    whole_row: list[str] = []  # in place of `text`
    header: bool = True
    features: list[str] = []  # the other columns that it takes

    @property
    def is_prose(self) -> bool:
        return len(self.text or self.whole_row) <= 1

    def reader(self) -> RowReader | None:
        """Of mappings, unless the model does not know its columns."""
        given = self.text or [], self.text_pair, self.whole_row, self.features, self.header
        return RowReader(*given) if self.text or self.whole_row else None

    def example_row(self) -> dict[str, str] | None:
        """For a model that takes more than a text."""
        texts = dict.fromkeys([*(self.text or []), *filter(None, [self.text_pair])], "A new text")
        others = dict.fromkeys(self.whole_row, "...") | dict.fromkeys(self.features, "")
        return texts | others if self.features else None

    def example(self) -> Text:
        cells = [f"{name}: ..." if self.header else "..." for name in self.whole_row]
        first = ", ".join(cells) or "A new text"
        return (first, "Its partner") if self.text_pair else first


class SavedClassifier(BaseModel):
    format_version: int = 1  # the first that knows all that it holds, so older installs open it
    method: str
    label_kind: LabelKind = "class"
    labels: list[str]
    label_thresholds: list[float] = []  # the probability from which each label is given
    columns: Columns = Columns()
    cleaning: Cleaning | None = None
    calibration: Calibration = Calibration()
    threshold: float | None = None
    target_accuracy: float | None = None
    # What the threshold was measured to give, on the rows that the model card names.
    coverage: float | None = None
    answered_accuracy: float | None = None
    temperature: float = 1
    label: str | list[str] | None = None  # the training file's column
    metric: str | None = None  # by which it was chosen
    none_label: str | None = None
    positive: str | None = None
    sha256: dict[str, str] = {}  # of the model's files, by their path within its folder

    def write(self, folder: Path) -> None:
        """After the model's own files, and before its card."""
        has_cut_off = self.label_kind == "class" and self.label_thresholds
        if self.calibration.unfamiliar or has_cut_off or (folder / READING_FILE).exists():
            self.format_version = 2
        paths = sorted(filter(Path.is_file, folder.rglob("*")))
        self.sha256 = {path.relative_to(folder).as_posix(): file_sha256(path) for path in paths}
        (folder / SETTINGS_FILE).write_text(self.model_dump_json(indent=2) + "\n", "utf-8")

    def check_files(self, folder: Path) -> None:
        """Without some files a model still loads, as it does from a mix of two models' files."""
        for name, sha256 in self.sha256.items():
            if not (folder / name).is_file() or file_sha256(folder / name) != sha256:
                raise UserError(
                    f"{folder / name} is missing, damaged or from another model. Copy the model's "
                    "folder again. If you changed that file on purpose, remove it from `sha256` in "
                    f"{SETTINGS_FILE}."
                )

    def folder(self, path: Path) -> ModelFolder:
        columns = self.columns
        return ModelFolder(path, bool(columns.text_pair), task=self.task, features=columns.features)

    def cleaner(self) -> Callable[[Text], Text]:
        """As a table's cell was read and cleaned for training.

        A text of which nothing would be left stays as it is, so that it gets a label.
        """
        clean = cleaner(self.cleaning or Cleaning())

        def one(text: str) -> str:
            text = composed(trimmed(text) or text)
            return clean(text) or text

        return partial(each_part, one)

    @property
    def task(self) -> Task:
        return TASKS[self.label_kind](self.labels)

    @property
    def unsure_below(self) -> float:
        """A folder from before there was always a threshold may have none, or 0."""
        if self.threshold is None and self.target_accuracy is not None:
            return NO_THRESHOLD
        return self.threshold or LOWEST_THRESHOLD

    def decode(self, assessed: Assessed) -> Decoded:
        predicted, probabilities = self.task.decode(assessed.outputs, self.label_thresholds)
        confidence = calibrated(self.calibration, probabilities, assessed.similarity)
        return Decoded(predicted, confidence.tolist())

    def predictions(self, assessed: Assessed) -> list[Any]:
        """For each row: a `Prediction`, a list of labels, or a number."""
        predicted, confidence = self.decode(assessed)
        named = list(map(self.task.named, predicted))
        return list(map(Prediction, named, confidence)) if confidence else named

    def probabilities(self, assessed: Assessed) -> Floats:
        return self.task.probabilities(assessed.outputs / self.temperature)


def _holds_classifier(folder: Path) -> bool:
    if any((folder / name).is_file() for name in OWN_FILES):
        return True
    if (card := folder / CARD_FILE).is_file() and CARD_WORDS.encode() in card.read_bytes():
        return True
    # A head follows the normalisation, and sentence-transformers itself would note its version.
    has_head = [module.kind for module in listed_modules(folder)[-2:]] == ["Normalize", "Dense"]
    prompts = folder / PROMPTS_FILE
    return has_head and prompts.is_file() and "__version__" not in read_json(prompts)


def saved_classifier(folder: Path) -> SavedClassifier | None:
    """`None` for any other model."""
    if not (path := folder / SETTINGS_FILE).is_file():
        if _holds_classifier(folder):
            raise UserError(
                f"{folder} holds a saved classifier, but lacks its {SETTINGS_FILE}, which has the "
                "labels. Copy the whole folder from results/models/."
            )
        return None
    try:
        return read_stored(path, SavedClassifier)
    except DamagedFileError:
        raise UserError(f"{path} is damaged. Copy the model's folder again.") from None
