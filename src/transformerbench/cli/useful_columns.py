"""The columns that `init` adds to the text: further texts that help, and the `features`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from transformerbench.classify.methods.tfidf.method import METHOD as QUICK
from transformerbench.classify.sample import folds_of
from transformerbench.data.examples import Text, cells_of, joined, names_in
from transformerbench.data.preparing import stream_examples
from transformerbench.data.proposing import Proposal
from transformerbench.data.splits import copy_clusters
from transformerbench.data.table import open_table
from transformerbench.errors import UserError
from transformerbench.study.datasets import DatasetSettings
from transformerbench.study.lock import locate
from transformerbench.tasks.kinds import TASKS
from transformerbench.tasks.task import Floats, Task, Values, varies

MOST_TEXTS, MOST_ROWS, MOST_CHARACTERS = 4, 3000, 1000  # on which further texts are tried
FOLDS = 3
STANDARD_ERRORS = 2  # by which a further text must lower the loss
LEFT_SHARE = 0.25  # of the loss; a text that leaves less was probably written after the label


@dataclass
class Useful:
    other_texts: list[str]  # that were not tried
    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def useful_columns(
    path: Path, dataset: DatasetSettings, name: str, proposal: Proposal, given: Mapping[str, Any]
) -> Useful:
    """What the user has `given` stays. A whole row holds every column already."""
    found = Useful(proposal.other_texts)
    if not (dataset.label and dataset.text):
        return found
    texts = [] if "text" in given or dataset.text_pair else proposal.other_texts[:MOST_TEXTS]
    features = [] if "features" in given else proposal.features
    if lacking := _lacking_elsewhere(dataset, texts + features):
        found.notes.append(f"Left out, since the validation or test file lacks them: {lacking}.")
    texts = [column for column in texts if column not in lacking]
    if features := [column for column in features if column not in lacking]:
        found.keys["features"] = features
    if texts:
        found.other_texts = [column for column in proposal.other_texts if column not in texts]
        helpful, revealing = _helpful_texts(path, dataset, name, texts)
        if revealing:
            found.notes.append(
                f"Left out, since they seem to give the label away: {revealing}. If a new row has "
                "them, add them to `text`."
            )
        if helpful:
            found.keys["text"] = [*dataset.text, *helpful]
        if idle := [column for column in texts if column not in helpful + revealing]:
            found.notes.append(f"On a sample, these texts added nothing: {idle}.")
    if found.keys:
        found.notes.append(
            f"Take out of {' and '.join(f'`{key}`' for key in found.keys)} any column that is "
            "filled in only after a row has its label. It would flatter the scores."
        )
    return found


def _lacking_elsewhere(dataset: DatasetSettings, columns: list[str]) -> list[str]:
    had = dict.fromkeys(columns, 0)
    tables = dataset.other_tables().values() if columns else ()
    for settings in tables:
        path, name = locate(settings)
        with suppress(UserError), open_table(path, settings.reading(), name) as table:
            for column in columns:
                with suppress(UserError):
                    table.position(column)
                    had[column] += 1
    return [column for column in columns if had[column] < len(tables)]


def _helpful_texts(
    path: Path, dataset: DatasetSettings, name: str, others: list[str]
) -> tuple[list[str], list[str]]:
    """One at a time, the best first, by TF-IDF's held-out loss. Then those that help too much."""
    rows, task, truth = _sample(path, dataset, name, others)
    fold = folds_of(copy_clusters([row[0] for row in rows]), FOLDS)
    sides = [
        [np.flatnonzero(side).tolist() for side in (fold != at, fold == at)] for at in range(FOLDS)
    ]
    if not all(len(own) and varies([truth[i] for i in known]) for known, own in sides):
        return [], []

    @cache
    def losses(*places: int) -> Floats:
        texts, outputs = [" ".join(row[at] for at in places) for row in rows], []
        for known, own in sides:
            model = QUICK.fit([texts[i] for i in known], [truth[i] for i in known], task, False)
            outputs.append(model(texts[i] for i in own))
        return task.row_losses(np.concatenate(outputs), [truth[i] for _, own in sides for i in own])

    chosen, before = [0], losses(0)
    places = range(1, len(others) + 1)
    revealing = [at for at in places if losses(0, at).sum() < LEFT_SHARE * before.sum()]
    while tried := {at: losses(*chosen, at) for at in places if at not in chosen + revealing}:
        best = min(tried, key=lambda at: tried[at].sum())
        gains = before - tried[best]
        if gains.mean() <= STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            break
        chosen, before = [*chosen, best], tried[best]
    return [others[at - 1] for at in sorted(chosen[1:])], [others[at - 1] for at in revealing]


def _sample(
    path: Path, dataset: DatasetSettings, name: str, others: list[str]
) -> tuple[list[list[str]], Task, Values]:
    """Labelled rows from all over the file, each as its text and then the others."""
    kept, seen, draw = list[tuple[int, list[str]]](), 0, np.random.default_rng(0)

    def take(text: Text) -> None:
        nonlocal seen
        if (place := seen if seen < MOST_ROWS else int(draw.integers(seen + 1))) < MOST_ROWS:
            cells = [cell[:MOST_CHARACTERS] for cell in (joined(text), *cells_of(text))]
            kept[place : place + 1] = [(seen, cells)]
        seen += 1

    reading = replace(dataset.reading(), features=others)
    _, labels = stream_examples(path, reading, take, name)
    kept = [(at, cells) for at, cells in kept if labels[at] is not None]
    stored = [str(labels[at]) for at, _ in kept]
    task = TASKS[reading.kind](sorted({n for each in stored for n in names_in(reading.kind)(each)}))
    return [cells for _, cells in kept], task, task.encode(stored)
