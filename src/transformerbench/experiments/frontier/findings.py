"""The frontier's findings and warnings."""

from collections.abc import Sequence
from operator import itemgetter

from transformerbench.reporting.tables import ENDINGS, Row, grouped
from transformerbench.reporting.wording import duration, figure, listing
from transformerbench.simulator.records import Workload

MOST_OF_A_KIND = 3  # on the first page


def workload_words(row: Row) -> str:
    return Workload.model_validate({k: row[k] for k in Workload.model_fields if k in row}).words()


def place(row: Row) -> str:
    name = (
        "this CPU"
        if row["target"] == "cpu"
        else f"{'this' if row['device'] else 'the'} {row['target']}"
    )
    return name + (f" within {row['capacity_mib']:,.0f} MiB" if row.get("budgeted") else "")


def reach(rows: Sequence[Row]) -> str:
    """The two ends of one target's frontier."""
    rows = sorted(rows, key=itemgetter("batch_size"))
    whole = [row for row in rows if not row["shortest_failure"]]
    cut = [row for row in rows if row["shortest_failure"]]
    if not any(row["longest_fit"] for row in rows):
        return f"nothing at batch {rows[0]['batch_size']}"
    ends = [f"all {r['longest_fit']:,} tokens at batch {r['batch_size']}" for r in whole[-1:]]
    for row in cut[-1:] if whole or len(cut) == 1 else [cut[0], cut[-1]]:
        tokens = f"{row['longest_fit']:,}" + " tokens" * (not ends)
        ends.append(f"{tokens if row['longest_fit'] else 'nothing'} at batch {row['batch_size']}")
    return " and ".join(ends)


def findings(frontier: list[Row], epochs: list[Row]) -> list[str]:
    found = [row for row in frontier if row["status"] == "ok"]
    measured = [row for row in found if row["source"] == "measured"]
    elsewhere = [row for row in found if not row["device"]]
    timed = [row for row in epochs if row["status"] == "ok"]
    kinds = (
        map(_reaches, _first_workloads(measured)),
        map(_reaches, _first_workloads(elsewhere)),
        map(_epoch, grouped(timed, itemgetter("model", "dataset", "mode"))),
    )
    return [text for kind in kinds for text in list(kind)[:MOST_OF_A_KIND]]


def _first_workloads(rows: list[Row]) -> list[list[Row]]:
    return [grouped(own, workload_words)[0] for own in grouped(rows, itemgetter("model"))]


def _reaches(rows: list[Row]) -> str:
    by_reach = grouped(grouped(rows, itemgetter("target")), reach)
    holds = "; ".join(
        f"on {listing(place(own[0]) for own in same)}, {reach(same[0])}" for same in by_reach[:5]
    )
    first = rows[0]
    return (
        f"{first['source'].capitalize()} to fit, for {first['model']} "
        f"({workload_words(first)}): {holds}."
    )


def _epoch(rows: list[Row]) -> str:
    def said(row: Row) -> str:
        low, high = duration(row["seconds_low"]), duration(row["seconds_high"])
        return f"{duration(row['seconds'])} on the {row['gpu']} ({low} to {high}, {row['basis']})"

    def settings(row: Row) -> str:
        said = f"{row['engine']}, {row['dtype']}, {row['attention']}, batch {row['batch_size']}"
        return said + ", checkpointing" * bool(row["gradient_checkpointing"])

    quick = itemgetter("seconds")
    best = sorted((min(own, key=quick) for own in grouped(rows, itemgetter("gpu"))), key=quick)
    first, what = best[0], "an epoch" if best[0]["mode"] == "training" else "a pass"
    text = (
        f"Predicted for {what} of {first['model']} on {first['dataset']} ({settings(first)}): "
        f"{said(first)}"
    )
    if last := best[1:] and best[-1]:
        text += f", against {said(last)}" + f" at {settings(last)}" * (
            settings(last) != settings(first)
        )
    if priced := [row for row in best if row["cost"] is not None]:
        cheapest = min(priced, key=itemgetter("cost"))
        text += (
            f". At the study's prices, the {cheapest['gpu']} costs "
            f"{'least, ' * bool(priced[1:])}{figure(cheapest['cost'])}"
        )
    return f"{text}."


def warnings(frontier: list[Row], epochs: list[Row]) -> list[str]:
    lacking = (row for row in frontier if row["status"] != "ok")
    said = [
        f"The {same[0]['source']} frontier {ENDINGS[same[0]['status']]} for "
        f"{listing(row['model'] for row in same)} in {listing(row['dtype'] for row in same)}: "
        f"{same[0]['reason'].rstrip('.')}."
        for same in grouped(lacking, itemgetter("source", "status", "reason"))
    ]
    if spilt := [row for row in frontier if "spilled" in (row.get("failure") or "")]:
        said.append(
            f"Past its frontier, {place(spilt[0])} gives no error: the driver spills into host "
            "memory, and steps slow down."
        )
    if shared := [row["model"] for row in frontier if row.get("other_gpu_processes")]:
        said.append(
            "Other programs held some of the GPU's memory during the frontier of "
            f"{listing(shared)}. "
            "It is kept until you run with --forcerun frontier."
        )
    nowhere = (
        f"{same[0]['model']} on {same[0]['dataset']}"
        for same in grouped(epochs, itemgetter("model", "dataset"))
        if "ok" not in (endings := {row["status"] for row in same}) and "out_of_memory" in endings
    )
    if names := listing(nowhere):
        said.append(
            f"No epoch of {names} is predicted to fit on the study's GPUs at these batch sizes."
        )
    return said
