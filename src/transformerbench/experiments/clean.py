"""Cleaning a dataset's texts, where the study asks for it."""

from transformerbench.data.cleaning import Cleaning, cleaner
from transformerbench.data.examples import stored_labels, stored_texts, writing_examples
from transformerbench.errors import UserError
from transformerbench.results.files import EXAMPLES
from transformerbench.results.prepared import Cleaned
from transformerbench.results.progress import Progress
from transformerbench.study.spec import Spec


def clean(spec: Spec, progress: Progress) -> Cleaned:
    source, cleaned = spec.inputs["examples"], cleaner(Cleaning(**spec.settings))
    labels, kept, words = stored_labels(source), [], 0
    with writing_examples(spec.record.with_suffix(EXAMPLES)) as write:
        for row, text in enumerate(map(cleaned, stored_texts(source))):
            progress.tick(row / len(labels), "cleaning")
            if text:
                write(text)
                kept.append(labels[row])
                words += len(text.split())
        if not kept:
            raise UserError("Cleaning leaves no row with text. Check the dataset's `clean`.")
        write(kept)
    return Cleaned(
        rows=len(kept), emptied_rows=len(labels) - len(kept), mean_words=words / len(kept)
    )
