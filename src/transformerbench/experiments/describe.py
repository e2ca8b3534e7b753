"""Describing a dataset's texts. No measurement depends on this step."""

from transformerbench.data import describing
from transformerbench.data.examples import stored_texts
from transformerbench.results.described import Described
from transformerbench.results.progress import Progress
from transformerbench.study.spec import Spec


def describe(spec: Spec, progress: Progress) -> Described:
    progress.report(0, "counting words")
    return describing.describe(stored_texts(spec.inputs["examples"]), **spec.settings)
