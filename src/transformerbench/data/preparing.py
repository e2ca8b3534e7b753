"""From a table's rows to texts and labels, and the `prepare` job."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from transformerbench.data.classes import label_trouble
from transformerbench.data.conventions import Conventions
from transformerbench.data.examples import (
    Ending,
    Examples,
    Labels,
    Text,
    Write,
    joined,
    parts,
    write_ending,
)
from transformerbench.data.giveaways import A_DATE, unfit_columns
from transformerbench.data.labels import LabelReader
from transformerbench.data.proposing import propose
from transformerbench.data.reading import ReadOptions
from transformerbench.data.records import Places, Prepared
from transformerbench.data.row_layout import RowLayout
from transformerbench.data.spellings import label_identity
from transformerbench.data.survey import survey
from transformerbench.data.table import SourceTable, from_the_start, open_table
from transformerbench.data.tally import Tally
from transformerbench.data.times import time_ranks
from transformerbench.data.values import trimmed
from transformerbench.errors import Message, UserError, first_few

LISTED = 12


def stream_examples(
    path: Path,
    reading: ReadOptions,
    take: Callable[[Text], object],
    name: str | None = None,
    ending: Ending | None = None,
) -> tuple[Prepared, Labels]:
    """Hand each text to `take`, and keep none. Memory grows by some dozens of bytes a row.

    Each row's group and time, if the dataset names those columns, are added to `ending`.
    """
    tally, without_text, places = Tally(reading.kind), 0, Places()
    unfit, times = _unfit_inputs(path, reading, name), list[str]()
    features, revealing = _features(path, reading, name)
    with open_table(path, reading, name) as table:
        label_reader = LabelReader(table, reading)
        group_at, time_at = (
            table.position(c) if c else None for c in (reading.group, reading.time)
        )
        for key, at in {"group": group_at, "time": time_at}.items():
            if at in label_reader.positions:
                column = getattr(reading, key)
                raise UserError(f"{table.name}: {column!r} cannot be both the label and the {key}.")
        whole_row = {i: c for i, c in row_positions(table, reading).items() if i not in unfit}
        reasons = {table.columns[at]: why for at, why in unfit.items()}
        text_of = text_maker(table, replace(reading, features=features), whole_row)
        for row in table:
            if all(parts(text := text_of(row))):
                places.add(tally.rows, *table.place)
                tally.add(joined(text), label_reader.typed(row))
                take(text)
                if ending and group_at is not None:
                    ending.groups.append(label_identity(row[group_at], decimal_comma=False) or None)
                if time_at is not None:
                    times.append(trimmed(row[time_at]))
            else:
                without_text += 1
    if not tally.rows and reasons and not reading.text:
        raise UserError(
            f"{table.name} has no column to learn from but {with_reasons(reasons)}. To use one "
            "anyway, name it in `text`."
        )
    if not tally.rows:
        keys = "`text` and `text_pair`" if reading.text_pair else "`text`"
        raise UserError(f"{table.name} has no row with text. Check the dataset's {keys}.")
    try:
        ranks = time_ranks(times)
    except UserError as error:
        raise UserError(f"{table.name}: in the `time` column {reading.time!r}, {error}") from None
    if ending:
        ending.times.extend(ranks)

    uses = tally.uses()
    meanings = label_reader.meanings(uses)
    counts, labels = tally.finish(meanings.labels)
    notes = [*meanings.notes, *_notes(table, reading, tally.rows - sum(uses.values()))]
    if reasons:
        notes.append(_on_unfit_inputs(reasons, named=bool(reading.text)))
    if revealing:
        notes.append(
            f"`features` holds {with_reasons(revealing)}, which can flatter the scores. Take out "
            "what a new row will not have."
        )
    if undated := ranks.count(0):
        notes.append(f"{undated:,} row(s) have no time, so they are trained on and never scored.")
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
        left_out={} if reading.text else reasons,
        features=features,
        giveaways=(reasons if reading.text else {}) | revealing,
        notes=table.notes + notes,
        places=places,
    )
    return prepared, labels


def _unfit_inputs(path: Path, reading: ReadOptions, name: str | None) -> dict[int, Message]:
    """By position. A table's only text is taken to be what it seems."""
    if not reading.label or reading.row_columns or len(reading.text or []) == 1:
        return {}
    with open_table(path, reading, name) as table:
        inputs = [*map(table.position, reading.text or []), *row_positions(table, reading)]
        labels = list(map(table.position, reading.label_columns))
        columns = survey(table) if inputs[1:] else []
    if not columns:
        return {}
    judged, labelling = ([columns[at] for at in some] for some in (inputs, labels))
    unfit = unfit_columns(judged, labelling, reading.kind)
    return {at: unfit[columns[at]] for at in inputs if columns[at] in unfit}


