"""`transformerbench predict`: a saved classifier's labels, or vectors, for each row of a table."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from transformerbench.cli.columns import with_hint
from transformerbench.cli.outputs import (
    ADDED,
    VECTORS,
    Rows,
    check_ending,
    write_table,
    write_vectors,
)
from transformerbench.data.examples import Text, Typed, parts
from transformerbench.data.labels import LabelReader
from transformerbench.data.preparing import row_positions, text_maker
from transformerbench.data.proposing import propose
from transformerbench.data.reading import ReadOptions
from transformerbench.data.table import SourceTable, open_table
from transformerbench.errors import NotFiniteError, UnsupportedModelError, UserError, printable
from transformerbench.models.classifiers.saved import Columns, saved_classifier
from transformerbench.models.recipe import read_json
from transformerbench.pipeline.files import replacing
from transformerbench.recommend.score_words import one_score
from transformerbench.recommend.training_rows import ScoreColumns
from transformerbench.reporting.wording import counted, listing
from transformerbench.study.loading import load_dataset
from transformerbench.study.lock import locate
from transformerbench.study.pins import config_folder
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.matching import with_new_labels

if TYPE_CHECKING:
    from transformerbench.api import Runner

CHUNK_ROWS, CHUNK_CHARACTERS = 2048, 4_000_000
CHUNK_BATCHES = 8  # at least, so that a GPU has one to run while the next is tokenized
QUIET_SECONDS = 2  # before progress is shown


@dataclass
class _Counts:
    rows: int = 0
    without_text: int = 0
    unsure: int = 0
    labelled: list[tuple[Typed, Any]] = field(default_factory=list)  # as typed, and as predicted


def predict(
    model: str,
    keys: Mapping[str, Any],
    output: Path,
    remote_code: bool,
    engine: str = "auto",
    dtype: str = "fp32",
) -> None:
    check_ending(output)
    dataset = load_dataset(keys)
    path, name = locate(dataset)
    if output.is_dir() or (output.exists() and output.samefile(path)):
        raise UserError(f"-o {output}: that is a folder, or the input itself. Name another file.")
    saved = saved_classifier(Path(os.path.expanduser(model)))  # noqa: PTH111
    classifies = bool(saved) or _has_head(model, remote_code)
    check_ending(output, vectors=not classifies)
    trained = saved.columns if saved else _proposed(path, dataset.reading(), name, classifies)
    reading = _as_trained(dataset.reading(), trained)
    counts, ending = _Counts(), output.suffix.lower()
    with open_table(path, reading, name) as table, replacing(output) as scratch:
        text_of = _text_maker(table, reading, trained)
        for column in reading.label_columns:
            table.position(column)  # a wrong name need not wait for the model
        run = _open(model, classifies, remote_code, engine, dtype)
        kind = run.label_kind or VECTORS
        if run.label_kind and reading.label and reading.kind not in ("class", kind):
            raise UserError(
                f"The labels are read as {reading.kind!r}, but the model's are {kind!r}."
            )
        label_reader = LabelReader(table, replace(reading, label_kind=run.label_kind))
        chunks = _computed(table, text_of, label_reader, run, counts)
        kept = [f"input_{cell}" if cell in ADDED[kind] else cell for cell in table.header_cells]
        if ending == ".npy":
            escaped = 0
            write_vectors(scratch, run([]).shape[1], chunks)
        else:
            escaped = write_table(scratch, ending, kept, kind, chunks)
    notes = [*table.notes, *_notes(counts, run.threshold, escaped)]
    if ending != ".npy" and kept != table.header_cells:
        own = " and ".join(ADDED[kind])
        notes.append(f"The input's own {own} are kept, with input_ before the name.")
    if counts.labelled:
        try:
            notes += _scores(counts, label_reader, run)
        except UserError as error:  # the predictions are written, and are worth having
            notes.append(f"The labels cannot be scored: {error}")
    notes = with_hint(notes)
    print(printable("\n".join([f"Wrote {counted(counts.rows, 'row')} to {output}.", *notes])))


def _has_head(model: str, remote_code: bool) -> bool:
    config = read_json(config_folder(model, remote_code) / "config.json")
    return any(
        name.endswith("SequenceClassification") for name in config.get("architectures") or []
    )


def _open(model: str, classifies: bool, remote_code: bool, engine: str, dtype: str) -> "Runner":
    from transformerbench.api import (
        Runner,  # only now, since a wrong column need not wait for torch
    )

    task = "classification" if classifies else "embeddings"
    try:
        return Runner(model, task=task, engine=engine, dtype=dtype, trust_remote_code=remote_code)
    except UnsupportedModelError as error:
        raise UserError(f"{model} cannot be run: {error}.") from None


def _proposed(path: Path, reading: ReadOptions, name: str, classifies: bool) -> Columns:
    """For a model that says nothing of its columns."""
    if reading.text or not (found := propose(path, reading, name)).text:
        return Columns()
    assert found.text
    pair = found.text_pair if classifies else None
    said = f"The text is the column {found.text!r}" + (f", paired with {pair!r}" if pair else "")
    print(printable(f"{said}. --text names another."), file=sys.stderr)
    return Columns(text=[found.text], text_pair=pair)


def _as_trained(given: ReadOptions, trained: Columns) -> ReadOptions:
    by_position = not (given.text or trained.header)
    return replace(
        given,
        text=given.text or trained.text,
        text_pair=given.text_pair or trained.text_pair,
        header=False if given.header is None and by_position else given.header,
    )


def _text_maker(
    table: SourceTable, reading: ReadOptions, trained: Columns
) -> Callable[[list[str]], Text]:
    if len(table.columns) == 1 and reading.text is trained.text and len(trained.text or []) == 1:
        reading = replace(reading, text=table.columns)  # whatever it is called
    try:
        if reading.text or not trained.whole_row:
            return text_maker(table, reading, row_positions(table, reading))
        # The names are part of the text, so they are spelt as in training.
        return text_maker(table, reading, {_place(table, c): c for c in trained.whole_row})
    except UserError as error:
        if not (trained.text or trained.whole_row):
            raise
        columns = [*(trained.text or trained.whole_row), *filter(None, [trained.text_pair])]
        raise UserError(
            f"{error} The model was trained on {columns}, and --text names another column."
        ) from None


def _place(table: SourceTable, column: str) -> int:
    """Only a column without a name goes by its position."""
    unnamed = re.fullmatch(r"column (\d+)", column) if column not in table.columns else None
    return table.position(unnamed[1] if unnamed else column)


def _computed(
    table: SourceTable,
    text_of: Callable[[list[str]], Text],
    label_reader: LabelReader,
    run: "Runner",
    counts: _Counts,
) -> Iterator[Rows]:
    """Each row with what the model gives for it, which is nothing for a row without text."""
    with tqdm(unit=" rows", delay=QUIET_SECONDS, disable=None) as progress:
        for rows in _chunks(table, max(CHUNK_ROWS, CHUNK_BATCHES * run.batch_size)):
            texts = {i: text for i, row in enumerate(rows) if all(parts(text := text_of(row)))}
            try:
                found = dict(zip(texts, _results(run, texts.values()), strict=True))
            except NotFiniteError as error:
                row = counts.rows + list(texts)[error.index] + 1
                raise UserError(error.about(f"row {row:,} of the data")) from None
            if run.label_kind == "class":
                counts.unsure += sum(each[1] < (run.threshold or 0) for each in found.values())
            for i, (predicted, *_) in found.items() if run.label_kind else []:
                if (typed := label_reader.typed(rows[i])) is not None:
                    counts.labelled.append((typed, predicted))
            counts.rows += len(rows)
            counts.without_text += len(rows) - len(texts)
            progress.update(len(rows))
            nothing = [None] * len(ADDED[run.label_kind or VECTORS])
            yield [[*row, *found.get(i, nothing)] for i, row in enumerate(rows)]


def _results(run: "Runner", texts: Collection[Text]) -> list[Any]:
    """The cells that each text adds to its row."""
    given = run.predict(texts) if run.label_kind else run(texts).tolist()
    return given if run.label_kind == "class" else [[each] for each in given]


def _chunks(table: SourceTable, most_rows: int) -> Iterator[list[list[str]]]:
    rows, characters = [], 0
    for row in table.rows(with_empty=True):
        rows.append(row)
        characters += sum(map(len, row))
        if len(rows) >= most_rows or characters >= CHUNK_CHARACTERS:
            yield rows
            rows, characters = [], 0
    if rows:
        yield rows


def _scores(counts: _Counts, label_reader: LabelReader, run: "Runner") -> list[str]:
    assert run.label_kind
    meanings = label_reader.meanings(Counter(typed for typed, _ in counts.labelled))
    if not (rows := [(meanings.labels[t], p) for t, p in counts.labelled if t in meanings.labels]):
        return []
    known = TASKS[run.label_kind](run.labels or [])
    task, truth = with_new_labels(known, [label for label, _ in rows])
    predicted = known.encode([p if isinstance(p, str) else json.dumps(p) for _, p in rows])
    scores = ScoreColumns.of(task.scores(truth, predicted))
    words = listing(one_score(task.kind, metric, scores) for metric in task.shown)
    return [*meanings.notes, f"It scores {words} on {counted(len(rows), 'labelled row')}."]


def _notes(counts: _Counts, threshold: float | None, escaped: int) -> Iterator[str]:
    if counts.without_text:
        yield f"Left without a result for lack of text: {counted(counts.without_text, 'row')}."
    if threshold:
        yield (
            f"The confidence is below the model's threshold of {threshold:g} in "
            f"{counted(counts.unsure, 'row')}."
        )
    if escaped:
        yield (
            f"{counted(escaped, 'cell')} got a leading apostrophe, so that a spreadsheet shows "
            "them as text. A .jsonl or .parquet file gets no apostrophes."
        )
