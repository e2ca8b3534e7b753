from dataclasses import dataclass

from transformerbench.experiments.toy.records import Counted

from transformerbench.jobs.rows import JobRow, job_results
from transformerbench.reporting.compare import timing
from transformerbench.reporting.tables import ReportSection, SectionResult, table_of


@dataclass(kw_only=True)
class ToyRow(JobRow):
    total: int | None = None


def analyse(manifest):
    results = job_results(manifest, "toy", Counted)
    rows = [ToyRow(**vars(row), total=counted and counted.total) for _, row, counted in results]
    return SectionResult({"toy": table_of(ToyRow, rows)}, [f"The sum is {rows[0].total}."])


def timings(manifest):
    for entry, row, counted in job_results(manifest, "toy", Counted):
        yield timing("count", row, counted.seconds, entry.settings)


SECTIONS = (
    ReportSection(
        name="toy",
        steps=("toy",),
        analyse=analyse,
        tables={"toy": ToyRow},
        title="How far it counts",
        templates=("toy",),
        timings=timings,
    ),
)
