"""Choose a dataset's classifier, as page one of the report will."""

from transformerbench.classify.records import Decision
from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.reporting.aggregate import choose_winner, report_sections
from transformerbench.storage.progress import Progress


def work(spec: Spec, progress: Progress) -> Decision:
    progress.report(0, "reading the records")
    return choose_winner(report_sections(EXPERIMENTS), spec)


if __name__ == "__main__":
    main(work)
