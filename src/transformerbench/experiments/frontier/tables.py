"""The frontier's tables, with epoch times. Every row says whether it was measured or predicted."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.records import Tokenized
from transformerbench.experiments.frontier.records import (
    FrontierForecast,
    MeasuredFrontier,
    Predicted,
)
from transformerbench.jobs.manifest import Entry, EpochPlan, Manifest
from transformerbench.jobs.rows import JobRow, TableRow, hidden, job_results
from transformerbench.simulator.records import Workload

MAX_SORTED_BATCHES = 50  # that the `sorted` engine sorts together
SHUFFLED_ROWS = 20_000  # a smaller dataset is shuffled several times, to average out the luck
MAX_SHUFFLES = 50

Lengths = NDArray[np.int64]
FrontierResult = TypeVar("FrontierResult", bound=MeasuredFrontier | Predicted)


@dataclass(kw_only=True)
class WorkloadRow(JobRow):
    """What all rows of one measurement or prediction share."""

    dataset: str | None = hidden()
    target: str | None = None  # the GPU's name, or the device
    source: str = ""  # measured or predicted
    mode: str = ""
    dtype: str = ""
    attention: str = ""
    head: str = ""
    optimizer: str = ""
    gradient_checkpointing: bool = False
    weights: str | None = None
    lora_rank: int | None = None
    lora_modules: str | None = None
    new_tokens: int | None = None

    @property
    def workload(self) -> Workload:
        return Workload.model_validate(self, from_attributes=True)


@dataclass(kw_only=True)
class FrontierRow(WorkloadRow):
    """The longest length that fits on one target at one batch size."""

    batch_size: int = 0
    longest_fit: int | None = None  # 0 if nothing fits
    shortest_failure: int | None = None  # None if every length searched fits
    longest_searched: int | None = None
    failure: str | None = None
    change: str | None = None  # the smallest that would fit the longest length searched
    capacity_mib: float | None = None
    budgeted: bool | None = None  # the capacity is a budget, and not all of the memory
    allocated_mib: float | None = None
    used_mib: float | None = None
    weights_mib: float | None = None
    gradients_mib: float | None = None
    optimizer_mib: float | None = None
    activations_mib: float | None = None
    overhead_mib: float | None = None
    cache_mib: float | None = None
    allocator_settings: str | None = None

    @property
    def place(self) -> str:
        """The target, as a sentence names it. Only this machine's own rows have a device."""
        if self.target == "cpu":
            name = "this CPU"
        else:
            name = f"this {self.target}" if self.device else f"the {self.target}"
        return f"{name} within {self.capacity_mib:,.0f} MiB" if self.budgeted else name


@dataclass(kw_only=True)
class ProbeRow(WorkloadRow):
    """One batch size and length that the search tried."""

    source: str = hidden("")
    batch_size: int = 0
    length: int = 0
    allocated_mib: float | None = None
    reserved_mib: float | None = None
    used_mib: float | None = None


@dataclass(kw_only=True)
class EpochRow(WorkloadRow):
    """The predicted time and cost of one pass over a dataset on one GPU."""

    machine: str | None = hidden()
    device: str | None = hidden()
    target: str | None = hidden()
    dataset: str | None = None
    gpu: str = ""
    # These are declared again so that their columns follow `gpu`.
    source: str = ""
    mode: str = ""
    dtype: str = ""
    attention: str = ""
    head: str = ""
    optimizer: str = ""
    gradient_checkpointing: bool = False
    weights: str | None = None
    lora_rank: int | None = None
    lora_modules: str | None = None
    new_tokens: int | None = None
    engine: str = ""
    batch_size: int = 0
    max_length: int = 0
    rows: int = 0
    cut_rows: int = 0  # that are truncated to `max_length`
    longest: int = 0
    steps: int = 0
    seconds: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    advertised_seconds: float | None = None
    basis: str | None = None  # of the GPU's efficiency
    cost: float | None = None
    cost_low: float | None = None
    cost_high: float | None = None


@dataclass(kw_only=True)
class GpuRow(TableRow):
    """What the predictions take one GPU to deliver in one dtype and attention."""

    gpu: str = ""
    released: str | None = None  # as 2018-09
    memory_gb: float = 0
    capacity_mib: float = 0
    gb_per_s: float = 0
    price_per_hour: float | None = None
    dtype: str = ""
    attention: str = ""
    advertised_tflops: float | None = None
    delivered_tflops: float | None = None
    efficiency: float | None = None
    basis: str | None = None
    efficiency_source: str | None = None
    source: str = ""  # of the specifications


