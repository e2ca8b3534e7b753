"""From a table's rows to texts and labels, and the `prepare` job."""

import unicodedata
from collections.abc import Callable
from pathlib import Path

from transformerbench.data.classes import label_trouble
from transformerbench.data.examples import (
    Examples,
    Labels,
    Text,
    Write,
    joined,
    parts,
    writing_examples,
)
from transformerbench.data.labels import Tally, label_identity
from transformerbench.data.reading import ReadOptions
from transformerbench.data.records import Prepared
from transformerbench.data.table import SourceTable, open_table
from transformerbench.data.values import trimmed
from transformerbench.errors import UserError
from transformerbench.pipeline.files import EXAMPLES, file_sha256
from transformerbench.pipeline.progress import Progress
from transformerbench.pipeline.spec import Spec


def stream_examples(
    path: Path,
    reading: ReadOptions,
    take: Callable[[Text], object],
    name: str | None = None,
    groups: Labels | None = None,
) -> tuple[Prepared, Labels]:
    """Hand each text to `take`, and keep none. Memory grows by some dozens of bytes a row.

    Each row's group, if the dataset names that column, is added to `groups`.
    """
    tally, without_text = Tally(), 0
    with open_table(path, reading, name) as table:
        label_at = table.position(reading.label) if reading.label else None
        group_at = table.position(reading.group) if reading.group else None
        if group_at is not None and group_at == label_at:
            raise UserError(
                f"{table.name}: {reading.group!r} cannot be both the label and the group."
            )
        whole_row = row_positions(table, reading)
        text_of = text_maker(table, reading, whole_row)
        for row in table:
            if all(parts(text := text_of(row))):
                label = "" if label_at is None else row[label_at]
                tally.add(joined(text), composed(label) if trimmed(label) else None)
                take(text)
                if groups is not None and group_at is not None:
                    groups.append(label_identity(composed(row[group_at])) or None)
            else:
                without_text += 1
    if not tally.rows:
        keys = "`text` and `text_pair`" if reading.text_pair else "`text`"
        raise UserError(f"{table.name} has no row with text. Check the dataset's {keys}.")

    counts, labels, notes = tally.finish()
    if reading.label and (trouble := label_trouble(counts.labels)):
        notes.append(f"The label column {trouble}")
    prepared = Prepared(
        **counts.model_dump(),
        rows_without_text=without_text + table.empty_records,
        rows_without_label=labels.count(None) if reading.label else None,
        format=table.grid.format,
        encoding=table.grid.encoding,
        separator=table.grid.separator,
        sheet=table.grid.sheet,
        file=table.member,
        header=table.has_header,
        columns=table.used_columns,
        row_columns=[name for name in whole_row.values() if name in table.used_columns],
        notes=table.notes + notes,
    )
    return prepared, labels


def read_examples(path: Path, reading: ReadOptions) -> tuple[Examples, Prepared]:
    texts: list[Text] = []
    groups: Labels = []
    prepared, labels = stream_examples(path, reading, texts.append, groups=groups)
    return Examples(texts, labels, groups), prepared


def write_examples(
    path: Path, reading: ReadOptions, write: Write, name: str | None = None
) -> Prepared:
    groups: Labels = []
    prepared, labels = stream_examples(path, reading, write, name, groups)
    write(labels)
    write({"groups": groups})
    return prepared


def composed(text: str) -> str:
    """macOS may store an accent apart from its letter. It is the same text, but other tokens."""
    return unicodedata.normalize("NFC", text)


def row_positions(table: SourceTable, reading: ReadOptions) -> dict[int, str]:
    """The names of the columns that make up the text where `reading` names none, by position."""
    taken = set(map(table.position, reading.columns))
    return {} if reading.text else {i: c for i, c in enumerate(table.columns) if i not in taken}


def text_maker(
    table: SourceTable, reading: ReadOptions, whole_row: dict[int, str]
) -> Callable[[list[str]], Text]:
    chosen = [table.position(column) for column in reading.text or []]
    pair_at = table.position(reading.text_pair) if reading.text_pair else None
    if reading.label and table.position(reading.label) in (*chosen, pair_at):
        raise UserError(f"{table.name}: {reading.label!r} cannot be both the label and the text.")
    if pair_at in chosen:
        raise UserError(f"{table.name}: {reading.text_pair!r} cannot be both texts of a pair.")
    names = [(i, f"{name}: " if table.has_header else "") for i, name in whole_row.items()]

    def first(row: list[str]) -> str:
        if chosen:
            return composed(" ".join(filter(None, [trimmed(row[i]) for i in chosen])))
        return composed(", ".join([name + cell for i, name in names if (cell := trimmed(row[i]))]))

    if pair_at is None:
        return first
    return lambda row: (first(row), composed(trimmed(row[pair_at])))


def prepare(spec: Spec, progress: Progress) -> Prepared:
    assert spec.source
    progress.report(0, "reading the table")
    reading = ReadOptions(**spec.settings["reading"])
    with writing_examples(spec.record.with_suffix(EXAMPLES)) as write:
        prepared = write_examples(spec.source, reading, write)
        if file_sha256(spec.source) != spec.settings["sha256"]:
            raise UserError(f"{spec.source} changed during the run. Run again.")
    return prepared
