"""Speed-ups between engines and between models, from the timed rows of one device."""

from operator import itemgetter

from transformerbench.analysis.part import SUBJECT, Row, grouped
from transformerbench.analysis.statistics import Estimate, paired_speedup, unpaired_speedup, verdict

SHARED = [*SUBJECT, "engine", "dtype", "batch_size"]
COLUMNS = [*SHARED, "kind", "baseline", "speedup", "speedup_low", "speedup_high", "verdict"]
PLAIN_ENGINE = "padded"


def between_engines(timed: list[Row]) -> list[Row]:
    """Each engine against the plain one, with which it took turns."""
    return [
        _row(row, "engine", PLAIN_ENGINE, paired_speedup(row["medians"], plain["medians"]))
        for same in grouped(timed, itemgetter("model", "dataset", "dtype", "batch_size"))
        for plain in same
        for row in same
        if plain["engine"] == PLAIN_ENGINE and row is not plain
    ]


def between_models(timed: list[Row]) -> list[Row]:
    """Each model against the study's first, per token, since tokenizers split rows differently."""
    return [
        _row(row, "per_token", first["model"], _across_jobs(row, first, "tokens"))
        for first, *rest in grouped(timed, itemgetter("dataset", "engine", "dtype", "batch_size"))
        for row in rest
    ]


def quickest(on_dataset: list[Row]) -> tuple[Row, Row | None]:
    """The row with the shortest pass, and its lead over the best of any other model."""
    best, *rest = sorted(on_dataset, key=itemgetter("seconds"))
    rival = next((row for row in rest if row["model"] != best["model"]), None)
    return best, rival and _row(best, "lead", rival["model"], _across_jobs(best, rival, "rows"))


def _across_jobs(row: Row, baseline: Row, unit: str) -> Estimate:
    own, other = ([median / side[unit] for median in side["medians"]] for side in (row, baseline))
    return unpaired_speedup(own, other, baseline["yardstick_seconds"] / row["yardstick_seconds"])


def _row(row: Row, kind: str, baseline: str, speedup: Estimate) -> Row:
    return {column: row[column] for column in SHARED} | {
        "kind": kind,
        "baseline": baseline,
        "speedup": speedup.value,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "verdict": verdict(speedup),
    }
