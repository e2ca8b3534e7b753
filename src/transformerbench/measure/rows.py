"""The row that one case of a benchmark starts from."""

from dataclasses import replace

from transformerbench.jobs.rows import JobRow
from transformerbench.measure.benchmark import Measured
from transformerbench.storage.records import Outcome


def case_row(shared: JobRow, job: Measured | None, case: Outcome) -> JobRow:
    """A job without a result gives its own outcome to each case that it would have run."""
    if not job:
        return shared
    return replace(
        shared.ended(case), other_cores=job.other_cores, other_gpu_processes=job.other_gpu_processes
    )
