"""The frontier's tables, with epoch times. Every row says whether it was measured or predicted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from transformerbench.data.records import Tokenized
from transformerbench.experiments.frontier.records import (
    Frontier,
    FrontierForecast,
    MeasuredFrontier,
    MemoryProbe,
    PredictedFrontier,
    PredictJob,
    Search,
)
from transformerbench.jobs.manifest import Entry, EpochPlan, Manifest
from transformerbench.jobs.rows import JobRow, TableRow, hidden, job_results
from transformerbench.simulator.records import Workload
from transformerbench.training.traits import PLAIN_TRAINING, TRAINING_TRAITS

MAX_SORTED_BATCHES = 50  # that an engine sorts together
SHUFFLED_ROWS = 20_000  # a smaller dataset is shuffled several times, to average out the luck
MAX_SHUFFLES = 50

Lengths = NDArray[np.int64]
Found = TypeVar("Found", bound=Frontier)


@dataclass(kw_only=True)
class WorkloadRow(JobRow):
    """What all rows of one measurement or prediction share."""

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
    longest_searched: int | None = hidden()

    @property
    def workload(self) -> Workload:
        return Workload.model_validate(self, from_attributes=True)


@dataclass(kw_only=True)
class FrontierRow(WorkloadRow):
    """The longest length that fits on one target at one batch size."""

    dataset: str | None = hidden()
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

    dataset: str | None = hidden()
    source: str = hidden("")
    batch_size: int = 0
    length: int = 0
    allocated_mib: float | None = None
    reserved_mib: float | None = None
    used_mib: float | None = None


@dataclass(kw_only=True)
class _OnGpuRow(JobRow):
    gpu: str = ""  # in a class of its own, so that its column comes before the workload's


@dataclass(kw_only=True)
class EpochRow(WorkloadRow, _OnGpuRow):
    """The predicted time and cost of one pass over a dataset on one GPU."""

    machine: str | None = hidden()
    device: str | None = hidden()
    target: str | None = hidden()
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


class FrontierTables(NamedTuple):
    frontier: list[FrontierRow]
    probes: list[ProbeRow]
    gpus: list[GpuRow]
    epochs: list[EpochRow]
    notes: list[str]  # the simulator's, on each model


def frontier_tables(manifest: Manifest) -> FrontierTables:
    frontier, probes, gpus, epochs, notes = tables = FrontierTables([], [], [], [], [])
    for entry, shared, measured in _distinct_jobs(manifest, "frontier", MeasuredFrontier):
        shared.target = manifest.machine.gpu if shared.device == "cuda" else shared.device
        shared.source = "measured"
        frontier += _measured_rows(FrontierRow(**vars(shared)), measured, entry)
        if measured:
            probes += (_probe_row(shared, probe) for probe in measured.probes)
    for entry, shared, predicted in _distinct_jobs(manifest, "predict", PredictedFrontier):
        shared.machine, shared.source = None, "predicted"
        frontier += _predicted_rows(FrontierRow(**vars(shared)), predicted, entry)
        if predicted and predicted.status == "ok":
            plan = manifest.epochs
            assert plan
            notes += [
                f"For {shared.model}, {note}. Measure it before you rely on the prediction."
                for note in predicted.notes
            ]
            epochs += _epochs_of_datasets(manifest, plan, shared, predicted)
            for forecast in predicted.forecasts:
                if (gpu := _gpu_row(plan, shared, forecast)) not in gpus:
                    gpus.append(gpu)
    return tables


def _distinct_jobs(
    manifest: Manifest, step: str, kind: type[Found]
) -> Iterator[tuple[Entry, WorkloadRow, Found | None]]:
    """A model without fused attention runs the same step for `sdpa` as for `eager`."""
    seen = set()
    for entry, job, result in job_results(manifest, step, kind):
        workload = Search.model_validate(entry.settings).workload
        found = result or Frontier(status=job.status, reason=job.reason)
        shared = WorkloadRow(
            **vars(job.ended(found)),
            mode=workload.mode,
            dtype=workload.dtype,
            attention=found.attention or workload.attention,
            head=workload.head,
            optimizer=workload.optimizer,
            gradient_checkpointing=workload.gradient_checkpointing,
            weights=workload.weights,
            lora_rank=workload.lora_rank,
            lora_modules=",".join(found.lora_modules or workload.lora_modules) or None,
            new_tokens=workload.new_tokens,
            longest_searched=found.longest_searched,
        )
        if (key := (entry.model, entry.device, shared.workload)) not in seen:
            seen.add(key)
            yield entry, shared, result


def _probe_row(shared: WorkloadRow, probe: MemoryProbe) -> ProbeRow:
    row = ProbeRow(**vars(shared), batch_size=probe.batch_size, length=probe.length)
    row.status, row.reason = "out_of_memory" if probe.failure else "ok", probe.failure
    row.allocated_mib, row.reserved_mib = probe.allocated_mib, probe.reserved_mib
    row.used_mib = probe.used_mib
    return row


def _measured_rows(
    shared: FrontierRow, measured: MeasuredFrontier | None, entry: Entry
) -> Iterator[FrontierRow]:
    if not measured or measured.status != "ok":
        for size in Search.model_validate(entry.settings).batch_sizes:
            yield replace(shared, batch_size=size)
        return
    shared.capacity_mib, shared.budgeted = measured.capacity_mib, measured.budgeted
    shared.allocator_settings = measured.allocator_settings
    shared.other_gpu_processes = measured.other_gpu_processes
    probes = {(probe.batch_size, probe.length): probe for probe in measured.probes}
    for bracket in measured.brackets:
        # Where one token of one row fails, no batch size is tried.
        failed = probes.get((bracket.batch_size, bracket.shortest_failure or 0), measured.probes[0])
        row = replace(shared, **vars(bracket), failure=failed.failure)
        if fit := probes.get((bracket.batch_size, bracket.longest_fit)):
            row.allocated_mib, row.used_mib = fit.allocated_mib, fit.used_mib
        yield row
    for bracket in measured.predicted:
        yield replace(shared, **vars(bracket), source="predicted")


def _predicted_rows(
    shared: FrontierRow, predicted: PredictedFrontier | None, entry: Entry
) -> Iterator[FrontierRow]:
    asked = PredictJob.model_validate(entry.settings)
    forecasts = {each.card.name: each for each in predicted.forecasts} if predicted else {}
    for gpu in asked.cards:
        forecast, row = forecasts.get(gpu.name), replace(shared, target=gpu.name)
        if not (forecast and forecast.edges):
            for size in asked.batch_sizes:
                yield replace(row.ended(forecast or row), batch_size=size)
            continue
        for edge in forecast.edges:
            memory = edge.memory
            yield replace(
                row,
                batch_size=edge.batch_size,
                longest_fit=edge.longest_fit,
                shortest_failure=edge.shortest_failure,
                change=edge.change.words if edge.change else None,
                capacity_mib=forecast.card.capacity_mib,
                allocated_mib=memory.allocated_mib,
                used_mib=memory.used_mib,
                weights_mib=memory.weights_mib,
                gradients_mib=memory.gradients_mib,
                optimizer_mib=memory.optimizer_mib,
                activations_mib=memory.activations_mib,
                overhead_mib=memory.overhead_mib,
                cache_mib=memory.cache_mib,
            )


def _gpu_row(plan: EpochPlan, shared: WorkloadRow, forecast: FrontierForecast) -> GpuRow:
    gpu, efficiency = forecast.card, forecast.efficiency
    row = GpuRow(
        gpu=gpu.name,
        released=gpu.released,
        memory_gb=gpu.memory_gb,
        capacity_mib=gpu.capacity_mib,
        gb_per_s=gpu.gb_per_s,
        price_per_hour=plan.prices.get(gpu.name),
        dtype=shared.dtype,
        attention=shared.attention,
        source=gpu.source,
    )
    if efficiency and (flops_per_s := gpu.flops_per_s(shared.dtype)):
        row.advertised_tflops = flops_per_s / 1e12
        row.delivered_tflops = row.advertised_tflops * efficiency.share
        row.efficiency = efficiency.share
        row.basis, row.efficiency_source = efficiency.basis, efficiency.source
    return row


def _epochs_of_datasets(
    manifest: Manifest, plan: EpochPlan, shared: WorkloadRow, predicted: PredictedFrontier
) -> Iterator[EpochRow]:
    engines = [name for name in plan.engines if predicted.packs or not TRAINING_TRAITS[name].packs]
    own_plan = plan.model_copy(update={"engines": engines or [PLAIN_TRAINING]})
    for entry, _, tokenized in job_results(manifest, "tokenize", Tokenized):
        wanted = entry.model == shared.model and entry.dataset in plan.datasets
        # The tokens for training follow no task's recipe.
        if tokenized and wanted and entry.settings.get("task") is None:
            row = EpochRow(**vars(replace(shared, dataset=entry.dataset)))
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
        packs = TRAINING_TRAITS[engine].packs
        if packs and shared.mode == "inference":  # which sorts all rows
            orders = -np.sort(-lengths)[None]
        else:
            orders = row_orders(lengths, size, engine, plan.seed)
        for forecast in forecasts:
            row = replace(setting, gpu=forecast.card.name)
            if not forecast.efficiency:
                yield row.ended(forecast)
                continue
            fit = next(edge.longest_fit for edge in forecast.edges if edge.batch_size == size)
            batches: NDArray[Any] = padded_lengths(orders, size)
            if packs:
                batches = packed_lengths(orders, size, curve_lengths, forecast.curves[0].flops)
            if (longest := round(batches.max())) > fit:
                what = "a batch's rows average" if packs else "rows have"
                reason = f"{what} up to {longest:,} tokens, and {fit:,} would fit"
                yield replace(row, status="out_of_memory", reason=reason)
                continue
            *seconds, flops = _epoch_totals(forecast, curve_lengths, batches, row)
            flops_per_s = forecast.card.flops_per_s(row.dtype)
            assert flops_per_s
            row.seconds, row.seconds_low, row.seconds_high = seconds
            row.advertised_seconds, row.basis = flops / flops_per_s, forecast.efficiency.basis
            if (price := plan.prices.get(row.gpu)) is not None:
                row.cost, row.cost_low, row.cost_high = (price * each / 3600 for each in seconds)
            yield row


def row_orders(lengths: Lengths, batch_size: int, engine: str, seed: int) -> Lengths:
    """The rows' lengths in the order in which they are batched, as (shuffles, rows)."""
    generator, count = np.random.default_rng(seed), len(lengths)
    group = batch_size * max(1, min(count // (4 * batch_size), MAX_SORTED_BATCHES))
    epochs = []
    for _ in range(min(MAX_SHUFFLES, -(-SHUFFLED_ROWS // count))):
        shuffled = generator.permutation(lengths)
        if TRAINING_TRAITS[engine].sorts:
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
    forecast: FrontierForecast, curve_lengths: list[int], batches: NDArray[Any], row: EpochRow
) -> list[float]:
    """The likely, the low and the high seconds of an epoch, and its FLOPs."""
    curves = {c.batch_size: np.c_[c.seconds, c.flops].T for c in forecast.curves}
    last_rows, totals = row.rows % row.batch_size or row.batch_size, []
    for column, curve in enumerate(curves[row.batch_size]):
        full = np.interp(batches[:, :-1], curve_lengths, curve).sum() / len(batches)
        # The last batch may be short, so its cost lies between those of the traced batch sizes.
        last = [np.interp(batches[:, -1], curve_lengths, c[column]).mean() for c in curves.values()]
        totals.append(float(full + np.interp(last_rows, list(curves), last)))
    return totals
