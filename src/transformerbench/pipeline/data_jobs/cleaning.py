"""The `clean` job."""

from transformerbench.data.cleaning import Cleaning, cleaner
from transformerbench.data.examples import (
    Ending,
    each_part,
    joined,
    parts,
    stored_ending,
    stored_labels,
    stored_texts,
    write_ending,
    writing_examples,
)
from transformerbench.data.records import Cleaned
from transformerbench.data.tally import Tally
from transformerbench.errors import UserError
from transformerbench.jobs.spec import Spec
from transformerbench.storage.files import EXAMPLES
from transformerbench.storage.progress import Progress


def clean(spec: Spec, progress: Progress) -> Cleaned:
    source, cleaned = spec.inputs["examples"], cleaner(Cleaning.model_validate(spec.settings))
    labels, (groups, kind, times) = stored_labels(source), stored_ending(source)
    tally, ending, emptied = Tally(kind), Ending([], kind, []), []
    with writing_examples(spec.record.with_suffix(EXAMPLES)) as write:
        for row, raw in enumerate(stored_texts(source)):
            progress.tick(row / len(labels), "cleaning")
            text = each_part(cleaned, raw)
            if all(parts(text)):
                write(text)
                tally.add(joined(text), labels[row])
                ending.groups.extend(groups[row : row + 1])
                ending.times.extend(times[row : row + 1])
            else:
                emptied.append(row)
        if not tally.rows:
            raise UserError("Cleaning leaves no row with text. Check the dataset's `clean`.")
        counts, kept = tally.finish()
        write_ending(write, kept, ending)
    return Cleaned(**counts.model_dump(), emptied_rows=len(emptied), emptied=emptied)
