"""Analyse a trace that the study lists."""

from transformerbench.errors import UserError
from transformerbench.jobs.spec import Spec
from transformerbench.pipeline.job import main
from transformerbench.storage.files import file_sha256
from transformerbench.storage.progress import Progress
from transformerbench.traces.records import Traced, TraceJob
from transformerbench.traces.summary import summarise


def work(spec: Spec, progress: Progress) -> Traced:
    assert spec.source
    if file_sha256(spec.source) != TraceJob.model_validate(spec.settings).sha256:
        raise UserError(f"{spec.source} changed during the run. Run again.")
    progress.report(0, "reading the trace")
    return summarise(spec.source, str(spec.source))


if __name__ == "__main__":
    main(work)
