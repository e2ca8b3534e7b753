"""The frontier's tables, and epoch times. Every row says whether it was measured or predicted."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.records import Tokenized
from transformerbench.experiments.frontier import findings
from transformerbench.experiments.frontier.records import Forecast, Measured, Predicted
from transformerbench.measure.statistics import ENDS
from transformerbench.pipeline.manifest import Entry, EpochPlan, Manifest
from transformerbench.reporting.tables import (
    OUTCOME,
    ReportSection,
    Row,
    SectionResult,
    frame,
    results,
)
from transformerbench.simulator.records import Memory, Workload

MOST_GROUPED = 50  # batches that the `sorted` engine sorts together
SHUFFLED_ROWS = 20_000  # a smaller dataset is shuffled several times, to average out the luck
MOST_SHUFFLES = 50

Lengths = NDArray[np.int64]

Found = TypeVar("Found", bound=Measured | Predicted)

WORKLOAD = ["mode", "dtype", "attention", "head", "optimizer", "gradient_checkpointing"]
COLUMNS = {
    "frontier": [
        *("machine", "device", "model", "target", "source", *WORKLOAD, "batch_size"),
        *("longest_fit", "shortest_failure", "longest_searched", "failure", "change"),
        *("capacity_mib", "budgeted", *(name for name in Memory.model_fields if name != "fits")),
        *("allocator_settings", *OUTCOME),
    ],
    "probes": [
        *("machine", "device", "model", "target", *WORKLOAD, "batch_size", "length"),
        *("allocated_mib", "reserved_mib", "used_mib", *OUTCOME),
    ],
    "gpus": [
        *("gpu", "released", "memory_gb", "capacity_mib", "gb_per_s", "price_per_hour"),
        *("dtype", "attention", "advertised_tflops", "delivered_tflops", "efficiency", "basis"),
        *("efficiency_source", "source"),
    ],
    "epochs": [
        *("model", "dataset", "gpu", "source", *WORKLOAD, "engine", "batch_size", "max_length"),
        *("rows", "cut_rows", "longest", "steps", "seconds", "seconds_low", "seconds_high"),
        *("advertised_seconds", "basis", "cost", "cost_low", "cost_high", *OUTCOME),
    ],
}


def batch_lengths(lengths: Lengths, batch_size: int, engine: str, seed: int) -> Lengths:
    """The longest row of each batch, as (shuffles, batches)."""
    draw, count = np.random.default_rng(seed), len(lengths)
    group = batch_size * max(1, min(count // (4 * batch_size), MOST_GROUPED))
    epochs = []
    for _ in range(min(MOST_SHUFFLES, -(-SHUFFLED_ROWS // count))):
        order = draw.permutation(lengths)
        if engine == "sorted":
            order = order[np.lexsort((-order, np.arange(count) // group))]
        epochs.append(np.maximum.reduceat(order, np.arange(0, count, batch_size)))
    return np.array(epochs)


def epoch_rows(
    plan: EpochPlan, tokenized: Tokenized, timed: list[int], forecasts: list[Forecast], dtype: str
) -> Iterator[Row]:
    """`timed` are the lengths of the forecasts' curves. Longer rows are cut to the last."""
    limit = min(filter(None, (plan.length, tokenized.length_limit, timed[-1])))
    uncut = np.repeat(list(tokenized.lengths), list(tokenized.lengths.values()))
    lengths = np.minimum(uncut, limit)
    for engine, size in product(plan.engines, plan.batch_sizes):
        batches = batch_lengths(lengths, size, engine, plan.seed)
        shared = {"engine": engine, "batch_size": size, "rows": len(lengths), "max_length": limit}
        shared |= {"cut_rows": int((uncut > limit).sum()), "steps": batches.shape[1]}
        shared["longest"] = longest = int(lengths.max())
        for forecast in forecasts:
            row = shared | {"gpu": forecast.card.name}
            if not forecast.efficiency:
                yield row | forecast.model_dump(include={"status", "reason"})
                continue
            edge = next(edge for edge in forecast.edges if edge.batch_size == size)
            if longest > edge.longest_fit:
                reason = f"rows have up to {longest:,} tokens, and {edge.longest_fit:,} would fit"
                yield row | {"status": "out_of_memory", "reason": reason}
                continue
            *seconds, flops = _summed(forecast, timed, batches, size, len(lengths))
            price, rate = plan.prices.get(forecast.card.name), forecast.card.flops_per_s(dtype)
            assert rate
            row |= {"basis": forecast.efficiency.basis, "advertised_seconds": flops / rate}
            for end, value in zip(ENDS, seconds, strict=True):
                row[f"seconds{end}"] = value
                row[f"cost{end}"] = None if price is None else price * value / 3600
            yield row


def _summed(
    forecast: Forecast, timed: list[int], batches: Lengths, size: int, rows: int
) -> list[float]:
    """The likely, the low and the high seconds of an epoch, and its FLOPs."""
    curves = {c.batch_size: np.c_[c.seconds, c.flops].T for c in forecast.curves}
    last_rows, totals = rows % size or size, []
    for column, whole in enumerate(curves[size]):
        lasts = [np.interp(batches[:, -1], timed, c[column]).mean() for c in curves.values()]
        full = np.interp(batches[:, :-1], timed, whole).sum() / len(batches)
        totals.append(float(full + np.interp(last_rows, list(curves), lasts)))
    return totals


