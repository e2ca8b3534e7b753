"""TF-IDF of each text's start, as a method. A blend learns from it how much the start matters."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from transformerbench.classify.method import Classifier, ModelFolder, Outline
from transformerbench.classify.methods.tfidf.method import TfidfMethod
from transformerbench.data.examples import Text, each_part
from transformerbench.errors import Message
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Task, Values

CHARACTERS = 200  # saved models depend on it


def _starts(texts: Sequence[Text]) -> list[Text]:
    return [each_part(lambda part: part[:CHARACTERS], text) for text in texts]


class Opening(Classifier):
    def __init__(self, whole: Classifier) -> None:
        self._whole, self.thresholds = whole, whole.thresholds

    @property
    def width(self) -> int:
        return self._whole.width

    def outputs(self, texts: Sequence[Text]) -> Array:
        return self._whole.outputs(_starts(texts))

    def save(self, folder: Path) -> None:
        self._whole.save(folder)


class OpeningMethod(TfidfMethod):
    name, marker = "opening", ("v", 4)
    title: ClassVar[Message] = "opening words"

    def described(self, task: Task) -> Message:
        return f"TF-IDF of each text's first {CHARACTERS} characters, with {self.training(task)}"

    def suits(self, dataset: Outline) -> bool:
        return dataset.is_blended and dataset.mean_characters > 2 * CHARACTERS

    def fit(self, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool) -> Classifier:
        return Opening(super().fit(_starts(texts), truth, task, imbalanced))

    def load(self, folder: ModelFolder) -> Classifier:
        return Opening(super().load(folder))


METHOD = OpeningMethod()
