"""The `describe` job."""

from transformerbench.data.config import DescribeSettings
from transformerbench.data.describing import describe
from transformerbench.data.examples import joined, stored_texts
from transformerbench.data.records import Described
from transformerbench.jobs.spec import Spec
from transformerbench.storage.progress import Progress


def describe_job(spec: Spec, progress: Progress) -> Described:
    progress.report(0, "counting words")
    texts = map(joined, stored_texts(spec.inputs["examples"]))
    settings = DescribeSettings.model_validate(spec.settings)
    return describe(texts, settings.stopwords, settings.extra_stopwords)