def analyse(manifest: Manifest) -> SectionResult:
    tables: dict[str, list[Row]] = {name: [] for name in COLUMNS}
    notes: list[str] = []
    for entry, row, measured in _distinct(results(manifest, "frontier", Measured)):
        target = manifest.machine.gpu if entry.device == "cuda" else entry.device
        row |= _workload(entry, measured) | {"target": target, "source": "measured"}
        tables["frontier"] += _measured(row, measured, entry.settings["batch_sizes"])
        for probe in measured.probes if measured else []:
            ending = {"status": "out_of_memory" if probe.failure else "ok", "reason": probe.failure}
            tables["probes"].append(row | probe.model_dump() | ending)
    for entry, row, predicted in _distinct(results(manifest, "predict", Predicted)):
        row |= _workload(entry, predicted) | {"machine": None, "source": "predicted"}
        tables["frontier"] += _predicted(row, predicted, entry)
        if predicted and predicted.status == "ok":
            notes += [f"For {entry.model}, {note}." for note in predicted.notes]
            tables["epochs"] += _epochs(manifest, row, predicted)
            cards = (_card(manifest, row, forecast) for forecast in predicted.forecasts)
            tables["gpus"] += [card for card in cards if card not in tables["gpus"]]
    return SectionResult(
        {name: frame(rows, COLUMNS[name]) for name, rows in tables.items()},
        findings.findings(tables["frontier"], tables["epochs"]),
        [*findings.warnings(tables["frontier"], tables["epochs"]), *dict.fromkeys(notes)],
        {"epochs": tables["epochs"]},
    )


def _distinct(
    jobs: Iterable[tuple[Entry, Row, Found | None]],
) -> Iterator[tuple[Entry, Row, Found | None]]:
    """A model without fused attention runs the same step for `sdpa` as for `eager`."""
    seen = set()
    for entry, row, result in jobs:
        key = (entry.model, entry.device, *map(_workload(entry, result).get, WORKLOAD))
        if key not in seen:
            seen.add(key)
            yield entry, row, result


def _workload(entry: Entry, result: Measured | Predicted | None) -> Row:
    row = Workload.model_validate(entry.settings["workload"]).model_dump()
    if result:
        row |= result.model_dump(include={"status", "reason", "longest_searched"})
        row["attention"] = result.attention or row["attention"]
    return row


def _measured(row: Row, measured: Measured | None, sizes: list[int]) -> Iterator[Row]:
    if not measured or measured.status != "ok":
        yield from (row | {"batch_size": size} for size in sizes)
        return
    shared = {"capacity_mib", "budgeted", "allocator_settings", "other_gpu_processes"}
    row = row | measured.model_dump(include=shared)
    probes = {(probe.batch_size, probe.length): probe for probe in measured.probes}
    for found in measured.brackets:
        fit = probes.get((found.batch_size, found.longest_fit))
        # Where one token of one row fails, no batch size is tried.
        failed = probes.get((found.batch_size, found.shortest_failure or 0), measured.probes[0])
        peaks = fit.model_dump(include={"allocated_mib", "used_mib"}) if fit else {}
        yield row | found.model_dump() | peaks | {"failure": failed.failure}
    for found in measured.predicted:
        yield row | found.model_dump() | {"source": "predicted"}


def _predicted(row: Row, predicted: Predicted | None, entry: Entry) -> Iterator[Row]:
    forecasts = {f.card.name: f for f in predicted.forecasts} if predicted else {}
    for name in (card["name"] for card in entry.settings["cards"]):
        forecast, own = forecasts.get(name), row | {"target": name}
        if forecast and forecast.edges:
            own["capacity_mib"] = forecast.card.capacity_mib
            for edge in forecast.edges:
                change = {"change": edge.change.words if edge.change else None}
                yield own | edge.model_dump() | edge.memory.model_dump() | change
        else:
            own |= forecast.model_dump(include={"status", "reason"}) if forecast else {}
            yield from (own | {"batch_size": size} for size in entry.settings["batch_sizes"])


def _epochs(manifest: Manifest, row: Row, predicted: Predicted) -> Iterator[Row]:
    plan = manifest.epochs
    assert plan
    for entry, _, tokenized in results(manifest, "tokenize", Tokenized):
        if tokenized and entry.model == row["model"] and entry.dataset in plan.datasets:
            found = epoch_rows(
                plan, tokenized, predicted.lengths, predicted.forecasts, row["dtype"]
            )
            yield from (row | {"dataset": entry.dataset} | epoch for epoch in found)


def _card(manifest: Manifest, row: Row, forecast: Forecast) -> Row:
    assert manifest.epochs
    card = forecast.card
    shown = card.model_dump() | {"gpu": card.name, "capacity_mib": card.capacity_mib}
    shown |= {"dtype": row["dtype"], "attention": row["attention"]}
    shown["price_per_hour"] = manifest.epochs.prices.get(card.name)
    if (efficiency := forecast.efficiency) and (rate := card.flops_per_s(row["dtype"])):
        shown |= {"advertised_tflops": rate / 1e12, "efficiency": efficiency.share}
        shown["delivered_tflops"] = rate / 1e12 * efficiency.share
        shown |= {"basis": efficiency.basis, "efficiency_source": efficiency.source}
    return shown


SECTIONS = (
    ReportSection(
        name="frontier",
        steps=("frontier", "predict"),
        analyse=analyse,
        title="What fits where",
        templates=("frontier",),
        figures="transformerbench.experiments.frontier.figures",
        files_only=("probes",),
        shown_once=("predict",),
    ),
)
