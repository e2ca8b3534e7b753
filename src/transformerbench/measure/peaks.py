"""The job that measures peaks: how fast a device multiplies, moves memory, launches and copies."""

from transformerbench.jobs.spec import Spec
from transformerbench.measure.exclusive import claim
from transformerbench.measure.records import MeasuredPeaks
from transformerbench.measure.worker import Workers
from transformerbench.storage.progress import Progress

WORKER = "transformerbench.measure.peaks_worker"


def measure_peaks(spec: Spec, progress: Progress) -> MeasuredPeaks:
    assert spec.target
    return peaks_of(spec.target.device, spec.target.threads, progress)


def peaks_of(device: str, threads: int, progress: Progress) -> MeasuredPeaks:
    with claim(device, threads, progress) as others:
        peaks: MeasuredPeaks = Workers(WORKER, device).call("probe", device, threads, progress)
    peaks.other_gpu_processes = others
    return peaks
