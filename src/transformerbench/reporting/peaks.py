"""Each device's measured peaks, beside the advertised ones."""

from dataclasses import dataclass, replace

from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import JobRow, hidden, job_results
from transformerbench.measure.records import MeasuredPeaks
from transformerbench.measure.rows import case_row
from transformerbench.reporting.tables import (
    ReportSection,
    SectionResult,
    disturbed,
    table_of,
    unfinished,
)
from transformerbench.storage.records import Outcome
from transformerbench.traces.roofline import Peaks, advertised_peaks, measured_peaks

UNITS = {"matrix": "GFLOP/s", "memory": "GB/s", "read": "GB/s", "launch": "µs", "copy": "GB/s"}


@dataclass(kw_only=True)
class PeakRow(JobRow):
    model: str | None = hidden()
    dataset: str | None = hidden()
    threads: int | None = None
    quantity: str | None = None
    dtype: str | None = None
    unit: str | None = None
    measured: float | None = None
    advertised: float | None = None
    share: float | None = None  # of the advertised peak, that was measured


def analyse(manifest: Manifest) -> SectionResult:
    rows, jobs = [], []
    for entry, shared, result in job_results(manifest, "ceilings", MeasuredPeaks):
        job = PeakRow(**vars(case_row(shared, result, Outcome())), threads=manifest.threads)
        jobs.append(job)
        if not result:
            rows.append(job)
            continue
        measured = measured_peaks(result)
        advertised = advertised_peaks(manifest.machine.gpu if entry.device == "cuda" else None)
        for (quantity, dtype), probe in {(p.quantity, p.dtype): p for p in result.probes}.items():
            row = replace(job, quantity=quantity, dtype=dtype, unit=UNITS[quantity])
            row.status, row.reason = probe.status, probe.reason
            row.measured = _value(measured, quantity, dtype)
            row.advertised = _value(advertised, quantity, dtype)
            row.share = row.measured and row.advertised and row.measured / row.advertised
            rows.append(row)
    warnings = unfinished("Measuring the peaks", jobs) + disturbed("ceilings", jobs)
    return SectionResult({"ceilings": table_of(PeakRow, rows)}, warnings=warnings)


def peaks_by_device(manifest: Manifest) -> dict[str | None, Peaks]:
    found = job_results(manifest, "ceilings", MeasuredPeaks)
    return {entry.device: measured_peaks(result) for entry, _, result in found if result}


def _value(peaks: Peaks | None, quantity: str, dtype: str | None) -> float | None:
    """In the quantity's unit."""
    if peaks is None:
        return None
    if quantity == "launch":
        return peaks.launch_seconds and peaks.launch_seconds * 1e6
    bandwidths = {
        "memory": peaks.bytes_per_s,
        "read": peaks.read_only_bytes_per_s,
        "copy": peaks.copy_bytes_per_s,
    }
    per_second = peaks.flops_per_s.get(dtype) if dtype else bandwidths[quantity]
    return per_second and per_second / 1e9


SECTION = ReportSection(
    name="ceilings",
    steps=("ceilings",),
    analyse=analyse,
    tables={"ceilings": PeakRow},
    templates=("ceilings",),
)
