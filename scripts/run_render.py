"""Write the report from the tables and findings."""

from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.pipeline.summary import Aggregated, Rendered
from transformerbench.reporting.aggregate import report_sections
from transformerbench.reporting.render import write_reports
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record


def work(spec: Spec, progress: Progress) -> Rendered:
    assert spec.source
    progress.report(0, "drawing the report")
    aggregated = read_record(spec.inputs["aggregated"], Aggregated).result
    return write_reports(
        report_sections(EXPERIMENTS), aggregated, spec.source, spec.settings["pdf"]
    )


if __name__ == "__main__":
    main(work)
