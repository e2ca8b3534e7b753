"""`transformerbench evaluate`: saved models' scores on the same labelled rows."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from transformerbench.classify.checked import Checked, predictions_of
from transformerbench.classify.saved import SavedClassifier, saved_classifier
from transformerbench.cli.evaluation_output import as_record, show
from transformerbench.cli.opening import open_runner
from transformerbench.cli.text_columns import as_trained, trained_text_maker
from transformerbench.data.examples import Labels, Text, parts
from transformerbench.data.labels import LabelReader
from transformerbench.data.proposing import propose
from transformerbench.data.reading import ReadOptions, fold
from transformerbench.data.splits import copy_clusters
from transformerbench.data.table import open_table
from transformerbench.errors import UserError
from transformerbench.study.loading import load_dataset
from transformerbench.study.lock import locate


class _Rows(NamedTuple):
    """All of a table's, as one model reads them."""

    texts: list[Text]
    labels: Labels
    notes: list[str]


def evaluate(
    keys: Mapping[str, Any],
    models: Sequence[str],
    how: dict[str, Any],
    remote_code: bool,
    as_json: bool,
) -> None:
    dataset, classifiers = load_dataset(keys), list(map(_saved, models))
    (path, name), first = locate(dataset), classifiers[0]
    for model, saved in zip(models, classifiers, strict=True):
        if saved.label_kind != first.label_kind:
            raise UserError(f"{models[0]} and {model} predict different kinds of label.")
    given = replace(dataset.reading(), label_kind=first.label_kind)
    given = replace(given, label=given.label or _label_column(path, name, given, first))
    tables = [_read(path, name, given, saved) for saved in classifiers]
    labels = tables[0].labels
    if any(table.labels != labels for table in tables):
        raise UserError(f"The models find different rows in {name}. Say where its --header is.")
    texts = enumerate(zip(*(table.texts for table in tables), strict=True))
    rows = [i for i, own in texts if labels[i] is not None and all(all(parts(t)) for t in own)]
    if not rows:
        raise UserError(f"{name} has no row with both a text and a label.")
    stored, clusters = (
        [str(labels[i]) for i in rows],
        copy_clusters([tables[0].texts[i] for i in rows]),
    )
    none_label = dataset.none_label or next(filter(None, (c.none_label for c in classifiers)), None)
    metric, checked = first.metric or first.task.metrics[0], []
    for model, table in zip(models, tables, strict=True):
        run = open_runner(model, True, remote_code, how)
        saved, assessed = run.assess([table.texts[i] for i in rows])
        del run  # so that only one model is in memory
        saved = saved.model_copy(update={"none_label": none_label})
        raw = saved.task.decode(assessed.outputs, saved.label_thresholds)
        found = predictions_of(saved, stored, clusters, raw, saved.decode(assessed).confidence)
        own = len(saved.labels), metric, saved.unsure_below, first.positive
        checked.append(Checked("test", found, saved.label_kind, *own))
    _check_labels(name, models, checked)
    record = as_record(name, given.label, models, classifiers, checked)
    record["notes"] = [*tables[0].notes, *record["notes"]]
    if left_out := len(labels) - len(rows):
        record["notes"].append(f"{left_out:,} row(s) lack a text or a label, and are not scored.")
    if as_json:
        print(json.dumps(record))
    else:
        show(record, first.task)


def _saved(model: str) -> SavedClassifier:
    if not (saved := saved_classifier(Path(os.path.expanduser(model)))):  # noqa: PTH111
        raise UserError(
            f"{model} is no saved model. Name the file first, and then folders under "
            "results/models/."
        )
    return saved


def _label_column(
    path: Path, name: str, given: ReadOptions, saved: SavedClassifier
) -> str | list[str]:
    """The one that the model was trained on, or else the likeliest."""
    trained = set(map(fold, replace(given, label=saved.label).label_columns))
    with open_table(path, as_trained(given, saved.columns), name) as table:
        if saved.label and trained <= set(map(fold, table.columns)):
            return saved.label
    if not (label := propose(path, given, name).label):
        raise UserError(f"No column of {name} is clearly the label. Name it with --label.")
    return label


def _read(path: Path, name: str, given: ReadOptions, saved: SavedClassifier) -> _Rows:
    with open_table(path, as_trained(given, saved.columns), name) as table:
        text_of = trained_text_maker(path, table, given, saved.columns)
        reader = LabelReader(table, given)
        rows = [(text_of(row), reader.typed(row)) for row in table]
    meanings, notes = reader.meanings(Counter(typed for _, typed in rows if typed is not None))
    labels = [None if typed is None else meanings.get(typed) for _, typed in rows]
    return _Rows([text for text, _ in rows], labels, [*table.notes, *notes])


def _check_labels(name: str, models: Sequence[str], checked: list[Checked]) -> None:
    """All models are scored on the same rows, also where only some have a class for "none"."""
    if not all(each.has_none_class for each in checked):
        checked[:] = [replace(each, scores_none_class=False) for each in checked]
    for model, each in zip(models, checked, strict=True):
        if not each.truth:
            raise UserError(f"Every labelled row of {name} is out of scope, so there is no score.")
        if each.unknown_label_rows == len(each.truth):
            raise UserError(
                f"No row of {name} has one of the labels of {model}, such as "
                f"{each.given.labels[: min(3, each.classes)]}. Name the column with --label."
            )
