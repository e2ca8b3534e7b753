"""What a classifier showed on held-out rows. It is all that choosing and the report see of it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from transformerbench.errors import Message

Scores = dict[str, float | None]  # by the tables' column names


class Fold(BaseModel):
    """Each list but the thresholds has one value for each held-out row."""

    held_out: list[int]  # positions among the dataset's examples, from 0
    truth: list[Any]  # an index into the classes, a list of such, or a number
    clusters: list[int]  # near copies and rows of one group share a number
    predicted: list[Any] = []
    confidence: list[float] = []  # the probability of each predicted class, before calibration
    thresholds: list[float] = []  # of each label, where a row can have several
    temperature: float = 1  # of the logits, that suits the held-out rows best
    outputs: Path | None = None  # a NumPy file with each row's logits, or its number
    similarity: list[float] = []  # to the training rows
    train_rows: int
    used_rows: int | None = None  # in all folds together
    train_seconds: float = 0


class Speed(BaseModel):
    """Of classifying texts, tokenizing included."""

    rows_per_s: float
    latency_ms: float  # the median for single rows
    peak_mib: float | None
    engine: str | None = None
    dtype: str = "fp32"
    packs: bool = False  # `packed` could have run it too, where the engine is `native`
    head_seconds: float = 0  # of a row, that a kernel head or a blend's quick members take on a CPU

    def is_like(self, engine: str, dtype: str) -> bool:
        """Whether that setting gives the outputs that the classifier was scored on."""
        return dtype == self.dtype and (dtype == "fp32" or engine == self.engine)


@dataclass(kw_only=True)
class Tuning:
    """How a transformer's own weights were trained."""

    engine: str | None = None
    dtype: str | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    epochs: int | None = None
    max_length: int | None = None
    accumulation_steps: int | None = None
    gradient_checkpointing: bool | None = None
    strategy: str | None = None
    processes: int | None = None
    warmup: float | None = None
    head: str | None = None
    class_weights: bool | None = None
    lora_rank: int | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Tuning)}


class Member(BaseModel):
    method: str
    model: str
    weight: float
    exact: bool = False  # it was scored in fp32 beside members that were not, and always runs so


class Blend(BaseModel):
    """A sum of its members' outputs. The first member tells how familiar a text is."""

    members: list[Member]
    bias: list[float]
    thresholds: list[float] = []  # of each label, where a row can have several


class Evaluation(BaseModel):
    method: str  # its name in the registry
    model: str  # the study's name for its pretrained model, or else the method's title
    training: Message  # how it was trained
    tuning: Tuning | None = None
    classes: list[str]
    labelled_rows: int  # in the whole file
    folds: list[Fold]
    curve: list[list[Fold]] = []  # the same folds on fewer training rows, the fewest first
    speed: Speed | None = None  # if it was timed as it was evaluated
    peak_mib: float | None = None  # in training
    truncated_share: float | None = None  # of the rows, by its own limit on their length
    long_share: float | None = None  # of the rows, that it reads in pieces
    blend: Blend | None = None
    is_preferred: bool = False  # of all blends and their members, by its loss and its cost
    # The rest is for one that has a `tuning`, or a member with one.
    tokenized_for: str | None = None  # the `task` of the stored tokens that it was trained on
    scoring_seconds: float | None = None  # of one fold's held-out rows
    first_fold: Path | None = None  # that job's record
    collapsed: bool = False  # a fold gave every row the same answer
    diverged: bool = False
    disturbed: bool = False  # by other programs


class Baselines(BaseModel):
    """The record of a quick method's evaluation, with what every method is compared to."""

    evaluation: Evaluation
    constant: list[Fold]  # of the best answer that ignores the text
    texts: dict[int, str]  # how each held-out text starts, by its position


class Blends(BaseModel):
    """The record of the `blend` job."""

    evaluations: list[Evaluation]  # from the cheapest
    machine: str  # on which their encoders were timed
    device: str
