"""`transformerbench predict`: a saved classifier's labels, or vectors, for each row of a table."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tqdm import tqdm

from transformerbench.checkpoints.recipe import read_json
from transformerbench.classify.saved import saved_classifier
from transformerbench.cli.columns import with_hint
from transformerbench.cli.outputs import guards
from transformerbench.cli.outputs.labelled import Chunk, LabelledTable
from transformerbench.cli.outputs.scratch import temporary_files_in, temporary_folder, written_whole
from transformerbench.cli.outputs.streams import write_delimited, write_json_lines, write_vectors
from transformerbench.cli.text_columns import as_trained, proposed_columns, trained_text_maker
from transformerbench.data.examples import Text, Typed, chunked, parts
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
CHUNK_CHARACTERS = 4_000_000
QUIET_SECONDS = 2  # before progress is shown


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
    given, ending = dataset.reading(), output.suffix.lower()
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
        labelling = _Labelling(run, LabelReader(table, replace(given, label_kind=kind)))
        chunks = labelling.chunks(table, text_of)
        labelled = LabelledTable(table, labelling.added, chunks, temporary)
        escaped = _write(file, ending, labelled, run)
        next(chunks, None)  # the table's last notes come after its last row
    notes = [*table.notes, *labelling.notes()]
    if escaped:
        notes.append(
            f"{counted(escaped, 'cell')} got a leading apostrophe, so that a spreadsheet shows "
            "them as text. An .xlsx, .jsonl or .parquet file gets no apostrophes."
        )
    if ending != ".npy":
        notes += (f"The input's own {a} is kept as {b}." for a, b in labelled.renamed.items())
    try:
        notes += labelling.scores()
    except UserError as error:  # the predictions are written, and are worth having
        notes.append(f"The labels cannot be scored: {error}")
    wrote = f"Wrote {counted(labelling.rows, 'row')} to {output}."
    print(printable("\n".join([wrote, *with_hint(notes)])))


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


class _Labelling:
    """Runs the model over a table, and counts what there is to say about it afterwards."""

    def __init__(self, run: "Runner", label_reader: LabelReader) -> None:
        self._run, self._kind, self._label_reader = run, run.label_kind, label_reader
        self.added = TASKS[self._kind].columns if self._kind else {"embedding": list[float]}
        self.rows = self._without_text = self._unsure = 0
        self._labelled: list[tuple[Typed, Any]] = []  # as typed, and as predicted

    def chunks(self, table: SourceTable, text_of: Callable[[list[str]], Text]) -> Iterator[Chunk]:
        """Each row with what the model gives for it, which is nothing for a row without text."""
        most_rows = max(CHUNK_ROWS, CHUNK_BATCHES * self._run.batch_size)
        nothing = [None] * len(self.added)
        with tqdm(unit=" rows", delay=QUIET_SECONDS, disable=None) as progress:
            for rows in chunked(table.originals(), lambda r: r.cells, CHUNK_CHARACTERS, most_rows):
                texts = {i: t for i, row in enumerate(rows) if all(parts(t := text_of(row.cells)))}
                found = dict(zip(texts, self._results(texts), strict=True))
                for i, (predicted, *_) in found.items() if self._kind else []:
                    typed = self._label_reader.typed(cells := rows[i].cells)
                    if typed is not None and cells != table.original_names:  # the header again
                        self._labelled.append((typed, predicted))
                self.rows += len(rows)
                self._without_text += len(rows) - len(texts)
                progress.update(len(rows))
                yield [(row, found.get(i, nothing)) for i, row in enumerate(rows)]

    def _results(self, texts: dict[int, Text]) -> list[Any]:
        """The cells that each text adds to its row. The keys are places in the latest chunk."""
        run = self._run
        try:
            given = run.predict(texts.values()) if self._kind else run(texts.values()).tolist()
        except NotFiniteError as error:
            row = self.rows + list(texts)[error.index] + 1
            raise UserError(error.about(f"row {row:,} of the data")) from None
        if self._kind != "class":
            return [[each] for each in given]
        self._unsure += sum(confidence < (run.threshold or 0) for _, confidence in given)
        return given

    def notes(self) -> Iterator[str]:
        if self._without_text:
            yield f"Left without a result for lack of text: {counted(self._without_text, 'row')}."
        if threshold := self._run.threshold:
            yield (
                f"The confidence is below the model's threshold of {threshold:g} in "
                f"{counted(self._unsure, 'row')}."
            )

    def scores(self) -> list[str]:
        if not (self._kind and self._labelled):
            return []
        labels, notes = self._label_reader.meanings(Counter(typed for typed, _ in self._labelled))
        if not (rows := [(labels[t], p) for t, p in self._labelled if t in labels]):
            return []
        known = TASKS[self._kind](self._run.labels or [])
        task, truth = with_new_labels(known, [label for label, _ in rows])
        predicted = known.encode([p if isinstance(p, str) else json.dumps(p) for _, p in rows])
        scores = main_scores(task.scores(truth, predicted))
        words = listing(one_score(task, metric, scores) for metric in task.shown)
        return [*notes, f"It scores {words} on {counted(len(rows), 'labelled row')}."]
