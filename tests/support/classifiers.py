"""Small studies in which each method can win."""

import json
import random

from project import Project
from tiny import WORDS, save_table

TRAIN = {"name": "d", "path": "train.csv", "text": "text", "label": "label"}
LINEAR_ONLY = {"folds": 3, "blend": False}


def long_or_short(count, seed=0):
    """The label is the text's length, which an encoder's positions show and TF-IDF hides."""
    draw = random.Random(seed)
    lengths = [draw.randint(*((3, 9), (9, 20))[i % 2]) for i in range(count)]
    return [
        (" ".join(draw.choices(WORDS, k=length)), ["short", "long"][i % 2])
        for i, length in enumerate(lengths)
    ]


def project_on(top, models, rows, test=None, dataset=(), **study):
    project = Project.create(top, models)
    save_table(project.folder / "train.csv", rows)
    entry = TRAIN | dict(dataset)
    if test:
        entry["test"] = save_table(project.folder / "test.csv", test).name
    nothing_else = {"inference": None, "profile": None, "finetune": None}
    project.given = nothing_else | {"datasets": [entry], "screen": LINEAR_ONLY} | study
    project.study(**project.given)
    return project


def answer_of(project):
    (answer,) = json.loads((project.results / "summary.json").read_text())["answers"]
    return answer | {"claims": {claim["topic"]: claim for claim in answer["claims"]}}
