"""A frozen encoder with a kernel head, as a method. The `screen` experiment evaluates it."""

from functools import partial
from pathlib import Path
from typing import ClassVar

from transformerbench.classify.method import Model, ModelFolder, Refitted, Refitting
from transformerbench.classify.pretrained import FEATURES, PretrainedMethod
from transformerbench.errors import Message
from transformerbench.tasks.task import Task


class KernelMethod(PretrainedMethod):
    name, marker, rows_of_pair = "kernel", ("D", 3), 2
    always_has_recipe = True
    in_verdict: ClassVar[Message] = "{} (kernel head)"
    in_chart: ClassVar[Message] = "{}, kernel"
    in_legend: ClassVar[Message] = "{} with a kernel head"

    def described(self, task: Task) -> Message:
        return "a frozen encoder with a kernel head"

    def training(self, task: Task) -> Message:
        return "frozen, with a kernel head"

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        from transformerbench.classify.methods.frozen.refitting import EmbeddedRows
        from transformerbench.classify.methods.kernel.fitting import KernelFitter

        rows, corpus = EmbeddedRows.of(job), job.corpus
        fitter = KernelFitter(corpus.task, job.imbalanced, job.target.seed, corpus.paired)
        tuned = fitter.tune(rows.features, rows.truth, corpus.texts(rows.rows))
        head, refitted = rows.fit(partial(fitter.fit, tuned=tuned), last_layer=False)
        rows.save_encoder(folder, None)
        head.save(folder)
        return refitted._replace(thresholds=head.thresholds)

    def load(self, folder: ModelFolder) -> Model:
        from transformerbench.classify.heads import HeadModel
        from transformerbench.classify.methods.kernel.head import KernelHead

        encoder, head = self.load_encoder(folder, FEATURES), KernelHead.load(folder.path)
        return HeadModel(encoder, folder.paired, head.served, len(head.linear.bias))

    def place_in_blend(self, model: str) -> str:
        return model

    def standalone(self, folder: ModelFolder) -> None:
        return None


METHOD = KernelMethod()
