"""Another file's labels, in terms of those that a model was trained on."""

import json
import re
from collections.abc import Collection, Sequence

from transformerbench.data.examples import names_in
from transformerbench.data.spellings import identity_among
from transformerbench.tasks.task import Task, Values


def with_new_labels(task: Task, stored: Sequence[str]) -> tuple[Task, Values]:
    """The truth of another file's rows, and a task that also has the labels that only they have."""
    if task.kind == "multi" and any("," in label or ";" in label for label in task.labels):
        stored = [json.dumps(_rejoined(json.loads(each), task.labels)) for each in stored]
    names = sorted({name for label in set(stored) for name in names_in(task.kind)(label)})
    identity = identity_among(task.labels)
    numbers = {identity(label): number for number, label in enumerate(task.labels)}
    labels, own = list(task.labels), {}
    for name in names:
        if name not in task.labels and identity(name) not in numbers:
            numbers[identity(name)] = len(labels)
            labels.append(name)
        own[name] = task.labels.index(name) if name in task.labels else numbers[identity(name)]
    return type(task)(labels), type(task)(labels, own).encode(stored)


def _rejoined(labels: list[str], known: Collection[str]) -> list[str]:
    """A file that has no `;` splits `arts, crafts`, which the training file shows to be one."""
    for whole in known:
        pieces = [piece.strip() for piece in re.split("[,;]", whole)]
        if pieces[1:] and set(pieces) <= set(labels) and not set(pieces) <= set(known):
            labels = [whole, *(label for label in labels if label not in pieces)]
    return labels
