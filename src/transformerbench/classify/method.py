"""A way to build a classifier: how it is trained on all rows, saved, loaded and described."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from transformerbench.checkpoints.recipe import Recipe
from transformerbench.classify.evaluation import Blend
from transformerbench.classify.records import Precision
from transformerbench.classify.sample import Sample
from transformerbench.data.examples import Text, in_chunks
from transformerbench.data.splits import Split
from transformerbench.errors import Message, UserError
from transformerbench.jobs.spec import Target
from transformerbench.storage.progress import Progress
from transformerbench.tasks.corpus import Corpus
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Task, Values

CHUNK_CHARACTERS = 100_000  # that a classifier gets at once, which bounds its memory
READING_FILE = "reading.json"  # beside an encoder: what its recipe cannot say of how it is run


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


class Assessed(NamedTuple):
    """What a model made of some texts."""

    outputs: Array
    similarity: Array | None = None  # as `Familiarity` gives it, if the model has one


class VectorModel(ABC):
    """A `Model` whose own vectors also tell how familiar a text is."""

    @abstractmethod
    def with_vectors(
        self, texts: list[Text], tick: Callable[[int], object], prompt_name: str | None = None
    ) -> tuple[Array, Array | None]:
        """The outputs, and the vectors that they come from. Pairs have none."""


@dataclass(frozen=True)
class ModelFolder:
    """A saved classifier that is being opened."""

    path: Path
    paired: bool = False  # it takes pairs of texts
    # Opens a transformer in it for a `task` of `Runner`, with the engine that the user asks for.
    open_transformer: Callable[["ModelFolder", str, Recipe], Model] | None = None
    exact: bool = False  # it runs in fp32, whatever the user asks for
    task: Task | None = None
    features: Sequence[str] = ()  # the other columns that it takes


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
    sample: Sample = field(default_factory=Sample)
    precision: Precision | None = None  # in which the sample is run
    quick_rows: list[int] | None = None  # for a quick method, if there is no time for all
    blend: Blend | None = None
    shared: dict[str, Any] = field(default_factory=dict)  # what one member leaves for the next

    @property
    def served_on(self) -> Target:
        device = self.precision.device if self.precision else self.target.device
        return self.target.model_copy(update={"device": device})


class Refitted(NamedTuple):
    rows: list[int]  # that it was trained on
    thresholds: Sequence[float]
    validated: Array | None = None  # the sample's out-of-fold outputs, if it learned from that too
    vectors: Array | None = None  # of the rows and then of the sample, for a `VectorModel`


class Standalone(NamedTuple):
    """How another library runs a saved classifier."""

    library: str
    imports: str
    code: str  # it computes `outputs` for `{text}`, which is `{parts}` as separate arguments
    truncates: bool = False  # a text that the classifier reads in pieces


class Method(ABC):
    name: ClassVar[str]  # in the tables, summary.json and classifier.json
    pretrained: ClassVar[bool] = False  # it starts from one of the study's models
    learns_from_sample: ClassVar[bool] = True  # the validation file's rows
    takes_cells: ClassVar[bool] = False  # of the dataset's `features`
    rows_of_pair: ClassVar[int] = 1  # that its model runs; two if it embeds each text by itself
    # What the report calls it. The braces take the evaluation's model.
    in_verdict: ClassVar[Message] = "{}"
    in_chart: ClassVar[Message] = "{}"
    in_legend: ClassVar[Message] = "{}"
    as_rival: ClassVar[Message] = "for {}"  # after its score
    marker: ClassVar[tuple[str, int]] = ("s", 4)  # and its size, in Matplotlib's terms
    served_note: ClassVar[Message] = ""  # how the `score` job tries inference settings on it

    peers: Mapping[str, "Method"]  # the registry sets it, since no method may import that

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

    def place_in_blend(self, model: str) -> str:
        """Members that share an encoder give the same, and so share its folder."""
        return f"{self.name} {model}" if self.pretrained else self.name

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


class Outline(NamedTuple):
    """What is known of a dataset before any classifier is trained on it."""

    mean_characters: float
    has_features: bool
    is_blended: bool


class QuickMethod(Method):
    """It is fitted on a CPU in seconds, so one job evaluates it on every dataset that it suits.

    Any other method has an experiment that schedules its evaluations.
    """

    title: ClassVar[str]  # in place of a model's name
    libraries: ClassVar[tuple[str, ...]] = ()  # that it imports, besides those that all methods do

    def suits(self, dataset: Outline) -> bool:
        return True

    @abstractmethod
    def fit(self, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool) -> Classifier:
        """`imbalanced` says that rare classes count as much as common ones."""

    def fit_all(self, job: Refitting, rows: list[int]) -> tuple[Classifier, Array | None]:
        """On these rows and the sample. It also gives the sample's out-of-fold outputs."""
        corpus, sample = job.corpus, job.sample

        def fit(known: list[int] | None = None) -> Classifier:
            more = sample.learnable(known)
            texts = corpus.texts(rows) + [sample.texts[i] for i in more]
            truth = corpus.truth(rows) + [sample.truth[i] for i in more]
            return self.fit(texts, truth, corpus.task, job.imbalanced)

        validated = sample.out_of_fold(lambda known, own: fit(known)(sample.texts[i] for i in own))
        return fit(), validated

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        rows = job.quick_rows or job.corpus.labelled
        classifier, validated = self.fit_all(job, rows)
        folder.mkdir()
        classifier.save(folder)
        return Refitted(rows, classifier.thresholds, validated)
