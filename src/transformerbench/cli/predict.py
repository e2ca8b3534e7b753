"""`transformerbench predict`: a saved classifier's labels, or vectors, for each row of a table."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from operator import add
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tqdm import tqdm

from transformerbench.checkpoints.recipe import read_json
from transformerbench.classify.checked import Checked, predictions_of
from transformerbench.classify.saved import saved_classifier
from transformerbench.classify.threshold import NO_THRESHOLD
from transformerbench.cli.columns import with_hint
from transformerbench.cli.opening import open_runner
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
    UserError,
    printable,
)
from transformerbench.reporting.answer.score_words import one_score
from transformerbench.study.loading import load_dataset
from transformerbench.study.lock import locate
from transformerbench.study.pins import config_folder
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Decoded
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
    probabilities: bool = False,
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
        run = open_runner(model, classifies, remote_code, how)
        if (kind := run.label_kind) and given.label and given.kind not in ("class", kind):
            raise UserError(f"The labels are read as {given.kind!r}, but the model's are {kind!r}.")
        if probabilities and kind not in ("class", "multi"):
            raise UserError("--probabilities is for a model that gives classes or labels.")
        reader = LabelReader(table, replace(given, label_kind=kind))
        labelling = _Labelling(run, reader, probabilities)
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

    def __init__(self, run: "Runner", label_reader: LabelReader, probabilities: bool) -> None:
        self._run, self._kind, self._label_reader = run, run.label_kind, label_reader
        self.added = TASKS[self._kind].columns if self._kind else {"embedding": list[float]}
        self._classifier = run.assess([])[0] if self._kind else None
        self._probabilities = probabilities
        if probabilities:
            self.added = self.added | {f"probability_{label}": float for label in run.labels or []}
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
        try:
            if not self._classifier:
                return [[vector] for vector in self._run(texts.values()).tolist()]
            classifier, assessed = self._run.assess(texts.values())
        except NotFiniteError as error:
            row = self.rows + list(texts)[error.index] + 1
            raise UserError(error.about(f"row {row:,} of the data")) from None
        cells = [[each] for each in classifier.predictions(assessed)]
        if self._kind == "class":
            cells = [[*each, each.confidence < classifier.unsure_below] for (each,) in cells]
            self._unsure += sum(unsure for *_, unsure in cells)
        if self._probabilities:
            return list(map(add, cells, classifier.probabilities(assessed).tolist()))
        return cells

    def notes(self) -> Iterator[str]:
        if self._without_text:
            yield f"Left without a result for lack of text: {counted(self._without_text, 'row')}."
        if not (self._classifier and self._kind == "class"):
            return
        if (threshold := self._classifier.unsure_below) == NO_THRESHOLD:
            yield "Every row is marked as unsure, since no threshold reached the study's target."
        else:
            yield (
                f"Marked as unsure, for a confidence below {threshold:g}: "
                f"{counted(self._unsure, 'row')}."
            )

    def scores(self) -> list[str]:
        if not (self._classifier and self._labelled):
            return []
        labels, notes = self._label_reader.meanings(Counter(typed for typed, _ in self._labelled))
        if not (rows := [(labels[t], p) for t, p in self._labelled if t in labels]):
            return []
        saved, task = self._classifier, self._classifier.task
        predicted = task.encode([p if isinstance(p, str) else json.dumps(p) for _, p in rows])
        given = predictions_of(saved, [label for label, _ in rows], [], Decoded(predicted, []), [])
        checked = Checked("test", given, task.kind, len(task.labels), task.metrics[0])
        if not checked.truth:
            return notes
        words = listing(one_score(task, metric, checked.scores) for metric in task.shown)
        said = f"It scores {words} on {counted(len(checked.truth), 'labelled row')}"
        if outside := len(rows) - len(checked.truth):
            said += f", without the {outside:,} that are out of scope"
        return [*notes, f"{said}."]
