"""What a model was measured to give, as the report and the model card both say it."""

import math
from collections.abc import Iterator

from transformerbench.classify.checked import Checked, Source
from transformerbench.classify.metrics import Metrics
from transformerbench.classify.records import Winner
from transformerbench.classify.threshold import LOWEST_THRESHOLD
from transformerbench.errors import Message
from transformerbench.wording import figure, percent, quoted

ROWS: dict[Source, Message] = {
    "held-out": "the held-out rows",
    "validation": "the validation file",
    "test": "the test file",
}
FEWEST_REAL_ROWS, ROUNDED_TO = 200, 50


def target_words(target: float) -> str:
    return f"{100 * target:g}%"


def threshold_words(winner: Winner, set_on: Source, checked: Checked | None) -> Message:
    """With the figures of `checked`, or else those that the held-out rows gave."""
    assert winner.target_accuracy is not None
    target, measured = target_words(winner.target_accuracy), checked or winner
    margin = ", with a margin for chance" * (set_on == "validation")
    if winner.threshold is None:
        more = "rows for that file" if set_on == "validation" else "rows"
        return (
            f"No threshold on the confidence reaches {target} accuracy on {ROWS[set_on]}{margin}, "
            f"so every row counts as unsure. Label more {more}, or lower target_accuracy."
        )
    rows = ROWS[checked.source if checked else "held-out"]
    text = f"Accept a label only at a confidence of {winner.threshold:g} or more. "
    if measured.answered_accuracy is None:
        return text + f"That answers none of {rows}."
    text += (
        f"That answers {percent(measured.coverage)} of {rows}, and "
        f"{percent(measured.answered_accuracy)} of those are right. "
    )
    if checked and checked.misses(winner.target_accuracy):
        return text + "That is below the target, so set the threshold on a sample of such rows."
    if winner.threshold > LOWEST_THRESHOLD and set_on == (
        checked.source if checked else "held-out"
    ):
        return text + f"These rows set it{margin}, so expect about {target} on new ones."
    return text + f"It was set for {target} on {ROWS[set_on]}{margin}."


def rows_to_check(winner: Winner) -> int:
    """Of real traffic, whose 95% interval would show twice the errors that the target allows."""
    target = min(winner.target_accuracy or 0, 0.999)
    rows = 1.96**2 * target / (1 - target) / (winner.coverage or 1)
    return max(FEWEST_REAL_ROWS, ROUNDED_TO * math.ceil(rows / ROUNDED_TO))


def binary_words(row: Metrics) -> Iterator[Message]:
    """A sentence, if there are two classes."""
    if row.positive is not None and row.roc_auc is not None:
        yield (
            f"For {quoted(row.positive)}, the precision is {percent(row.precision_binary)}, the "
            f"recall {percent(row.recall_binary)}, the ROC AUC {figure(row.roc_auc)} and the "
            f"average precision {figure(row.average_precision)}."
        )
