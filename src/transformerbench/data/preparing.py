"""From a table's rows to texts and labels, and the `prepare` job."""

from collections.abc import Callable, Iterator
from pathlib import Path

from transformerbench.data.classes import label_trouble
from transformerbench.data.examples import (
    Examples,
    Labels,
    Text,
    Write,
    joined,
    parts,
    write_ending,
)
from transformerbench.data.labels import LabelReader
from transformerbench.data.reading import ReadOptions
from transformerbench.data.records import Places, Prepared
from transformerbench.data.spellings import label_identity
from transformerbench.data.table import SourceTable, open_table
from transformerbench.data.tally import Tally
from transformerbench.data.values import composed, trimmed
from transformerbench.errors import Message, UserError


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
    tally, without_text, places = Tally(reading.kind), 0, Places()
    with open_table(path, reading, name) as table:
        label_reader = LabelReader(table, reading)
        group_at = table.position(reading.group) if reading.group else None
        if group_at in label_reader.positions:
            raise UserError(
                f"{table.name}: {reading.group!r} cannot be both the label and the group."
            )
        whole_row = row_positions(table, reading)
        text_of = text_maker(table, reading, whole_row)
        for row in table:
            if all(parts(text := text_of(row))):
                places.add(tally.rows, *table.place)
                tally.add(joined(text), label_reader.typed(row))
                take(text)
                if groups is not None and group_at is not None:
                    groups.append(label_identity(row[group_at], decimal_comma=False) or None)
            else:
                without_text += 1
    if not tally.rows:
        keys = "`text` and `text_pair`" if reading.text_pair else "`text`"
        raise UserError(f"{table.name} has no row with text. Check the dataset's {keys}.")

    uses = tally.uses()
    meanings = label_reader.meanings(uses)
    counts, labels = tally.finish(meanings.labels)
    notes = [*meanings.notes, *_notes(table, reading, tally.rows - sum(uses.values()))]
    if reading.label and reading.kind == "class" and len(counts.labels) < 2:
        notes.append(f"The label column {label_trouble(counts.labels)}")
    prepared = Prepared(
        **counts.model_dump(),
        rows_without_text=without_text + table.empty_records,
        rows_without_label=labels.count(None) if reading.label else None,
        format=table.grid.format,
        encoding=table.grid.encoding,
        separator=table.grid.separator,
        sheet=table.grid.sheet,
        file=table.file.member,
        header=table.has_header,
        columns=table.used_columns,
        row_columns=[name for name in whole_row.values() if name in table.used_columns],
        notes=table.notes + notes,
        places=places,
    )
    return prepared, labels


def _notes(table: SourceTable, reading: ReadOptions, empty_labels: int) -> Iterator[Message]:
    taken = set(map(table.position, reading.columns))
    if not reading.text and set(table.index_columns) - taken:
        yield (
            "The row numbers at the start of each row are not part of its text. To use them, "
            "list the columns in `text`."
        )
    if not (reading.label and empty_labels):
        return
    if table.grid.hides_merges:
        yield (
            f"{empty_labels:,} row(s) have no label. If labels are in merged cells, save the "
            "workbook as .xlsx, since this format does not show them."
        )
    if reading.kind == "multi":
        yield (
            f"{empty_labels:,} row(s) with an empty cell count as unlabelled. If no label applies "
            "to them, write [] there, so that the model learns that too."
        )


def read_examples(path: Path, reading: ReadOptions) -> tuple[Examples, Prepared]:
    texts: list[Text] = []
    groups: Labels = []
    prepared, labels = stream_examples(path, reading, texts.append, groups=groups)
    return Examples(texts, labels, groups, reading.kind), prepared


def write_examples(
    path: Path, reading: ReadOptions, write: Write, name: str | None = None
) -> Prepared:
    groups: Labels = []
    prepared, labels = stream_examples(path, reading, write, name, groups)
    write_ending(write, labels, groups, reading.kind)
    return prepared


def row_positions(table: SourceTable, reading: ReadOptions) -> dict[int, str]:
    """The names of the columns that make up the text where `reading` names none, by position."""
    # In a file that is sorted by label, a row's number would give its label away.
    taken = {*map(table.position, reading.columns), *table.index_columns}
    return {} if reading.text else {i: c for i, c in enumerate(table.columns) if i not in taken}


def text_maker(
    table: SourceTable, reading: ReadOptions, whole_row: dict[int, str]
) -> Callable[[list[str]], Text]:
    chosen = [table.position(column) for column in reading.text or []]
    pair_at = table.position(reading.text_pair) if reading.text_pair else None
    for label in reading.label_columns:
        if table.position(label) in (*chosen, pair_at):
            raise UserError(f"{table.name}: {label!r} cannot be both the label and the text.")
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
