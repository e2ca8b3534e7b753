"""Every way of doing a dataset's work that was measured, and the one to take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from operator import itemgetter
from typing import Any, NamedTuple

from transformerbench.recommend.accuracy import AXES, TIE, against_the_best
from transformerbench.recommend.speed import SERVING
from transformerbench.reporting.tables import SUBJECT, Row, grouped
from transformerbench.reporting.wording import duration, figure, percent

Evidence = Mapping[str, list[Row]]  # each table's rows of one dataset, with their raw samples


class Limit(NamedTuple):
    quantity: str
    name: str
    shown: Any


LIMITS = {
    "min_accuracy": Limit("accuracy", "accuracy", percent),
    "min_f1": Limit("f1", "F1", figure),
    "max_latency_ms": Limit("latency_ms", "latency", lambda ms: duration(ms / 1e3)),
    "max_memory_mib": Limit("memory_mib", "memory", lambda mib: f"{mib:,.0f} MiB"),
    "max_training_memory_mib": Limit(
        "training_memory_mib", "training memory", lambda mib: f"{mib:,.0f} MiB"
    ),
    "max_seconds": Limit("seconds", "time", duration),
    "max_cost": Limit("cost", "cost", figure),
}
NEEDS_TRAINING = ("min_accuracy", "min_f1", "max_training_memory_mib")


@dataclass(eq=False)
class Choice:
    """A configuration to fine-tune, a setting to serve it with, or both, on one device."""

    training: Row | None
    serving: Row | None
    scored: Row | None = None  # the serving setting, on a fold
    values: dict[str, Any] = field(default_factory=dict)
    misses: dict[str, float] = field(default_factory=dict)  # as a share of each limit

    @property
    def row(self) -> Row:
        return self.training or self.serving or {}

    @property
    def loss(self) -> float:
        """Of accuracy, through its serving setting."""
        return float(self.training["accuracy"] - self.values["accuracy"]) if self.training else 0

    @property
    def recipe(self) -> tuple[Any, ...]:
        """What decides its accuracy, wherever it runs."""
        return self.row["model"], *(self.training[a] for a in AXES if self.training)


def choices_of(
    evidence: Evidence, prices: Mapping[tuple[str, str], float], asked: Row
) -> list[Choice]:
    """Where any model is fine-tuned, only such models are choices."""
    trained = [row for row in evidence["finetune_summary"] if row["status"] == "ok"]
    trained = [row for row in trained if not (row["collapsed"] or row["diverged"])] or trained
    timed = [row for row in evidence["inference"] if row["status"] == "ok" and row["eligible"]]
    where, way = itemgetter(*SUBJECT), itemgetter(*SUBJECT, *SERVING)
    scored = {way(row): row for row in evidence["served"]}
    latencies = {(*way(row), row["threads"]): row["p50_ms"] for row in evidence["latency"]}
    found = [Choice(None, row) for row in timed if not trained]
    for same in grouped(trained, where):
        own = (row for row in timed if where(row) == where(same[0]))
        safe: list[Row | None] = [row for row in own if _is_safe(row, scored.get(way(row)))]
        for training, serving in product(same, safe or [None]):
            score = scored.get(way(serving)) if serving else None
            found.append(
                Choice(training, serving, score if score and score["status"] == "ok" else None)
            )
    for choice in found:
        latency = choice.serving and latencies.get(
            (*way(choice.serving), choice.serving["threads"])
        )
        choice.values = _values(choice, prices.get((choice.row["machine"], choice.row["device"])))
        choice.values["latency_ms"] = latency
        if timed and not choice.serving:  # others' serving counts, so its own cannot be free
            choice.values |= {"seconds": None, "cost": None}
        choice.misses = misses(choice.values, applicable(asked, bool(trained)))
    return found


def applicable(asked: Row, trained: bool) -> Row:
    return {key: limit for key, limit in asked.items() if trained or key not in NEEDS_TRAINING}


def _is_safe(serving: Row, score: Row | None) -> bool:
    """What changes the outputs is served only once a fold has been scored with it."""
    status = score["status"] if score and score.get("trained") else "skipped"
    return bool(status == "ok" or (status == "skipped" and serving["agreement"] is None))


def training_seconds(training: Row) -> float:
    """On all labelled rows, scaled from a fold's."""
    return float(training["train_seconds"] * training["labelled_rows"] / training["train_rows"])


def serving_seconds(serving: Row) -> float:
    """For the whole file."""
    return float(serving["estimated_file_seconds"] or serving["seconds"])


def devices_used(row: Row) -> int:
    """How many times the hourly price is due. Processes have a GPU each, but share a CPU."""
    # An inference row's `processes` are its repeats, which run one after another.
    if row["device"] == "cuda" and "strategy" in row:
        return int(row["processes"] or 1)
    return 1


def _values(choice: Choice, price: float | None) -> Row:
    training, serving, scored = choice.training, choice.serving, choice.scored
    values: Row = dict.fromkeys(limit.quantity for limit in LIMITS.values())
    values["memory_mib"] = (serving or choice.row).get("peak_mib")
    values["seconds"] = serving_seconds(serving) if serving else 0
    paid_seconds = values["seconds"]
    if training:
        values["seconds"] += training_seconds(training)
        paid_seconds += training_seconds(training) * devices_used(training)
        values["training_memory_mib"] = training.get("peak_mib")
        for score in ("accuracy", "f1"):  # a gain on one fold is luck, and a loss may not be
            lost = max(0, scored[f"fold_{score}"] - scored[score]) if scored else 0
            values[score] = training[score] - lost
    return values | {"cost": None if price is None else price * paid_seconds / 3600}


def misses(values: Row, asked: Row) -> dict[str, float]:
    """What was not measured cannot be shown to meet its limit."""
    found = {}
    for key, limit in asked.items():
        value = values[LIMITS[key].quantity]
        over = (
            math.inf
            if value is None
            else (limit - value if key.startswith("min") else value - limit)
        )
        if over > 1e-12:
            found[key] = over / (limit or 1)
    return found


def price_tag(choice: Choice) -> tuple[float, ...]:
    """Money, where that is known, and then time."""
    cost, seconds = choice.values["cost"], choice.values["seconds"]
    if seconds is None:
        return math.inf, math.inf, training_seconds(choice.row)
    return math.inf if cost is None else cost, seconds, 0


def ranked(choices: list[Choice], asked: Row) -> list[Choice]:
    """The one to take comes first."""
    if not choices or not choices[0].training or "min_accuracy" in asked or "min_f1" in asked:
        return sorted(choices, key=lambda choice: (_distance(choice), price_tag(choice)))
    # With no floor on it, accuracy comes first: the best recipe, or a cheaper one that ties.
    nearest = min(map(_distance, choices))
    able = [choice for choice in choices if _distance(choice) == nearest]
    best = max(able, key=lambda choice: choice.values["accuracy"])
    others = [same[0] for same in grouped(able, lambda choice: id(choice.training))]
    tests = against_the_best(best.row, [other.row for other in others])
    tied = {best.recipe} | {
        o.recipe for o, t in zip(others, tests, strict=True) if t["verdict"] == "tie"
    }

    def order(choice: Choice) -> tuple[Any, ...]:
        behind = best.values["accuracy"] - choice.values["accuracy"]
        as_good = choice.recipe in tied and behind <= TIE
        return _distance(choice), not as_good, 0 if as_good else behind, price_tag(choice)

    return sorted(choices, key=order)


def _distance(choice: Choice) -> tuple[int, float]:
    gaps = choice.misses.values()
    return sum(map(math.isinf, gaps)), sum(filter(math.isfinite, gaps))
