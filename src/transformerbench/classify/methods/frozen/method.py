"""A frozen encoder with a linear head, as a method. The `screen` experiment evaluates it."""

from pathlib import Path
from typing import ClassVar

from transformerbench.classify.method import Model, ModelFolder, Refitted, Refitting, Standalone
from transformerbench.classify.pretrained import SENTENCE_TRANSFORMERS, PretrainedMethod
from transformerbench.errors import Message
from transformerbench.tasks.task import Task

# The most of a fold's held-out rows that each setting is scored on.
MOST_TOKENS = 40_000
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
        "seeded sample of them, for the head that was fitted in fp32."
    )

    def described(self, task: Task) -> Message:
        return "a frozen encoder with a linear head"

    def training(self, task: Task) -> Message:
        return "frozen, with a linear head"

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        from transformerbench.classify.methods.frozen.refitting import refit

        return refit(job, folder)

    def load(self, folder: ModelFolder) -> Model:
        from transformerbench.classify.methods.frozen.model import PairHead, TextHead

        encoder = self.load_encoder(folder, "embeddings")
        return PairHead(encoder, folder.path) if folder.paired else TextHead(encoder, folder.path)

    def has_head_in_recipe(self, folder: ModelFolder) -> bool:
        return not folder.paired

    def can_serve(self, max_length: int | None, paired: bool) -> bool:
        return not (max_length or paired)  # inference joins a pair's texts

    def standalone(self, folder: ModelFolder) -> Standalone:
        return PAIR_HEAD if folder.paired else SENTENCE_TRANSFORMERS


METHOD = FrozenMethod()
