"""Choose a dataset's classifier, as page one of the report will."""

from transformerbench.experiments.registry import EXPERIMENTS
from transformerbench.models.classifiers.records import Decision
from transformerbench.pipeline.job import main
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec
from transformerbench.reporting.aggregate import choose_winner, report_sections


def work(spec: Spec, progress: Progress) -> Decision:
    progress.report(0, "reading the records")
    return choose_winner(report_sections(EXPERIMENTS), spec)


if __name__ == "__main__":
    main(work)
