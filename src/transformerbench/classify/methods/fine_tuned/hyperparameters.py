"""The learning rate and epochs of a study that names neither."""

import math

from transformerbench.checkpoints.sizes import ModelSize, size_of
from transformerbench.checkpoints.source import ModelPin
from transformerbench.classify.finalists import screened_model
from transformerbench.classify.methods.fine_tuned.settings import (
    FEWEST_EPOCHS,
    LORA_RATE_FACTOR,
    PROBE_EPOCHS,
    PlannedFold,
)

BASE_RATE, BASE_SIZE = 4e-5, ModelSize(768, 12, 0)
HIGHEST_RATE = 5e-4
# A new head must be learnt first, which a head from the linear probe has been.
ENOUGH_STEPS = {"new": 600, "probe": 300}
MOST_EPOCHS = 10
SPARE_EPOCHS = 4  # where a time limit leaves room for more than the rule asks


def learning_rate(size: ModelSize) -> float:
    """Adam's best rate falls with a model's width, and with the square root of its depth."""
    rate = BASE_RATE * BASE_SIZE.width / size.width * math.sqrt(BASE_SIZE.depth / size.depth)
    return float(f"{min(rate, HIGHEST_RATE):.2g}")


def epochs(settings: PlannedFold, rows: int) -> int:
    """Few rows need more epochs to make enough steps. `rows` are those of all folds together."""
    train_rows = rows * (settings.folds - 1) / settings.folds
    steps = math.ceil(train_rows / settings.batch_size / settings.accumulation_steps)
    return min(MOST_EPOCHS, max(FEWEST_EPOCHS, math.ceil(ENOUGH_STEPS[settings.head] / steps)))


def choose_hyperparameters(
    settings: PlannedFold, model: ModelPin, rows: int
) -> dict[str, int | float]:
    """The values that `settings` leaves open. They are the same for every fold."""
    if settings.epochs:
        return {}
    count = epochs(settings, rows)
    if model.finalist and (seconds := settings.most_seconds):
        affordable = seconds / screened_model(model.finalist).epoch_seconds(rows) - PROBE_EPOCHS
        count = max(1, min(int(affordable), max(count, SPARE_EPOCHS)))
    rate = learning_rate(size_of(model)) * (LORA_RATE_FACTOR if settings.lora_rank else 1)
    return {"learning_rate": float(f"{rate:.2g}"), "epochs": count}
