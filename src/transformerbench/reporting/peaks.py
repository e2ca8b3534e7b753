"""Each device's measured ceilings, beside the advertised ones."""

from transformerbench.measure.records import MeasuredPeaks
from transformerbench.pipeline.manifest import Manifest
from transformerbench.reporting.tables import (
    OUTCOME,
    ReportSection,
    Row,
    SectionResult,
    disturbed,
    frame,
    results,
    unfinished,
)
from transformerbench.traces.roofline import Peaks, advertised_peaks, measured_peaks

COLUMNS = [
    *("machine", "device", "threads", "quantity", "dtype", "unit"),
    *("measured", "advertised", "share", *OUTCOME),
]
UNITS = {"matrix": "GFLOP/s", "memory": "GB/s", "read": "GB/s", "launch": "µs", "copy": "GB/s"}


def analyse(manifest: Manifest) -> SectionResult:
    rows, jobs = [], []
    for entry, row, ceilings in results(manifest, "ceilings", MeasuredPeaks):
        row |= {"threads": manifest.threads} | (ceilings.model_dump() if ceilings else {})
        jobs.append(row)
        if not ceilings:
            rows.append(row)
            continue
        roof = measured_peaks(ceilings)
        claimed = advertised_peaks(manifest.machine.gpu if entry.device == "cuda" else None)
        for (quantity, dtype), probe in {(p.quantity, p.dtype): p for p in ceilings.probes}.items():
            measured, advertised = (_value(r, quantity, dtype) for r in (roof, claimed))
            shown: Row = {"measured": measured, "advertised": advertised, "unit": UNITS[quantity]}
            shown["share"] = measured and advertised and measured / advertised
            rows.append(row | probe.model_dump() | shown)
    warnings = unfinished("Measuring the ceilings", jobs) + disturbed("ceilings", jobs)
    return SectionResult({"ceilings": frame(rows, COLUMNS)}, warnings=warnings)


def peaks_by_device(manifest: Manifest) -> dict[str | None, Peaks]:
    found = results(manifest, "ceilings", MeasuredPeaks)
    return {entry.device: measured_peaks(ceilings) for entry, _, ceilings in found if ceilings}


def _value(roof: Peaks | None, quantity: str, dtype: str | None) -> float | None:
    if roof is None:
        return None
    if quantity == "launch":
        return roof.launch_seconds and roof.launch_seconds * 1e6
    rates = {"memory": roof.bytes_per_s, "read": roof.reading, "copy": roof.copy_bytes_per_s}
    rate = roof.flops_per_s.get(dtype) if dtype else rates[quantity]
    return rate and rate / 1e9


SECTION = ReportSection(
    name="ceilings", steps=("ceilings",), analyse=analyse, templates=("ceilings",)
)
