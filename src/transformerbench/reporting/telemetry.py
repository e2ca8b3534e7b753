"""Each job's telemetry and energy: in one row, and as a timeline."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from transformerbench.jobs.machines import Records, with_records
from transformerbench.jobs.manifest import Entry
from transformerbench.jobs.rows import JobRow, TableRow, hidden
from transformerbench.measure.benchmark import highest
from transformerbench.reporting.tables import SectionResult, subject, table_of
from transformerbench.storage.records import (
    SHORTEST_CPU_WINDOW,
    SHORTEST_GPU_WINDOW,
    Status,
    TelemetrySample,
)
from transformerbench.wording import listing, percent

MOST_POINTS = 200  # of a job's timeline; its record has them all
NOTABLE_THROTTLING = 0.05
# A real driver is read only every second or two, so a brief burst can be all that a job shows.
FEWEST_THROTTLED_READINGS = 3


class Energy(NamedTuple):
    """Of the whole GPU and of all processor packages, whoever used them."""

    gpu_energy_j: float | None = None
    gpu_energy_source: str | None = None  # "counter", or "power" integrated over time
    cpu_energy_j: float | None = None
    short_window: bool | None = None  # for a sensor that there is

    def per(self, units: float) -> "Energy":
        gpu, cpu = (joules and joules / units for joules in (self.gpu_energy_j, self.cpu_energy_j))
        return self._replace(gpu_energy_j=gpu, cpu_energy_j=cpu)


@dataclass(kw_only=True)
class TelemetrySummary(TableRow):
    """Of a series of readings. Before and after are the first reading and the last."""

    host_cpu_share: float | None = None  # the mean over time
    host_cpu_peak_share: float | None = None
    gpu_busy_share: float | None = None  # the mean over time
    host_memory_before_mib: float | None = None
    host_memory_peak_mib: float | None = None
    host_memory_after_mib: float | None = None
    gpu_busy_before_share: float | None = None
    gpu_busy_peak_share: float | None = None
    gpu_busy_after_share: float | None = None
    gpu_memory_before_mib: float | None = None
    gpu_memory_peak_mib: float | None = None
    gpu_memory_after_mib: float | None = None
    gpu_power_before_w: float | None = None
    gpu_power_peak_w: float | None = None
    gpu_power_after_w: float | None = None
    gpu_temperature_before_c: float | None = None
    gpu_temperature_peak_c: float | None = None
    gpu_temperature_after_c: float | None = None
    gpu_clock_before_mhz: float | None = None
    gpu_clock_peak_mhz: float | None = None
    gpu_clock_after_mhz: float | None = None
    gpu_throttled_share: float | None = None  # of its busy time
    gpu_throttled_by: str | None = None
    throttled_readings: int = hidden(0)
    other_gpu_processes: int | None = None
    gpu_energy_j: float | None = None
    gpu_energy_source: str | None = None
    cpu_energy_j: float | None = None
    short_window: bool | None = None


@dataclass(kw_only=True)
class MonitoredJob(JobRow):
    step: str = ""
    machine: str | None = None
    device: str | None = None
    model: str | None = None
    dataset: str | None = None
    fold: int | None = None
    seconds: float = 0
    status: Status = hidden("ok")
    reason: str | None = hidden()


@dataclass(kw_only=True)
class TelemetryRow(TelemetrySummary, MonitoredJob):
    pass


@dataclass(kw_only=True)
class TimelineRow(MonitoredJob):
    """The highest values of one or several readings in a row."""

    host_cpu_share: float | None = None
    host_memory_mib: float | None = None
    gpu_busy_share: float | None = None
    gpu_memory_mib: float | None = None
    gpu_power_w: float | None = None
    gpu_temperature_c: float | None = None
    gpu_clock_mhz: float | None = None
    gpu_memory_clock_mhz: float | None = None
    gpu_throttled: bool | None = None


TABLES: dict[str, type[TableRow]] = {"telemetry": TelemetryRow, "timeline": TimelineRow}
# The fields whose highest value stands for several readings in the timeline.
PEAKED = TelemetrySample.model_fields.keys() & TimelineRow.columns()


def analyse(entries: Iterable[Entry], records: Records) -> SectionResult:
    rows, timeline = [], []
    # Two names for one model share their jobs, which are shown once.
    for path, entry in {entry.record: entry for entry in with_records(entries, records)}.items():
        record = records[path]
        job = MonitoredJob(
            step=entry.step,
            machine=entry.machine or record.machine.name,
            device=entry.device,
            model=entry.model,
            dataset=entry.dataset,
            trace=entry.trace,
            fold=entry.fold,
            seconds=record.seconds,
            record=path.as_posix(),
        )
        summary = summarise_telemetry(record.telemetry, entry.device)
        rows.append(TelemetryRow(**vars(job) | vars(summary)))
        timeline += _timeline(job, record.telemetry)
    return SectionResult(
        {"telemetry": table_of(TelemetryRow, rows), "timeline": table_of(TimelineRow, timeline)},
        warnings=_warnings([row for row in rows if row.device == "cuda"]),
    )


def energy_of(readings: Sequence[TelemetrySample]) -> Energy:
    if len(readings) < 2:
        return Energy()
    first, last = readings[0], readings[-1]
    gpu, source = _counted([reading.gpu_energy_j for reading in readings]), "counter"
    if gpu is None:
        gpu, source = _integrated(readings), "power"
    needed = []
    if gpu is not None or first.gpu_energy_j is not None:
        needed.append(SHORTEST_GPU_WINDOW)
    if first.cpu_energy_j is not None:
        needed.append(SHORTEST_CPU_WINDOW)
    return Energy(
        gpu,
        None if gpu is None else source,
        _counted([reading.cpu_energy_j for reading in readings]),
        last.seconds - first.seconds < max(needed) if needed else None,
    )


def total_energy(stretches: Sequence[Energy]) -> Energy:
    """A sensor's total is empty if any stretch of it is."""
    if not stretches:
        return Energy()
    gpu, sources, cpu, short = zip(*stretches, strict=True)
    gpu_j, cpu_j = (None if None in joules else sum(joules) for joules in (gpu, cpu))
    source = "power" if "power" in sources else "counter"
    return Energy(
        gpu_j, None if gpu_j is None else source, cpu_j, None if None in short else any(short)
    )


