"""A frozen encoder with a linear head, as a method. The `screen` experiment evaluates it."""

from pathlib import Path
from typing import ClassVar

import numpy as np

from transformerbench.checkpoints.recipe import read_recipe
from transformerbench.classify.method import (
    READING_FILE,
    Model,
    ModelFolder,
    Refitted,
    Refitting,
    Standalone,
)
from transformerbench.classify.pretrained import FEATURES, SENTENCE_TRANSFORMERS, PretrainedMethod
from transformerbench.classify.weights import read_arrays
from transformerbench.errors import Message
from transformerbench.tasks.solvers import Array, LinearHead, product_in_one_thread
from transformerbench.tasks.task import Task

# The most of a fold's held-out rows that each setting is scored on.
MOST_TOKENS = 40_000
PAIR_HEAD_FILE = "pair_head.safetensors"
PAIR_HEAD = Standalone(
    SENTENCE_TRANSFORMERS.library,
    f"from safetensors.numpy import load_file\n{SENTENCE_TRANSFORMERS.imports}",
    'head = load_file("MODEL/pair_head.safetensors")\n'
    'u, v = SentenceTransformer("MODEL").encode([{parts}])\n'
    'outputs = head["weight"] @ np.hstack([u, v, abs(u - v), u * v, u @ v]) + head["bias"]',
)


class FrozenMethod(PretrainedMethod):
    """For pairs, the head is not in the recipe, since it takes two vectors."""

    name, marker, rows_of_pair = "frozen", ("o", 4), 2
    always_has_recipe = True
    in_legend: ClassVar[Message] = "{} frozen"
    served_note: ClassVar[Message] = (
        "For a frozen encoder, each lower precision embedded the first fold's held-out rows, or a "
        "seeded sample of them, for the head that the screen had fitted."
    )

    def described(self, task: Task) -> Message:
        return "a frozen encoder with a linear head"

    def training(self, task: Task) -> Message:
        return "frozen, with a linear head"

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        from transformerbench.classify.methods.frozen.refitting import refit

        return refit(job, folder)

    def load(self, folder: ModelFolder) -> Model:
        from transformerbench.classify.heads import HeadModel

        encoder = self.load_encoder(folder, FEATURES)
        if folder.paired:
            head = LinearHead(**read_arrays(folder.path / PAIR_HEAD_FILE))
        else:
            stored = read_arrays(read_recipe(folder.path).layers[-1].folder / "model.safetensors")
            head = LinearHead(stored["linear.weight"], stored["linear.bias"])

        def logits(features: Array) -> Array:
            own = features[:, : head.weight.shape[1]]
            return np.asarray(product_in_one_thread(own, head.weight.T) + head.bias, np.float32)

        return HeadModel(encoder, folder.paired, logits, len(head.bias))

    def place_in_blend(self, model: str) -> str:
        return model

    def can_serve(self, max_length: int | None, paired: bool) -> bool:
        return not (max_length or paired)  # inference joins a pair's texts

    def standalone(self, folder: ModelFolder) -> Standalone:
        own = PAIR_HEAD if folder.paired else SENTENCE_TRANSFORMERS
        return own._replace(truncates=(folder.path / READING_FILE).exists())


METHOD = FrozenMethod()
