"""Speed-ups between engines and between models, from the timed rows of one device."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from transformerbench.measure.statistics import Estimate, paired_speedup, unpaired_speedup, verdict
from transformerbench.reporting.tables import (
    SUBJECT,
    Row,
    grouped,
)
from transformerbench.reporting.wording import counted, percent

SETTING = ["engine", "dtype", "attention", "threads", "max_length", "batch_size"]
SHARED = [*SUBJECT, *SETTING]
COLUMNS = [
    *SHARED,
    *(
        "kind",
        "baseline",
        "speedup",
        "speedup_low",
        "speedup_high",
        "speedup_less_drift",
        "verdict",
    ),
]
PLAIN_ENGINE = "padded"
NOISY_INTERVAL = 1.5  # its high end over its low end

SERVING = ["engine", "dtype", "attention", "max_length"]


def between_engines(timed: list[Row]) -> list[Row]:
    """Each setting against the plain engine in fp32, with which it took turns.

    That has the same settings where the grid has such a cell, and else its quickest.
    """
    compared = []
    for same in grouped(timed, itemgetter("model", "dataset", "threads", "max_length")):
        plain = [row for row in same if (row["engine"], row["dtype"]) == (PLAIN_ENGINE, "fp32")]
        for row in (row for row in same if plain and row not in plain):
            own = itemgetter("batch_size", "attention")
            rival = min(
                [p for p in plain if own(p) == own(row)] or plain, key=itemgetter("seconds")
            )
            compared.append(
                _row(row, "engine", PLAIN_ENGINE, paired_speedup(row["medians"], rival["medians"]))
            )
    return compared


def between_models(timed: list[Row]) -> list[Row]:
    """Each model against the study's first, per token, since tokenizers split rows differently."""
    return [
        across_jobs(row, first, "per_token", "tokens")
        for first, *rest in grouped(timed, itemgetter("dataset", *SETTING))
        for row in rest
    ]


def quickest(on_dataset: list[Row]) -> tuple[Row, Row | None]:
    """The row with the shortest pass, and its lead over any other model's best."""
    best, *rest = sorted(on_dataset, key=itemgetter("seconds"))
    rival = next((row for row in rest if row["model"] != best["model"]), None)
    return best, rival and across_jobs(best, rival, "lead", "rows")


def close_second(best: Row, on_dataset: list[Row]) -> Row | None:
    """The same model's quickest other setting that `best` is not shown to beat."""
    close = [
        row
        for row in on_dataset
        if row["model"] == best["model"]
        and row is not best
        and verdict(paired_speedup(best["medians"], row["medians"])) != "faster"
    ]
    return min(close, key=itemgetter("seconds"), default=None)


def across_jobs(row: Row, baseline: Row, kind: str, unit: str) -> Row:
    """The ratio as timed, in an interval that also holds the ratio with drift taken out.

    The yardstick runs only before and after the passes, so it may miss drift or invent some.
    Hence neither ratio is trusted alone.
    """
    own, other = (np.divide(side["medians"], side[unit]) for side in (row, baseline))
    timed = unpaired_speedup(own.tolist(), other.tolist())
    steady = unpaired_speedup(
        (own / row["yardsticks"]).tolist(), (other / baseline["yardsticks"]).tolist()
    )
    ends = [end for end in (*timed[1:], *steady[1:]) if end is not None]
    both = Estimate(timed.value, min(ends, default=None), max(ends, default=None))
    return _row(row, kind, baseline["model"], both) | {"speedup_less_drift": steady.value}


def _row(row: Row, kind: str, baseline: str, speedup: Estimate) -> Row:
    return {column: row[column] for column in (*SHARED, "task", "agreement", "eligible")} | {
        "kind": kind,
        "baseline": baseline,
        "speedup": speedup.value,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "verdict": verdict(speedup),
    }


def setting(row: Row, rows: Sequence[Row] = ()) -> str:
    """The engine, with what is unusual about it. Threads are named where `rows` differ in them."""
    words = [
        row["engine"],
        row["dtype"] != "fp32" and row["dtype"],
        row["attention"] == "eager" and "eager",
    ]
    words.append(row["max_length"] and f"cut at {row['max_length']:,}")
    words.append(
        any(r["threads"] != row["threads"] for r in rows) and counted(row["threads"], "thread")
    )
    return ", ".join(filter(None, words))


def agreeing(row: Row) -> str:
    kind = "agreement of labels" if row["task"] == "classification" else "cosine similarity"
    return f"{percent(row['agreement'])} {kind}"
