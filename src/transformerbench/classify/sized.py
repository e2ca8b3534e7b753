"""The rows of a job whose study leaves their number to the screen."""

from itertools import islice

from transformerbench.classify.finalists import ROWS_INPUT, Screened
from transformerbench.data.splits import Split
from transformerbench.jobs.spec import Spec
from transformerbench.storage.records import read_record
from transformerbench.tasks.corpus import Corpus


def open_corpus(spec: Spec) -> Corpus:
    """A job's examples, whose folds have the rows that the screen had time for."""
    screen = spec.inputs.get(ROWS_INPUT)
    return Corpus(
        spec.inputs["examples"], read_record(screen, Screened).result.sized if screen else None
    )


def quick_rows(spec: Spec, corpus: Corpus, split: Split) -> list[int] | None:
    """Those of the folds, and as many more as there is time for. `None` if that is all."""
    screen = spec.inputs.get(ROWS_INPUT)
    if not (most := read_record(screen, Screened).result.quick_rows if screen else None):
        return None
    rows = dict.fromkeys([*split.rows, *corpus.shuffled(corpus.labelled, 0)])
    return sorted(islice(rows, max(most, len(split.rows))))
