"""The rows of the fine-tuning tables."""

from dataclasses import dataclass
from typing import Any

from transformerbench.classify.evaluation import Tuning
from transformerbench.classify.methods.fine_tuned.records import TrainedFold
from transformerbench.classify.metrics import ScoreColumns
from transformerbench.experiments.finetune.evidence import FoldResult
from transformerbench.jobs.rows import JobRow, TableRow, hidden
from transformerbench.recommend.classifiers import FailedClassifier, ScoredClassifier
from transformerbench.recommend.scores import LabelColumns, PooledColumns


@dataclass(kw_only=True)
class TrainingRow(Tuning, JobRow):
    configuration: int | None = None  # numbered from 1 within its dataset

    @property
    def on_device(self) -> dict[str, Any]:
        """Its settings, with the device as one of them."""
        return {"device": self.device} | self.settings

    @property
    def detail(self) -> dict[str, Any]:
        """Its fields as a `DetailRow`."""
        return {name: getattr(self, name) for name in DetailRow.columns()}


@dataclass(kw_only=True)
class FoldRow(ScoreColumns, TrainingRow):
    """A row of finetune.csv."""

    fold: int | None = None
    threads: int | None = None
    train_rows: int | None = None
    held_out_rows: int | None = None
    train_seconds: float | None = None
    precision: float | None = None
    recall: float | None = None
    loss: float | None = None
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    evaluate_seconds: float | None = None
    train_tokens: int | None = None
    trained_parameters: int | None = None
    tokens_per_s: float | None = None
    cut_rows: int | None = None  # training rows that `max_length` truncated
    peak_mib: float | None = None
    load_seconds: float | None = None
    first_call_seconds: float | None = None
    collapsed: bool | None = None
    diverged: bool | None = None
    resumes: int | None = None
    other_cores: float | None = None
    other_gpu_processes: int | None = None
    host_memory_before_mib: float | None = None
    host_memory_after_mib: float | None = None
    gpu_memory_before_mib: float | None = None
    gpu_memory_after_mib: float | None = None
    gpu_busy_before_share: float | None = None
    gpu_busy_after_share: float | None = None
    gpu_energy_j: float | None = None
    gpu_energy_source: str | None = None
    cpu_energy_j: float | None = None
    short_window: bool | None = None
    engine_chosen: str | None = hidden()  # why `auto` became `engine`
    result: FoldResult = hidden()


@dataclass(kw_only=True)
class ScoredFold(FoldRow):
    train_rows: int
    train_seconds: float
    trained: TrainedFold = hidden()


@dataclass(kw_only=True)
class ConfigurationRow(PooledColumns, TrainingRow):
    """A row of finetune_summary.csv."""

    labelled_rows: int | None = None
    majority_share: float | None = None
    trained_parameters: int | None = None
    loss: float | None = None
    evaluate_seconds: float | None = None
    tokens_per_s: float | None = None
    peak_mib: float | None = None
    gpu_energy_j: float | None = None
    cpu_energy_j: float | None = None
    best: bool = False
    efficient: bool | None = None
    engine_chosen: str | None = None
    collapsed: bool | None = None
    diverged: bool | None = None
    record: str | None = hidden()


@dataclass(kw_only=True)
class ScoredConfiguration(ScoredClassifier, ConfigurationRow):
    labelled_rows: int


@dataclass(kw_only=True)
class FailedConfiguration(FailedClassifier, ConfigurationRow):
    pass


@dataclass(kw_only=True)
class AccuracyTest(TableRow):
    """A row of finetune_tests.csv: one configuration against another, or against a baseline."""

    machine: str | None
    dataset: str | None
    configuration: int | None
    against_configuration: int | None
    against_floor: str | None
    metric: str
    difference: float
    difference_low: float
    difference_high: float
    p: float
    p_adjusted: float
    verdict: str


@dataclass(kw_only=True)
class DetailRow(TableRow):
    """The first columns of a table that has many rows for each configuration."""

    machine: str | None
    dataset: str | None
    model: str
    configuration: int | None


@dataclass(kw_only=True)
class CurvePoint(DetailRow):
    fold: int | None
    split: str
    epoch: float
    loss: float | None  # `None` if it was not finite


@dataclass(kw_only=True)
class ConfusionCell(DetailRow):
    label: str
    predicted: str
    rows: int


@dataclass(kw_only=True)
class ClassScore(LabelColumns, DetailRow):
    pass


@dataclass(kw_only=True)
class PublishedRow(TableRow):
    """A score from the literature, which the study file gives."""

    dataset: str | None
    name: str
    accuracy: float
    f1: float | None = None
    train_rows: int | None = None
    source: str | None = None


@dataclass(kw_only=True)
class PredictionRow(DetailRow):
    fold: int | None
    row: int  # among the dataset's examples, until `point_into_files` sets both of these
    line: int | None = None
    label: str | float
    predicted: str | float
    confidence: float | None
    text: str | None


@dataclass(kw_only=True)
class SavedRow(TrainingRow):
    train_rows: int | None = None
    train_seconds: float | None = None
    folder: str | None = None
