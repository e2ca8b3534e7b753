"""Whether the best configuration really is more accurate than the others, and than the floors."""

from collections.abc import Sequence

import numpy as np

from transformerbench.measure.statistics import (
    effective_rows,
    fold_difference,
    holm,
)
from transformerbench.reporting.tables import (
    Row,
)

COLUMNS = [
    *(
        "machine",
        "dataset",
        "configuration",
        "against_configuration",
        "against_floor",
        "difference",
    ),
    *("difference_low", "difference_high", "p", "p_adjusted", "verdict"),
]
TIE = 0.01  # of accuracy
LEVEL = 0.05

AXES = [
    *("engine", "dtype", "batch_size", "learning_rate", "epochs", "max_length"),
    *("accumulation_steps", "gradient_checkpointing", "strategy", "processes"),
]
MEANINGS = {
    "better": "is shown to beat",
    "worse": "is shown to fall short of",
    "tie": "ties with",
    "not enough evidence": "is not shown to differ from",
}


def against_the_best(best: Row, others: Sequence[Row]) -> list[Row]:
    rows = []
    for other in others:
        pairs = zip(best["by_fold"], other["by_fold"], strict=True)
        differences = [ours["accuracy"] - theirs["accuracy"] for ours, theirs in pairs]
        by_row = np.subtract(best["right"], other["right"])
        rows_worth = effective_rows(by_row.tolist(), best["clusters"])
        # McNemar's variance, for no less than one row on which the two differ.
        least = max(float(by_row.var()), 1 / rows_worth) / rows_worth
        lead, low, high, p = fold_difference(differences, held_out_ratio(best["by_fold"]), least)
        found = lead, max(-1, low), min(1, high), p
        row = {key: best[key] for key in ("machine", "dataset", "configuration")}
        row |= {
            "against_configuration": other.get("configuration"),
            "against_floor": other.get("floor"),
        }
        rows.append(row | dict(zip(COLUMNS[5:9], found, strict=True)))
    for row, adjusted in zip(rows, holm([row["p"] for row in rows]), strict=True):
        row |= {"p_adjusted": adjusted, "verdict": _verdict(row, adjusted)}
    return rows


def _verdict(row: Row, p: float) -> str:
    if row["difference_low"] >= -TIE and row["difference_high"] <= TIE:
        return "tie"
    if p < LEVEL:
        return "better" if row["difference"] > 0 else "worse"
    return "not enough evidence"


def held_out_ratio(folds: Sequence[Row]) -> float:
    return float(
        sum(len(fold["truth"]) for fold in folds) / sum(fold["train_rows"] for fold in folds)
    )
