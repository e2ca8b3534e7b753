"""A way to build a classifier: how it is trained on all rows, saved, loaded and described."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from transformerbench.checkpoints.recipe import Recipe
from transformerbench.data.examples import Text, in_chunks
from transformerbench.data.splits import Split
from transformerbench.errors import Message, UserError
from transformerbench.jobs.spec import Target
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Task, Values

CHUNK_CHARACTERS = 100_000  # that a classifier gets at once, which bounds its memory


class Model(Protocol):
    """Anything that `Runner` runs. It gives a row of outputs for each cleaned text."""

    @property
    def engine_name(self) -> str | None: ...

    @property
    def batch_size(self) -> int | None: ...

    def __call__(
        self,
        texts: Iterable[Text],
        prompt_name: str | None = None,
        tick: Callable[[int], object] = int,
    ) -> Array: ...


@dataclass(frozen=True)
class ModelFolder:
    """A saved classifier that is being opened."""

    path: Path
    paired: bool = False  # it takes pairs of texts
    # Opens the transformer in it for a `task` of `Runner`, with the engine that the user asks for.
    open_transformer: Callable[[str, Recipe], Model] | None = None


@dataclass(frozen=True)
class Refitting:
    """What a method is given to train the winner for the last time."""

    model: str  # as in its evaluation
    corpus: Corpus
    imbalanced: bool
    split: Split  # the first fold's
    records: Mapping[str, Path]  # of the dataset's steps that have a `refit_seconds`, by step
    target: Target
    progress: Progress


class Refitted(NamedTuple):
    rows: list[int]  # that it was trained on
    thresholds: Sequence[float]


class Standalone(NamedTuple):
    """How another library runs a saved classifier."""

    library: str
    imports: str
    code: str  # it computes `outputs` for `{text}`, which is `{parts}` as separate arguments


class Method(ABC):
    name: ClassVar[str]  # in the tables, summary.json and classifier.json
    pretrained: ClassVar[bool] = False  # it starts from one of the study's models
    rows_of_pair: ClassVar[int] = 1  # that its model runs; two if it embeds each text by itself
    # What the report calls it. The braces take the evaluation's model.
    in_verdict: ClassVar[Message] = "{}"
    in_chart: ClassVar[Message] = "{}"
    in_legend: ClassVar[Message] = "{}"
    as_rival: ClassVar[Message] = "for {}"  # after its score
    marker: ClassVar[tuple[str, int]] = ("s", 4)  # and its size, in Matplotlib's terms
    served_note: ClassVar[Message] = ""  # how the `score` job tries inference settings on it

    @abstractmethod
    def described(self, task: Task) -> Message:
        """For the model card, after "It is"."""

    @abstractmethod
    def training(self, task: Task) -> Message:
        """For a table, after the model's name."""

    @abstractmethod
    def refit(self, job: Refitting, folder: Path) -> Refitted:
        """Make `folder`, and write the model into it."""

    @abstractmethod
    def load(self, folder: ModelFolder) -> Model: ...

    def load_encoder(self, folder: ModelFolder, task: str) -> Model:
        """Without its head."""
        raise UserError(f"{folder.path} holds a {self.name} classifier, which gives no {task}.")

    def can_serve(self, max_length: int | None, paired: bool) -> bool:
        """Whether its model's timings in `inference` under this limit hold for the classifier."""
        return False

    def standalone(self, folder: ModelFolder) -> Standalone | None:
        return None


class Classifier(ABC):
    """A `Model` that needs no engine."""

    engine_name = batch_size = None
    thresholds: Sequence[float] = ()  # of each label, where a row can have several

    @abstractmethod
    def outputs(self, texts: Sequence[Text]) -> Array:
        """A row of logits, or the number, for each of one or more texts."""

    @property
    @abstractmethod
    def width(self) -> int:
        """Of such a row."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Into a folder that exists, and without pickling."""

    def __call__(
        self,
        texts: Iterable[Text],
        prompt_name: str | None = None,
        tick: Callable[[int], object] = int,
    ) -> Array:
        outputs = [np.empty((0, self.width), np.float32)]
        for chunk in in_chunks(texts, CHUNK_CHARACTERS):
            outputs.append(self.outputs(chunk))
            tick(len(chunk))
        return np.concatenate(outputs)


class QuickMethod(Method):
    """It is fitted on a CPU in seconds, so one job evaluates it in every study with classifiers.

    Any other method has an experiment that schedules its evaluations.
    """

    title: ClassVar[str]  # in place of a model's name
    libraries: ClassVar[tuple[str, ...]] = ()  # that it imports, besides NumPy and scikit-learn

    @abstractmethod
    def fit(self, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool) -> Classifier:
        """`imbalanced` says that rare classes count as much as common ones."""

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        corpus, rows = job.corpus, job.corpus.labelled
        classifier = self.fit(corpus.texts(rows), corpus.truth(rows), corpus.task, job.imbalanced)
        folder.mkdir()
        classifier.save(folder)
        return Refitted(rows, classifier.thresholds)
