"""From a table's rows to texts and labels."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from transformerbench.data.examples import Examples
from transformerbench.data.table import read_table
from transformerbench.errors import UserError
from transformerbench.results.prepared import Prepared


@dataclass(frozen=True)
class Reading:
    """How a dataset's file is read. Without `text`, the text is the whole row."""

    text: list[str] | None = None
    label: str | None = None
    encoding: str | None = None
    separator: str | None = None


def read_examples(path: Path, reading: Reading) -> tuple[Examples, Prepared]:
    named = [*(reading.text or []), *([reading.label] if reading.label else [])]
    table = read_table(path, named, reading.encoding, reading.separator)
    label_at = table.position(reading.label) if reading.label else None
    text_at = [table.position(column) for column in reading.text or []]
    if label_at in text_at:
        raise UserError(f"{path}: {reading.label!r} cannot be both the label and a text column.")

    texts, typed_labels = [], []
    for row in table.rows:
        cells = [cell.strip() for cell in row]
        if text_at:
            text = " ".join(cells[i] for i in text_at if cells[i])
        else:
            pairs = enumerate(zip(table.columns, cells, strict=True))
            text = ", ".join(
                f"{name}: {cell}" for i, (name, cell) in pairs if cell and i != label_at
            )
        if text:
            texts.append(text)
            typed_labels.append("" if label_at is None else cells[label_at])
    if not texts:
        raise UserError(f"{path} has no row with text. Check the dataset's `text`.")

    labels, merged = _merge_spellings(typed_labels)
    return Examples(texts, labels), Prepared(
        rows=len(texts),
        rows_without_text=len(table.rows) - len(texts),
        rows_without_label=None if label_at is None else labels.count(None),
        duplicates=len(texts) - len(set(texts)),
        mean_words=sum(len(text.split()) for text in texts) / len(texts),
        labels=dict(sorted(Counter(filter(None, labels)).items())),
        encoding=table.encoding,
        separator=table.separator,
        notes=table.notes + merged,
    )


def _merge_spellings(typed: list[str]) -> tuple[list[str | None], list[str]]:
    """Labels that differ only in case, or as 1 and 1.0 do, take their commonest spelling."""
    spellings = defaultdict(list)
    for label, _ in Counter(filter(None, typed)).most_common():
        spellings[re.sub(r"^(-?\d+)\.0+$", r"\1", label.casefold())].append(label)
    usual = {label: same[0] for same in spellings.values() for label in same}
    notes = [
        f"The labels {' and '.join(map(repr, same))} count as one."
        for same in spellings.values()
        if len(same) > 1
    ]
    return [usual.get(label) for label in typed], notes
