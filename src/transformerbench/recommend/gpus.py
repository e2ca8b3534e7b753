"""Which of the study's GPUs to train and to serve on, by fit, time and cost."""

import math
from collections.abc import Iterator, Mapping
from operator import itemgetter

from transformerbench.measure.statistics import ENDS
from transformerbench.pipeline.summary import Claim
from transformerbench.recommend.choices import (
    Choice,
    Evidence,
    devices_used,
    misses,
    serving_seconds,
    training_seconds,
)
from transformerbench.reporting.tables import Row, grouped
from transformerbench.reporting.wording import counted, duration, figure, listing

TOPICS = {"training": "GPU to train", "inference": "GPU to serve"}


def on_gpus(
    model: str,
    choices: list[Choice],
    evidence: Evidence,
    cards: Mapping[str, str],
    prices: Mapping[tuple[str, str], float],
    asked: Row,
) -> Iterator[Claim]:
    """`cards` names each machine's GPU. What was measured on a card replaces its prediction."""
    chosen = choices[0] if choices else Choice(None, None)
    caps: Row = {key: asked[key] for key in ("max_seconds", "max_cost") if key in asked}
    limit = next((r.get("length_limit") for r in evidence["tokens"] if r["model"] == model), None)
    for mode, own in (("training", chosen.training), ("inference", chosen.serving)):
        if mode == "training" and choices and not own:
            continue
        alike = [c for c in choices if c.recipe == chosen.recipe and c.row["device"] == "cuda"]
        measured = _measured(alike, mode, cards, prices)
        rows = [row for row in evidence["epochs"] if (row["model"], row["mode"]) == (model, mode)]
        rows = [row for row in rows if row["gpu"] not in {m["gpu"] for m in measured}]
        options = measured + _predicted(rows, own, limit)
        too_small = _too_small(rows)
        if options:
            yield _claim(mode, options, too_small, caps)
        elif too_small:
            text = f"None: {model} is predicted not to fit on {too_small}."
            yield Claim(topic=TOPICS[mode], text=text, evidence="frontier", source="predicted")


def _too_small(rows: list[Row]) -> str:
    """The GPUs on which no setting fits, if any. A batch that was not predicted might still fit."""
    fitting = {row["gpu"] for row in rows if row["status"] == "ok"}
    failed = [r for r in rows if r["status"] == "out_of_memory" and r["gpu"] not in fitting]
    if not failed:
        return ""
    gpus = list(dict.fromkeys(row["gpu"] for row in failed))
    return f"the {listing(gpus)} at batch {min(row['batch_size'] for row in failed)}"


def _measured(
    alike: list[Choice],
    mode: str,
    cards: Mapping[str, str],
    prices: Mapping[tuple[str, str], float],
) -> list[Row]:
    options = []
    for best, *_ in grouped(alike, lambda choice: choice.row["machine"]):
        if not (row := best.training if mode == "training" else best.serving):
            continue
        name = "train_seconds" if mode == "training" else "seconds"
        whole = training_seconds(row) if mode == "training" else serving_seconds(row)
        times = {f"seconds{e}": whole * (row[name + e] or row[name]) / row[name] for e in ENDS}
        price = prices.get((row["machine"], "cuda"))
        known = {"gpu": cards[row["machine"]], "source": "measured", "gpus": devices_used(row)}
        known["what"] = "all labelled rows" if mode == "training" else "the whole file"
        known["cost"] = None if price is None else price * devices_used(row) * whole / 3600
        options.append(row | times | known)
    return options


def _predicted(rows: list[Row], chosen: Row | None, limit: int | None) -> list[Row]:
    """Each card at the setting most like the chosen one, and then at its quickest."""
    own, options = chosen or {}, []

    def order(row: Row) -> tuple[float, ...]:
        return *(own.get(key, row[key]) != row[key] for key in ("dtype", "batch_size")), row[
            "seconds"
        ]

    for same in grouped((row for row in rows if row["status"] == "ok"), itemgetter("gpu")):
        row, epochs = min(same, key=order), own.get("epochs", 1)
        what = "the whole file" if row["mode"] == "inference" else counted(epochs, "epoch")
        what += f" cut at {counted(row['max_length'], 'token')}" if row["cut_rows"] else ""
        times = epochs * own.get("labelled_rows", row["rows"]) / row["rows"]
        scaled = {
            key: row[key] and times * row[key] for key in ("cost", *(f"seconds{e}" for e in ENDS))
        }
        wanted = min(filter(None, [own.get("max_length"), limit]), default=math.inf)
        differs = wanted < row["longest"] or (wanted > row["max_length"] and row["cut_rows"] > 0)
        options.append(row | scaled | {"what": what, "other_length": bool(chosen and differs)})
    return options


def _claim(mode: str, options: list[Row], too_small: str, caps: Row) -> Claim:
    def priced(row: Row) -> str:
        several = f" on {row['gpus']} GPUs" if row.get("gpus", 1) > 1 else ""
        return several if row["cost"] is None else f"{several} at a cost of {figure(row['cost'])}"

    unpriced = "max_cost" in caps and all(row["cost"] is None for row in options)
    caps = {key: cap for key, cap in caps.items() if not (unpriced and key == "max_cost")}
    able = [row for row in options if not misses(row, caps)]
    best, *others = sorted(
        able or options, key=lambda r: (math.inf if r["cost"] is None else r["cost"], r["seconds"])
    )
    low, high = (duration(best[f"seconds{end}"]) for end in ENDS[1:])
    text = f"The {best['gpu']}: {duration(best['seconds'])}" + f" ({low} to {high})" * (low != high)
    text += f" for {best['what']}"
    text += f"{priced(best)}, with {best['engine']}, {best['dtype']}, batch {best['batch_size']}."
    if best["cost"] is not None and any(row["cost"] is not None for row in others):
        text += " It costs least."
    if close := [row["gpu"] for row in others if _overlap(best, row)]:
        text += f" Its range overlaps that of the {listing(close)}."
    if quicker := min(
        (r for r in options if r["seconds"] < best["seconds"]),
        key=itemgetter("seconds"),
        default=None,
    ):
        text += (
            f" The {quicker['gpu']} is quickest: "
            f"{duration(quicker['seconds'])}{priced(quicker)} ({quicker['source']})."
        )
    if too_small:
        text += f" It is predicted not to fit on {too_small}."
    cautions = ["no GPU meets the caps on time and cost"] * (not able)
    cautions += ["the cap on cost is not checked, since no card has a price"] * unpriced
    cautions += ["predicted at another length than the choice's"] * best.get("other_length", False)
    cautions += ["the card's efficiency is assumed"] * (best.get("basis") == "assumed")
    if len({row["source"] for row in options}) > 1:
        cautions.append(
            "predictions are of the stock engines, so they understate cards that are not here"
        )
    measured = best["source"] == "measured"
    section = ("finetune" if mode == "training" else "inference") if measured else "frontier"
    given = {"source": best["source"], "machine": best["machine"], "warnings": cautions}
    return Claim(topic=TOPICS[mode], text=text, evidence=section, **given)


def _overlap(best: Row, other: Row) -> bool:
    """In cost, if that is what they were ranked by."""
    priced = best["cost"] is not None and other["cost"] is not None
    if best["cost"] is not None and not priced:
        return False
    high, low = (
        row[end] * (row["cost"] / row["seconds"] if priced else 1)
        for row, end in ((best, "seconds_high"), (other, "seconds_low"))
    )
    return bool(low <= high)
