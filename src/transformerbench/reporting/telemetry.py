"""Each job's telemetry and energy: in one row, and as a timeline."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from transformerbench.pipeline.manifest import Manifest
from transformerbench.pipeline.records import (
    SHORTEST_CPU_WINDOW,
    SHORTEST_GPU_WINDOW,
    Record,
    TelemetrySample,
    Unread,
)
from transformerbench.reporting.tables import SUBJECT, Row, SectionResult, frame, subject
from transformerbench.reporting.wording import listing, percent

JOB = ["step", *SUBJECT, "fold"]
# Each has a column before, at its peak and after, such as `gpu_power_peak_w`.
LEVELS = [
    *("host_memory_mib", "gpu_busy_share", "gpu_memory_mib"),
    *("gpu_power_w", "gpu_temperature_c", "gpu_clock_mhz"),
]
SERIES = ["host_cpu_share", *LEVELS, "gpu_memory_clock_mhz"]
MOST_POINTS = 200  # of a job's timeline; its record has them all
NOTABLE_THROTTLING = 0.05


class Energy(NamedTuple):
    """Of the whole GPU and of all processor packages, whoever used them."""

    gpu_energy_j: float | None = None
    gpu_energy_source: str | None = None  # "counter", or "power" integrated over time
    cpu_energy_j: float | None = None
    short_window: bool | None = None  # for a sensor that there is

    def per(self, units: float) -> "Energy":
        gpu, cpu = (joules and joules / units for joules in (self.gpu_energy_j, self.cpu_energy_j))
        return self._replace(gpu_energy_j=gpu, cpu_energy_j=cpu)


def energy_of(readings: Sequence[TelemetrySample]) -> Energy:
    if len(readings) < 2:
        return Energy()
    first, last = readings[0], readings[-1]
    gpu, source = _counted([reading.gpu_energy_j for reading in readings]), "counter"
    if gpu is None:
        gpu, source = _integrated(readings), "power"
    needed = [
        *[SHORTEST_GPU_WINDOW] * (gpu is not None or first.gpu_energy_j is not None),
        *[SHORTEST_CPU_WINDOW] * (first.cpu_energy_j is not None),
    ]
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


def analyse(manifest: Manifest, records: dict[str, Record[Unread]]) -> SectionResult:
    entries = {entry.record.as_posix(): entry for entry in manifest.entries}
    rows, timeline = [], []
    for path, record in records.items():
        entry = entries[path]
        job = entry.model_dump(include={"step", "device", "model", "dataset", "trace"})
        job |= {"machine": entry.machine or record.machine.name}
        job |= {"fold": entry.settings.get("fold"), "record": path}
        rows.append(job | {"seconds": record.seconds} | summarise(record.telemetry, entry.device))
        timeline += [job | point for point in _points(record.telemetry)]
    tables = {
        "telemetry": frame(rows, [*JOB, "seconds", *summarise([]), "record"]),
        "timeline": frame(timeline, [*JOB, "seconds", *SERIES, "gpu_throttled", "record"]),
    }
    return SectionResult(
        tables, warnings=_warnings([row for row in rows if row["device"] == "cuda"])
    )


def summarise(readings: list[TelemetrySample], device: str | None = None) -> Row:
    def mean(read: Callable[[TelemetrySample], float | None]) -> float | None:
        """A reading stands for the time since the one before it."""
        spans = [
            (value, reading.seconds - before.seconds)
            for before, reading in pairwise(readings)
            if (value := read(reading)) is not None
        ]
        return fmean(*zip(*spans, strict=True)) if spans else None

    def peak(field: str) -> float | None:
        values = (getattr(reading, field) for reading in readings)
        return max((value for value in values if value is not None), default=None)

    row: Row = {
        "host_cpu_share": mean(lambda reading: reading.host_cpu_share),
        "host_cpu_peak_share": peak("host_cpu_share"),
        "gpu_busy_share": mean(lambda reading: reading.gpu_busy_share),
    }
    for field in LEVELS:
        name, _, unit = field.rpartition("_")
        ends = [getattr(readings[i], field) if readings else None for i in (0, -1)]
        row[f"{name}_before_{unit}"], row[f"{name}_peak_{unit}"] = ends[0], peak(field)
        row[f"{name}_after_{unit}"] = ends[1]
    reasons = dict.fromkeys(why for reading in readings for why in reading.gpu_throttling or [])
    # A job has one worker at a time on its GPU. Process ids do not help: containers hide them.
    most = peak("gpu_processes")
    return row | {
        "gpu_throttled_share": mean(lambda r: None if r.gpu_busy_share == 0 else _throttled(r)),
        "gpu_throttled_by": ", ".join(reasons) or None,
        "other_gpu_processes": most and most - (device == "cuda"),
        **energy_of(readings)._asdict(),
    }


def _throttled(reading: TelemetrySample) -> bool | None:
    return None if reading.gpu_throttling is None else bool(reading.gpu_throttling)


def _points(readings: list[TelemetrySample]) -> list[Row]:
    """A long job's readings are merged, keeping each stretch's peaks."""
    stride = math.ceil(len(readings) / MOST_POINTS) or 1
    rows: list[Row] = [
        reading.model_dump() | {"gpu_throttled": _throttled(reading)} for reading in readings
    ]
    stretches = [rows[:1]] * bool(rows) + [
        rows[i : i + stride] for i in range(1, len(rows), stride)
    ]
    return [
        {
            key: max((row[key] for row in stretch if row[key] is not None), default=None)
            for key in ("seconds", *SERIES, "gpu_throttled")
        }
        for stretch in stretches
    ]


def _warnings(on_gpu: list[Row]) -> list[str]:
    def jobs(rows: list[Row]) -> str:
        return listing(
            f"{row['step']} of {subject(row)}" if row["dataset"] else row["step"] for row in rows
        )

    warnings = []
    if slowed := [r for r in on_gpu if (r["gpu_throttled_share"] or 0) >= NOTABLE_THROTTLING]:
        reasons = (why for row in slowed for why in row["gpu_throttled_by"].split(", "))
        most = max(row["gpu_throttled_share"] for row in slowed)
        warnings.append(
            f"The GPU lowered its clock ({listing(reasons)}) during {jobs(slowed)}, for up to "
            f"{percent(most)} of its busy time. Another power limit or cooling would give other "
            "times."
        )
    if shared := [row for row in on_gpu if row["other_gpu_processes"]]:
        warnings.append(
            f"Another process was on the GPU during {jobs(shared)}. Its work is in their times, "
            "memory readings and energy."
        )
    return warnings
