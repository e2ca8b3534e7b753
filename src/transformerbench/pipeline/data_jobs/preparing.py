"""The jobs that read a dataset's training, validation and test files."""

from transformerbench.data.config import PrepareSettings
from transformerbench.data.examples import writing_examples
from transformerbench.data.preparing import write_examples
from transformerbench.data.records import Prepared
from transformerbench.errors import UserError
from transformerbench.jobs.spec import Spec
from transformerbench.storage.files import EXAMPLES, file_sha256
from transformerbench.storage.progress import Progress


def prepare(spec: Spec, progress: Progress) -> Prepared:
    assert spec.source
    progress.report(0, "reading the table")
    settings = PrepareSettings.model_validate(spec.settings)
    with writing_examples(spec.record.with_suffix(EXAMPLES)) as write:
        prepared = write_examples(spec.source, settings.reading, write)
        if file_sha256(spec.source) != settings.sha256:
            raise UserError(f"{spec.source} changed during the run. Run again.")
    return prepared
