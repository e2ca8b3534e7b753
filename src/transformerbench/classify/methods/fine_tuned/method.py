"""Fine-tuning as a method. The `finetune` experiment evaluates it, with a job for each fold."""

import shutil
from pathlib import Path
from typing import ClassVar

from transformerbench.classify.method import Refitted, Refitting
from transformerbench.classify.methods.fine_tuned.records import Saved
from transformerbench.classify.pretrained import PretrainedMethod
from transformerbench.errors import Message, UserError
from transformerbench.storage.records import read_record
from transformerbench.tasks.task import Task


class FineTunedMethod(PretrainedMethod):
    name, marker = "fine-tuned", ("*", 9)
    learns_from_sample = False
    in_verdict: ClassVar[Message] = "{}, fine-tuned on your data"
    in_chart: ClassVar[Message] = "fine-tuned {}"
    in_legend: ClassVar[Message] = "{} fine-tuned (star)"
    served_note: ClassVar[Message] = (
        "Each inference setting predicted the held-out rows of the first fold of each model's best "
        "configuration. The speeds under Inference were measured on the checkpoint before "
        "fine-tuning, which has the same layers."
    )

    def described(self, task: Task) -> Message:
        return "a fine-tuned transformer"

    def training(self, task: Task) -> Message:
        return "fine-tuned"

    def refit(self, job: Refitting, folder: Path) -> Refitted:
        """The `save` job has trained it, so that a long training can resume from a checkpoint."""
        saved = read_record(job.records["save"], Saved).result
        if not (saved.status == "ok" and saved.folder and saved.folder.exists()):
            why = saved.reason or "its folder has been moved"
            raise UserError(f"The fine-tuned model is not there: {why}. Use --forcerun save.")
        shutil.copytree(saved.folder, folder)
        possible = (job.corpus.labelled, job.split.rows, job.split.train)
        return Refitted(next(r for r in possible if len(r) == saved.train_rows), saved.thresholds)

    def can_serve(self, max_length: int | None, paired: bool) -> bool:
        return True


METHOD = FineTunedMethod()
