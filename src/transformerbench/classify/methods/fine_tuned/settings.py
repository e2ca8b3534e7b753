"""The settings of fine-tuning's jobs."""

from pydantic import BaseModel

from transformerbench.checkpoints.source import ModelPin

LORA_RATE_FACTOR = 10  # on a learning rate that the study leaves open
FEWEST_EPOCHS = 3  # where the study leaves them open
PROBE_EPOCHS = 0.3  # fitting the linear probe, and scoring, cost as much as this
ALONE = {"strategy": "single", "processes": 1}


class StepSettings(BaseModel):
    """All that decides what one forward and backward pass costs."""

    dtype: str
    batch_size: int
    max_length: int | None = None
    gradient_checkpointing: bool = False
    force_dtypes: bool = False
    head: str = "new"
    lora_rank: int | None = None
    lora_modules: list[str] = []

    @property
    def tokenized_for(self) -> str:
        """A probe's head takes the vectors of the model's recipe."""
        return "embeddings" if self.head == "probe" else ""


class PlannedFold(StepSettings):
    """`None` leaves a value to the job, which knows the model."""

    engine: str
    learning_rate: float | None
    epochs: int | None
    warmup: float = 0
    class_weights: bool = False
    accumulation_steps: int = 1
    strategy: str = "single"
    processes: int = 1
    fold: int  # from 1
    folds: int
    holdout: bool = False
    max_rows: int | None = None
    # What all its epochs may take, were each of them over the rows of all folds.
    most_seconds: float | None = None

    @property
    def keeps_weights(self) -> bool:
        """Where time is short, a hold-out split's model is saved, and not trained once more."""
        return bool(self.holdout and self.most_seconds and self.processes == 1)

    @property
    def configuration(self) -> str:
        """Equal for the folds of one configuration."""
        return self.model_dump_json(exclude={"fold"})


class FoldJob(PlannedFold):
    learning_rate: float
    epochs: int


class SavingJob(BaseModel):
    models: dict[str, ModelPin]  # of the configurations that can win