@dataclass
class FrontierTables:
    frontier: list[FrontierRow] = field(default_factory=list)
    probes: list[ProbeRow] = field(default_factory=list)
    gpus: list[GpuRow] = field(default_factory=list)
    epochs: list[EpochRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # the simulator's, on each model


def frontier_tables(manifest: Manifest) -> FrontierTables:
    tables = FrontierTables()
    for entry, shared, measured in _distinct_jobs(manifest, "frontier", MeasuredFrontier):
        shared.target = manifest.machine.gpu if entry.device == "cuda" else entry.device
        shared.source = "measured"
        tables.frontier += _measured_rows(shared, measured, entry)
        if measured:
            for probe in measured.probes:
                status = "out_of_memory" if probe.failure else "ok"
                tables.probes.append(
                    ProbeRow.of(shared, probe, status=status, reason=probe.failure)
                )
    for entry, shared, predicted in _distinct_jobs(manifest, "predict", Predicted):
        shared.machine, shared.source = None, "predicted"
        tables.frontier += _predicted_rows(shared, predicted, entry)
        if predicted and predicted.status == "ok":
            tables.notes += [
                f"For {entry.model}, {note}. Measure it before you rely on the prediction."
                for note in predicted.notes
            ]
            tables.epochs += _epochs_of_datasets(manifest, shared, predicted)
            for forecast in predicted.forecasts:
                if (gpu := _gpu_row(manifest, shared, forecast)) not in tables.gpus:
                    tables.gpus.append(gpu)
    return tables


def _distinct_jobs(
    manifest: Manifest, step: str, kind: type[FrontierResult]
) -> Iterator[tuple[Entry, FrontierRow, FrontierResult | None]]:
    """A model without fused attention runs the same step for `sdpa` as for `eager`."""
    seen = set()
    for entry, job, result in job_results(manifest, step, kind):
        shared = FrontierRow.of(job, Workload.model_validate(entry.settings["workload"]))
        modules = (result.lora_modules if result else []) or shared.workload.lora_modules
        shared.lora_modules = ",".join(modules) or None
        if result:
            shared.status, shared.reason = result.status, result.reason
            shared.longest_searched = result.longest_searched
            shared.attention = result.attention or shared.attention
        key = (entry.model, entry.device, shared.workload)
        if key not in seen:
            seen.add(key)
            yield entry, shared, result


def _measured_rows(
    shared: FrontierRow, measured: MeasuredFrontier | None, entry: Entry
) -> Iterator[FrontierRow]:
    if not measured or measured.status != "ok":
        yield from (replace(shared, batch_size=size) for size in entry.settings["batch_sizes"])
        return
    shared = replace(
        shared,
        capacity_mib=measured.capacity_mib,
        budgeted=measured.budgeted,
        allocator_settings=measured.allocator_settings,
        other_gpu_processes=measured.other_gpu_processes,
    )
    probes = {(probe.batch_size, probe.length): probe for probe in measured.probes}
    for bracket in measured.brackets:
        # Where one token of one row fails, no batch size is tried.
        failed = probes.get((bracket.batch_size, bracket.shortest_failure or 0), measured.probes[0])
        row = FrontierRow.of(shared, bracket, failure=failed.failure)
        if fit := probes.get((bracket.batch_size, bracket.longest_fit)):
            row.allocated_mib, row.used_mib = fit.allocated_mib, fit.used_mib
        yield row
    for bracket in measured.predicted:
        yield FrontierRow.of(shared, bracket, source="predicted")


def _predicted_rows(
    shared: FrontierRow, predicted: Predicted | None, entry: Entry
) -> Iterator[FrontierRow]:
    forecasts = {each.card.name: each for each in predicted.forecasts} if predicted else {}
    for name in (gpu["name"] for gpu in entry.settings["cards"]):
        forecast, row = forecasts.get(name), replace(shared, target=name)
        if forecast and forecast.edges:
            row.capacity_mib = forecast.card.capacity_mib
            for edge in forecast.edges:
                change = edge.change.words if edge.change else None
                yield FrontierRow.of(row, edge, edge.memory, change=change)
        else:
            if forecast:
                row.status, row.reason = forecast.status, forecast.reason
            yield from (replace(row, batch_size=size) for size in entry.settings["batch_sizes"])


def _gpu_row(manifest: Manifest, shared: WorkloadRow, forecast: FrontierForecast) -> GpuRow:
    assert manifest.epochs
    gpu, efficiency = forecast.card, forecast.efficiency
    row = GpuRow.of(
        gpu,
        gpu=gpu.name,
        capacity_mib=gpu.capacity_mib,
        price_per_hour=manifest.epochs.prices.get(gpu.name),
        dtype=shared.dtype,
        attention=shared.attention,
    )
    if efficiency and (flops_per_s := gpu.flops_per_s(shared.dtype)):
        row.advertised_tflops = flops_per_s / 1e12
        row.delivered_tflops = row.advertised_tflops * efficiency.share
        row.efficiency = efficiency.share
        row.basis, row.efficiency_source = efficiency.basis, efficiency.source
    return row


def _epochs_of_datasets(
    manifest: Manifest, shared: WorkloadRow, predicted: Predicted
) -> Iterator[EpochRow]:
    plan = manifest.epochs
    assert plan
    engines = [engine for engine in plan.engines if engine != "packed" or predicted.packs]
    own_plan = plan.model_copy(update={"engines": engines or ["padded"]})
    for entry, _, tokenized in job_results(manifest, "tokenize", Tokenized):
        wanted = entry.model == shared.model and entry.dataset in plan.datasets
        if tokenized and wanted and "task" not in entry.settings:  # training follows no recipe
            row = EpochRow.of(shared, dataset=entry.dataset)
            yield from epoch_rows(row, own_plan, tokenized, predicted.lengths, predicted.forecasts)


def epoch_rows(
    shared: EpochRow,
    plan: EpochPlan,
    tokenized: Tokenized,
    curve_lengths: list[int],
    forecasts: list[FrontierForecast],
) -> Iterator[EpochRow]:
    """Rows that are longer than the last of the forecasts' `curve_lengths` are truncated to it."""
    limit = min(filter(None, (plan.length, tokenized.length_limit, curve_lengths[-1])))
    untruncated = np.repeat(list(tokenized.lengths), list(tokenized.lengths.values()))
    lengths = np.minimum(untruncated, limit)
    shared = replace(
        shared,
        rows=len(lengths),
        max_length=limit,
        cut_rows=int((untruncated > limit).sum()),
        longest=int(lengths.max()),
    )
    for engine, size in product(plan.engines, plan.batch_sizes):
        setting = replace(shared, engine=engine, batch_size=size, steps=-(-len(lengths) // size))
        # Packed inference sorts all rows, and packed training none.
        order = {"inference": "by length", "training": "padded"}[shared.mode or "training"]
        orders = row_orders(lengths, size, order if engine == "packed" else engine, plan.seed)
        for forecast in forecasts:
            row = replace(setting, gpu=forecast.card.name)
            if not forecast.efficiency:
                yield replace(row, status=forecast.status, reason=forecast.reason)
                continue
            fit = next(edge.longest_fit for edge in forecast.edges if edge.batch_size == size)
            batches: NDArray[Any] = padded_lengths(orders, size)
            if engine == "packed":
                batches = packed_lengths(orders, size, curve_lengths, forecast.curves[0].flops)
            if (longest := round(batches.max())) > fit:
                what = "a batch's rows average" if engine == "packed" else "rows have"
                reason = f"{what} up to {longest:,} tokens, and {fit:,} would fit"
                yield replace(row, status="out_of_memory", reason=reason)
                continue
            *seconds, flops = _epoch_totals(forecast, curve_lengths, batches, size, row.rows)
            flops_per_s = forecast.card.flops_per_s(row.dtype)
            assert flops_per_s
            row.seconds, row.seconds_low, row.seconds_high = seconds
            row.advertised_seconds, row.basis = flops / flops_per_s, forecast.efficiency.basis
            if (price := plan.prices.get(row.gpu)) is not None:
                row.cost, row.cost_low, row.cost_high = (price * each / 3600 for each in seconds)
            yield row


def row_orders(lengths: Lengths, batch_size: int, order: str, seed: int) -> Lengths:
    """The rows' lengths in the order in which they are batched, as (shuffles, rows)."""
    if order == "by length":
        return -np.sort(-lengths)[None]
    generator, count = np.random.default_rng(seed), len(lengths)
    group = batch_size * max(1, min(count // (4 * batch_size), MAX_SORTED_BATCHES))
    epochs = []
    for _ in range(min(MAX_SHUFFLES, -(-SHUFFLED_ROWS // count))):
        shuffled = generator.permutation(lengths)
        if order == "sorted":
            shuffled = shuffled[np.lexsort((-shuffled, np.arange(count) // group))]
        epochs.append(shuffled)
    return np.array(epochs)


def padded_lengths(orders: Lengths, batch_size: int) -> Lengths:
    """The longest row of each batch, as (shuffles, batches)."""
    return np.maximum.reduceat(orders, np.arange(0, orders.shape[1], batch_size), axis=1)


def packed_lengths(
    orders: Lengths, batch_size: int, curve_lengths: list[int], flops: list[float]
) -> NDArray[np.float64]:
    """Likewise, the length at which equally long rows would take as many FLOPs as the batch."""
    starts = np.arange(0, orders.shape[1], batch_size)
    totals = np.add.reduceat(np.interp(orders, curve_lengths, flops), starts, axis=1)
    means = totals / np.diff([*starts, orders.shape[1]])
    return np.asarray(np.interp(means, flops, curve_lengths))


def _epoch_totals(
    forecast: FrontierForecast,
    curve_lengths: list[int],
    batches: NDArray[Any],
    size: int,
    rows: int,
) -> list[float]:
    """The likely, the low and the high seconds of an epoch, and its FLOPs."""
    curves = {c.batch_size: np.c_[c.seconds, c.flops].T for c in forecast.curves}
    last_rows, totals = rows % size or size, []
    for column, curve in enumerate(curves[size]):
        full = np.interp(batches[:, :-1], curve_lengths, curve).sum() / len(batches)
        # The last batch may be short, so its cost lies between those of the traced batch sizes.
        last = [np.interp(batches[:, -1], curve_lengths, c[column]).mean() for c in curves.values()]
        totals.append(float(full + np.interp(last_rows, list(curves), last)))
    return totals
