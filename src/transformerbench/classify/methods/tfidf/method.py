"""TF-IDF as a method. Its model is imported late, since planning needs only its description."""

from collections.abc import Sequence
from typing import ClassVar

from transformerbench.classify.method import Classifier, ModelFolder, QuickMethod
from transformerbench.data.examples import Text
from transformerbench.errors import Message
from transformerbench.tasks.task import Task, Values


class TfidfMethod(QuickMethod):
    name, title = "tfidf", "TF-IDF"
    in_verdict: ClassVar[Message] = "a simple word-count model ({})"
    as_rival: ClassVar[Message] = "by counting words"

    def described(self, task: Task) -> Message:
        return f"{self.title} with {self.training(task)}"

    def training(self, task: Task) -> Message:
        return task.sparse_solver

    def fit(self, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool) -> Classifier:
        from transformerbench.classify.methods.tfidf.model import Tfidf

        return Tfidf.fit(texts, truth, task, imbalanced)

    def load(self, folder: ModelFolder) -> Classifier:
        from transformerbench.classify.methods.tfidf.model import Tfidf

        return Tfidf.load(folder.path)


METHOD = TfidfMethod()