def _counted(counts: list[float | None]) -> float | None:
    """A counter that stood still is broken or too slow, and one that fell was reset."""
    known = [count for count in counts if count is not None]
    if counts[0] is None or counts[-1] is None or known != sorted(known):
        return None
    return known[-1] - known[0] or None


def _integrated(readings: Sequence[TelemetrySample]) -> float | None:
    if readings[0].gpu_power_w is None or readings[-1].gpu_power_w is None:
        return None
    points = [(r.seconds, r.gpu_power_w) for r in readings if r.gpu_power_w is not None]
    return sum((t1 - t0) * (w0 + w1) / 2 for (t0, w0), (t1, w1) in pairwise(points)) or None


def summarise_telemetry(
    readings: Sequence[TelemetrySample], device: str | None = None
) -> TelemetrySummary:
    if not readings:
        return TelemetrySummary()
    reasons = dict.fromkeys(why for r in readings for why in r.gpu_throttling or [])
    # A job has one worker at a time on its GPU. Process ids do not help: containers hide them.
    processes = highest(r.gpu_processes for r in readings)
    return TelemetrySummary(
        host_cpu_share=_mean(readings, lambda r: r.host_cpu_share),
        host_cpu_peak_share=highest(r.host_cpu_share for r in readings),
        gpu_busy_share=_mean(readings, lambda r: r.gpu_busy_share),
        **_before_peak_after(readings, "host_memory", "mib"),
        **_before_peak_after(readings, "gpu_busy", "share"),
        **_before_peak_after(readings, "gpu_memory", "mib"),
        **_before_peak_after(readings, "gpu_power", "w"),
        **_before_peak_after(readings, "gpu_temperature", "c"),
        **_before_peak_after(readings, "gpu_clock", "mhz"),
        gpu_throttled_share=_mean(readings, _throttled_while_busy),
        gpu_throttled_by=", ".join(reasons) or None,
        throttled_readings=sum(bool(_throttled_while_busy(r)) for r in readings),
        other_gpu_processes=processes - 1 if processes and device == "cuda" else processes,
        **energy_of(readings)._asdict(),
    )


def _before_peak_after(readings: Sequence[TelemetrySample], name: str, unit: str) -> dict[str, Any]:
    values = [getattr(reading, f"{name}_{unit}") for reading in readings]
    moments = {"before": values[0], "peak": highest(values), "after": values[-1]}
    return {f"{name}_{moment}_{unit}": value for moment, value in moments.items()}


def _mean(
    readings: Sequence[TelemetrySample], read: Callable[[TelemetrySample], float | None]
) -> float | None:
    """A reading stands for the time since the one before it."""
    spans = [
        (value, reading.seconds - before.seconds)
        for before, reading in pairwise(readings)
        if (value := read(reading)) is not None
    ]
    return fmean(*zip(*spans, strict=True)) if spans else None


def _throttled(reading: TelemetrySample) -> bool | None:
    return None if reading.gpu_throttling is None else bool(reading.gpu_throttling)


def _throttled_while_busy(reading: TelemetrySample) -> bool | None:
    return None if reading.gpu_busy_share == 0 else _throttled(reading)


def _timeline(job: MonitoredJob, readings: Sequence[TelemetrySample]) -> list[TimelineRow]:
    """A long job's readings are merged, keeping each stretch's peaks."""
    if not readings:
        return []
    stride = math.ceil(len(readings) / MOST_POINTS)
    stretches = [readings[:1], *(readings[i : i + stride] for i in range(1, len(readings), stride))]
    rows = []
    for stretch in stretches:
        peaks: dict[str, Any] = {key: highest(getattr(r, key) for r in stretch) for key in PEAKED}
        throttled = highest(map(_throttled, stretch))
        rows.append(TimelineRow(**vars(job) | peaks, gpu_throttled=throttled))
    return rows


def _warnings(on_gpu: list[TelemetryRow]) -> list[str]:
    def jobs(rows: list[TelemetryRow]) -> str:
        return listing(f"{row.step} of {subject(row)}" if row.dataset else row.step for row in rows)

    warnings = []
    seen = [row for row in on_gpu if row.throttled_readings >= FEWEST_THROTTLED_READINGS]
    if slowed := [row for row in seen if (row.gpu_throttled_share or 0) >= NOTABLE_THROTTLING]:
        reasons = (why for row in slowed for why in str(row.gpu_throttled_by).split(", "))
        most = highest(row.gpu_throttled_share for row in slowed)
        warnings.append(
            f"The GPU lowered its clock ({listing(reasons)}) during {jobs(slowed)}, for up to "
            f"{percent(most)} of its busy time. If your own GPUs have another power limit or "
            "cooling, measure there."
        )
    if shared := [row for row in on_gpu if row.other_gpu_processes]:
        warnings.append(
            f"Another process was on the GPU during {jobs(shared)}. Its work is in their times, "
            "memory readings and energy. Measure again on an idle GPU, with --forcerun."
        )
    return warnings
