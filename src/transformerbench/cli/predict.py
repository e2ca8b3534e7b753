"""`transformerbench predict`: a saved classifier's labels, or vectors, for each row of a table."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tqdm import tqdm

from transformerbench.checkpoints.recipe import read_json
from transformerbench.classify.saved import saved_classifier
from transformerbench.cli.columns import with_hint
from transformerbench.cli.outputs import guards
from transformerbench.cli.outputs.labelled import LabelledTable, Results, in_chunks
from transformerbench.cli.outputs.scratch import temporary_files_in, temporary_folder, written_whole
from transformerbench.cli.outputs.text_files import write_delimited, write_json_lines
from transformerbench.cli.outputs.vectors import write_vectors
from transformerbench.cli.text_columns import as_trained, proposed_columns, trained_text_maker
from transformerbench.data.examples import Text, Typed, parts
from transformerbench.data.labels import LabelReader
from transformerbench.data.table import SourceTable, open_table
from transformerbench.errors import (
    NotFiniteError,
    UnsupportedModelError,
    UserError,
    ended,
    printable,
)
from transformerbench.recommend.scores import main_scores
from transformerbench.reporting.answer.score_words import one_score
from transformerbench.study.loading import load_dataset
from transformerbench.study.lock import locate
from transformerbench.study.pins import config_folder
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.matching import with_new_labels
from transformerbench.wording import counted, listing

if TYPE_CHECKING:
    from transformerbench.api import Runner

CHUNK_ROWS = 2048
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
    device: str | None = None,
    threads: int | None = None,
) -> None:
    guards.check_ending(output)
    guards.check_replaceable(output)
    dataset = load_dataset(keys)
    path, name = locate(dataset)
    saved = saved_classifier(folder := Path(os.path.expanduser(model)))  # noqa: PTH111
    folder = folder if saved else config_folder(model, remote_code)
    guards.check_is_not_read(output, path, folder)
    classifies = bool(saved) or _has_head(folder)
    guards.check_ending(output, vectors=not classifies)
    given, counts, ending = dataset.reading(), _Counts(), output.suffix.lower()
    with ExitStack() as stack:
        file = stack.enter_context(written_whole(guards.real_file(output)))
        temporary = stack.enter_context(temporary_folder())
        with temporary_files_in(temporary):  # such as the unpacked copy of a compressed table
            trained = saved.columns if saved else proposed_columns(path, given, name, classifies)
            reading = as_trained(given, trained)
            table = stack.enter_context(open_table(path, reading, name, lossless=True))
            text_of = trained_text_maker(path, table, given, trained)
        for column in given.label_columns:
            table.position(column)  # a wrong name need not wait for the model
        how = {"engine": engine, "dtype": dtype, "device": device, "threads": threads}
        run = _open(model, classifies, remote_code, how)
        if (kind := run.label_kind) and given.label and given.kind not in ("class", kind):
            raise UserError(f"The labels are read as {given.kind!r}, but the model's are {kind!r}.")
        label_reader = LabelReader(table, replace(given, label_kind=run.label_kind))
        results = _computed(table, text_of, label_reader, run, counts)
        labelled = LabelledTable(table, _added_columns(run), results, temporary)
        escaped = _write(file, ending, labelled, run)
        next(results, None)  # the table's last notes come after its last row
    notes = [*table.notes, *_notes(counts, run.threshold, escaped)]
    if ending != ".npy":
        notes += (f"The input's own {a} is kept as {b}." for a, b in labelled.renamed.items())
    if counts.labelled:
        try:
            notes += _scores(counts, label_reader, run)
        except UserError as error:  # the predictions are written, and are worth having
            notes.append(f"The labels cannot be scored: {error}")
    notes = with_hint(notes)
    print(printable("\n".join([f"Wrote {counted(counts.rows, 'row')} to {output}.", *notes])))


def _has_head(folder: Path) -> bool:
    config = read_json(folder / "config.json")
    return any(
        name.endswith("SequenceClassification") for name in config.get("architectures") or []
    )


def _open(model: str, classifies: bool, remote_code: bool, how: dict[str, Any]) -> "Runner":
    from transformerbench.api import (
        Runner,  # only now, since a wrong column need not wait for torch
    )

    task = "classification" if classifies else "embeddings"
    runner = partial(Runner, model, task=task, trust_remote_code=remote_code)
    # A report's command names what was fastest where it was made, and must run anywhere.
    on_cpu = [how | {"device": "cpu"}] if how["dtype"] == "int8" and not how["device"] else []
    ways, refusal = [how, *on_cpu, how | {"engine": "auto", "dtype": "fp32"}], None
    for way in (way for place, way in enumerate(ways) if way not in ways[:place]):
        try:
            run = runner(**way)
        except UnsupportedModelError as error:
            refusal = refusal or str(error)
            continue
        if refusal:
            instead = "on the CPU" if way in on_cpu else f"in fp32, with the engine {run.engine}"
            said = f"It runs {instead}, since {how['engine']} in {how['dtype']} cannot"
            print(printable(f"{said} run here: {ended(refusal)}"), file=sys.stderr)
        return run
    raise UserError(f"{model} cannot be run: {refusal}.")


def _write(file: IO[bytes], ending: str, labelled: LabelledTable, run: "Runner") -> int:
    """Returns how many cells got an apostrophe. A library loads only for its own format."""
    match ending:
        case ".csv" | ".tsv":
            return write_delimited(file, labelled, "," if ending == ".csv" else "\t")
        case ".jsonl":
            write_json_lines(file, labelled)
        case ".npy":
            write_vectors(file, labelled, run([]).shape[1])
        case ".parquet":
            from transformerbench.cli.outputs.parquet import write_parquet

            write_parquet(file, labelled)
        case ".xlsx":
            from transformerbench.cli.outputs.workbook import write_workbook

            write_workbook(file, labelled)
    return 0


def _computed(
    table: SourceTable,
    text_of: Callable[[list[str]], Text],
    label_reader: LabelReader,
    run: "Runner",
    counts: _Counts,
) -> Results:
    """Each row with what the model gives for it, which is nothing for a row without text."""
    most_rows = max(CHUNK_ROWS, CHUNK_BATCHES * run.batch_size)
    with tqdm(unit=" rows", delay=QUIET_SECONDS, disable=None) as progress:
        for originals in in_chunks(table.originals(), most_rows, lambda row: row):
            rows = [original.cells for original in originals]
            texts = {i: text for i, row in enumerate(rows) if all(parts(text := text_of(row)))}
            try:
                found = dict(zip(texts, _results(run, texts.values()), strict=True))
            except NotFiniteError as error:
                row = counts.rows + list(texts)[error.index] + 1
                raise UserError(error.about(f"row {row:,} of the data")) from None
            if run.label_kind == "class":
                counts.unsure += sum(each[1] < (run.threshold or 0) for each in found.values())
            for i, (predicted, *_) in found.items() if run.label_kind else []:
                typed = label_reader.typed(rows[i])
                if typed is not None and rows[i] != table.original_names:  # the header again
                    counts.labelled.append((typed, predicted))
            counts.rows += len(rows)
            counts.without_text += len(rows) - len(texts)
            progress.update(len(rows))
            nothing = [None] * len(_added_columns(run))
            yield from ((row, found.get(i, nothing)) for i, row in enumerate(originals))


def _added_columns(run: "Runner") -> dict[str, Any]:
    return TASKS[run.label_kind].columns if run.label_kind else {"embedding": list[float]}


def _results(run: "Runner", texts: Collection[Text]) -> list[Any]:
    """The cells that each text adds to its row."""
    given = run.predict(texts) if run.label_kind else run(texts).tolist()
    return given if run.label_kind == "class" else [[each] for each in given]


def _scores(counts: _Counts, label_reader: LabelReader, run: "Runner") -> list[str]:
    assert run.label_kind
    meanings = label_reader.meanings(Counter(typed for typed, _ in counts.labelled))
    if not (rows := [(meanings.labels[t], p) for t, p in counts.labelled if t in meanings.labels]):
        return []
    known = TASKS[run.label_kind](run.labels or [])
    task, truth = with_new_labels(known, [label for label, _ in rows])
    predicted = known.encode([p if isinstance(p, str) else json.dumps(p) for _, p in rows])
    scores = main_scores(task.scores(truth, predicted))
    words = listing(one_score(task, metric, scores) for metric in task.shown)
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
            "them as text. An .xlsx, .jsonl or .parquet file gets no apostrophes."
        )