def _features(
    path: Path, reading: ReadOptions, name: str | None
) -> tuple[list[str], dict[str, Message]]:
    """The columns, and those of them that would mislead a model, each with the reason."""
    if not reading.features:
        return [], {}
    if reading.features == "auto":
        return propose(path, reading, name).features if reading.label else [], {}
    if not reading.label:
        return reading.features, {}
    with open_table(path, reading, name) as table:
        places = list(map(table.position, reading.features))
        labels = list(map(table.position, reading.label_columns))
        columns = survey(table)
    unfit = unfit_columns(
        [columns[at] for at in places], [columns[at] for at in labels], reading.kind
    )
    # Only the hour and the weekday of a date are used.
    return reading.features, {c.name: why for c, why in unfit.items() if why != A_DATE}


def with_reasons(columns: Mapping[str, str]) -> Message:
    return first_few([f"{column!r} ({why})" for column, why in columns.items()], LISTED)


def _on_unfit_inputs(reasons: Mapping[str, str], named: bool) -> Message:
    if named:
        return (
            f"The text holds {with_reasons(reasons)}, which can flatter the scores. Take out of "
            "`text` what a new row will not have."
        )
    return (
        f"Left out of each row's text, since they would flatter the scores: {with_reasons(reasons)}"
        ". To use them, list the columns in `text`."
    )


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
    ending = Ending([], reading.kind, [])
    prepared, labels = stream_examples(path, reading, texts.append, ending=ending)
    return Examples(texts, labels, *ending), prepared


def write_examples(
    path: Path, reading: ReadOptions, write: Write, name: str | None = None
) -> Prepared:
    ending = Ending([], reading.kind, [])
    prepared, labels = stream_examples(path, reading, write, name, ending)
    write_ending(write, labels, ending)
    return prepared


def row_positions(table: SourceTable, reading: ReadOptions) -> dict[int, str]:
    """The names of the columns that make up the text where `reading` names none, by position."""
    # In a file that is sorted by label, a row's number would give its label away.
    taken = {*map(table.position, reading.columns), *table.index_columns}
    free = {i: c for i, c in enumerate(table.columns) if i not in taken and not reading.text}
    return {i: c for i, c in free.items() if c in (reading.row_columns or [c])}


def text_maker(
    table: SourceTable, reading: ReadOptions, whole_row: dict[int, str]
) -> Callable[[list[str]], Text]:
    chosen = [table.position(column) for column in reading.text or []]
    pair_at = table.position(reading.text_pair) if reading.text_pair else None
    features = [table.position(column) for column in reading.features or []]
    for label in reading.label_columns:
        if table.position(label) in (*chosen, pair_at):
            raise UserError(f"{table.name}: {label!r} cannot be both the label and the text.")
        if table.position(label) in features:
            raise UserError(f"{table.name}: {label!r} cannot be both the label and a feature.")
    if pair_at in chosen:
        raise UserError(f"{table.name}: {reading.text_pair!r} cannot be both texts of a pair.")
    names = {i: f"{name}: " if table.has_header else "" for i, name in whole_row.items()}
    text_of = RowLayout(chosen, names, pair_at, features).text
    if not features:
        return text_of
    with from_the_start(table.file) as again:
        conventions = Conventions([trimmed(row[at]) for at in features] for row in again)
    return lambda row: conventions(text_of(row))
