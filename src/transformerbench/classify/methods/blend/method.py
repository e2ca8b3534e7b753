"""A blend as a method. The `blend` job evaluates it, from the other methods' held-out outputs."""

from pathlib import Path
from typing import ClassVar

from transformerbench.classify.method import Method, Model, ModelFolder, Refitted, Refitting
from transformerbench.errors import Message
from transformerbench.tasks.task import Task


class BlendMethod(Method):
    name, marker = "blend", ("P", 5)
    in_verdict: ClassVar[Message] = "a blend ({})"

    def described(self, task: Task) -> Message:
        return "a blend of several models"

    def training(self, task: Task) -> Message:
        return "blended"

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        from transformerbench.classify.methods.blend.model import refit

        return refit(job, folder, self.peers)

    def load(self, folder: ModelFolder) -> Model:
        from transformerbench.classify.methods.blend.model import load

        return load(folder, self.peers)

    def load_encoder(self, folder: ModelFolder, task: str) -> Model:
        from transformerbench.classify.methods.blend.model import members_in

        method, own = members_in(folder, self.peers)[1][0]
        return method.load_encoder(own, task)


METHOD = BlendMethod()
