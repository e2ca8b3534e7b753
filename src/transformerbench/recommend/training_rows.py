"""The rows of the fine-tuning tables. `evidence` explains the subclasses for rows that are `ok`."""

from dataclasses import dataclass
from typing import Any

from transformerbench.classify.ranking import Merit
from transformerbench.classify.records import Method, Speed
from transformerbench.data.reading import LabelKind
from transformerbench.jobs.rows import JobRow, TableRow, hidden
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Task


@dataclass(kw_only=True)
class ScoreColumns(TableRow):
    """The main scores of every task. A row has those of its own."""

    accuracy: float | None = None
    f1: float | None = None
    f1_micro: float | None = None
    spearman: float | None = None
    pearson: float | None = None
    rmse: float | None = None
    r2: float | None = None

    @property
    def scores(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ScoreColumns.__annotations__}

    def score_by(self, metric: str) -> float:
        """A constant prediction has no correlation, and ranks as if that were 0."""
        return self.scores[metric] or 0.0


@dataclass(kw_only=True)
class RankedColumns(ScoreColumns):
    """With the score that ranks the dataset's models, and its interval."""

    metric: str = "accuracy"
    score: float | None = None
    score_low: float | None = None
    score_high: float | None = None


@dataclass(kw_only=True)
class OfModel(TableRow):
    dataset: str | None = None
    model: str | None = None
    method: str | None = None


@dataclass(kw_only=True)
class TrainingRow(JobRow):
    """The columns that say how a model was fine-tuned."""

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
    warmup: float = 0
    head: str = "new"
    class_weights: bool = False
    lora_rank: int | None = None
    configuration: int | None = None  # numbered from 1 within its dataset

    @property
    def settings(self) -> dict[str, Any]:
        """Its cell of the fine-tuning grid."""
        return {
            "engine": self.engine,
            "dtype": self.dtype,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "epochs": self.epochs,
            "max_length": self.max_length,
            "accumulation_steps": self.accumulation_steps,
            "gradient_checkpointing": self.gradient_checkpointing,
            "strategy": self.strategy,
            "processes": self.processes,
            "warmup": self.warmup,
            "head": self.head,
            "class_weights": self.class_weights,
            "lora_rank": self.lora_rank,
        }

    @property
    def recipe(self) -> tuple[object, ...]:
        """What decides its accuracy, wherever it runs."""
        return self.model, *self.settings.values()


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
    # From the job's settings.
    requested: str = hidden("")  # equal for the folds of one configuration
    requested_engine: str | None = hidden()  # which may be `auto`
    engine_chosen: str | None = hidden()  # why `auto` became `engine`
    folds: int | None = hidden()
    max_rows: int | None = hidden()
    # From its record.
    labelled_rows: int | None = hidden()
    label_kind: LabelKind = hidden("class")
    classes: list[str] = hidden([])
    unseen: list[str] = hidden([])
    held_out: list[int] = hidden([])
    truth: list[Any] = hidden([])
    predicted: list[Any] = hidden([])
    clusters: list[int] = hidden([])
    confidence: list[float] = hidden([])
    step_losses: list[float | None] = hidden([])
    held_out_losses: list[float | None] = hidden([])
    emulated: str | None = hidden()
    padding_matters: bool = hidden(False)

    @property
    def task(self) -> Task:
        return TASKS[self.label_kind](self.classes)


@dataclass(kw_only=True)
class ScoredFold(FoldRow):
    train_rows: int
    train_seconds: float


@dataclass(kw_only=True)
class PooledColumns(RankedColumns):
    """The scores of all folds' predictions together. Training rows and times are per fold."""

    folds: int | None = None
    train_rows: int | None = None
    held_out_rows: int | None = None
    effective_rows: float | None = None
    train_seconds: float | None = None
    train_seconds_low: float | None = None
    train_seconds_high: float | None = None
    precision: float | None = None
    recall: float | None = None
    positive: str | None = None
    precision_binary: float | None = None
    recall_binary: float | None = None
    f1_binary: float | None = None
    accuracy_low: float | None = None
    accuracy_high: float | None = None
    accuracy_mean: float | None = None
    accuracy_mean_low: float | None = None
    accuracy_mean_high: float | None = None
    f1_mean: float | None = None
    f1_mean_low: float | None = None
    f1_mean_high: float | None = None
    by_fold: list[ScoredFold] = hidden([])
    classes: list[str] = hidden([])
    label_kind: LabelKind = "class"
    learned: bool = hidden(False)  # it is shown to beat the baseline that ignores the text
    # Each of these has one value for each held-out row.
    held_out: list[int] = hidden([])
    confidence: list[float] = hidden([])
    truth: list[Any] = hidden([])
    predicted: list[Any] = hidden([])
    clusters: list[int] = hidden([])
    correct: list[int] = hidden([])

    @property
    def task(self) -> Task:
        return TASKS[self.label_kind](self.classes)


@dataclass(kw_only=True)
class PooledScores(PooledColumns):
    train_rows: int
    held_out_rows: int
    train_seconds: float

    @property
    def constant(self) -> Any:
        """The best answer that ignores the text."""
        return self.task.constant(self.truth)

    @property
    def constant_scores(self) -> ScoreColumns:
        return ScoreColumns.of(self.task.scores(self.truth, [self.constant] * len(self.truth)))

    @property
    def merit(self) -> Merit:
        return Merit(self.learned, self.score_by(self.metric))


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
class ScoredConfiguration(PooledScores, ConfigurationRow):
    machine: str
    device: str
    model: str
    labelled_rows: int
    method: Method = hidden("fine-tuned")

    @property
    def used_rows(self) -> int:
        """In its folds. With a hold-out split, most of them are never scored."""
        return self.held_out_rows + (self.train_rows if self.folds == 1 else 0)

    @property
    def file_seconds(self) -> float:
        """The time to train on all labelled rows, scaled from a fold's."""
        return self.train_seconds * self.labelled_rows / self.train_rows

    @property
    def devices_billed(self) -> int:
        """How many times the hourly price is due. Processes have a GPU each, but share a CPU."""
        return (self.processes or 1) if self.device == "cuda" else 1


@dataclass(kw_only=True)
class ScoredLinear(ScoredConfiguration):
    """TF-IDF, or a frozen encoder with its head. Its `train_seconds` include the embedding."""

    speed: Speed = hidden()
    paired: bool = hidden(False)  # it reads each text of a pair by itself
    svm_for_classes: bool = hidden(False)  # of TF-IDF
    truncated_share: float | None = None
    curve: list[PooledScores] = hidden([])  # on fewer training rows, the fewest first

    @property
    def recipe(self) -> tuple[object, ...]:
        return self.model, self.method


@dataclass(kw_only=True)
class _BaselineColumns(JobRow):
    machine: str | None = hidden()
    device: str | None = hidden()
    model: str | None = hidden()
    floor: str | None = None  # the baseline's name
    texts: dict[int, str] = hidden({})  # how each held-out text starts, by its position


@dataclass(kw_only=True)
class BaselineRow(PooledColumns, _BaselineColumns):
    """A row of floors.csv: a classifier without a transformer, scored on the same folds."""


@dataclass(kw_only=True)
class ScoredBaseline(PooledScores, BaselineRow):
    floor: str
