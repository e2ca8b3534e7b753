"""Each job's telemetry in one row."""

from itertools import pairwise
from statistics import fmean

from transformerbench.analysis.part import SUBJECT, Part, Row, frame
from transformerbench.results.manifest import Manifest
from transformerbench.results.record import Reading, Record, Unread

COLUMNS = [
    *("step", *SUBJECT, "fold", "seconds", "host_cpu_share", "host_memory_peak_mib"),
    *("gpu_busy_share", "gpu_memory_peak_mib", "record"),
]


def analyse(manifest: Manifest, records: dict[str, Record[Unread]]) -> Part:
    entries = {entry.record.as_posix(): entry for entry in manifest.entries}
    rows = [
        entries[path].model_dump(include={"step", "device", "model", "dataset"})
        | {"machine": record.machine.name, "fold": entries[path].settings.get("fold")}
        | {"seconds": record.seconds, "record": path}
        | summarise(record.telemetry)
        for path, record in records.items()
    ]
    return Part({"telemetry": frame(rows, COLUMNS)})


def summarise(readings: list[Reading]) -> Row:
    def mean(field: str) -> float | None:
        """A reading stands for the time since the one before it."""
        spans = [
            (value, reading.seconds - before.seconds)
            for before, reading in pairwise(readings)
            if (value := getattr(reading, field)) is not None
        ]
        return fmean(*zip(*spans, strict=True)) if spans else None

    def peak(field: str) -> float | None:
        values = (getattr(reading, field) for reading in readings)
        return max((value for value in values if value is not None), default=None)

    return {
        "host_cpu_share": mean("host_cpu_share"),
        "host_memory_peak_mib": peak("host_memory_mib"),
        "gpu_busy_share": mean("gpu_busy_share"),
        "gpu_memory_peak_mib": peak("gpu_memory_mib"),
    }
