"""A model of a table's other columns, as a method. It is mostly of use in a blend."""

from collections.abc import Sequence
from typing import ClassVar

from transformerbench.classify.method import Classifier, ModelFolder, Outline, QuickMethod
from transformerbench.data.examples import Text
from transformerbench.errors import Message
from transformerbench.tasks.task import Task, Values


class ColumnsMethod(QuickMethod):
    name, marker, takes_cells = "columns", ("^", 4), True
    title: ClassVar[Message] = "other columns"
    libraries = ("babel", "pandas")
    in_verdict: ClassVar[Message] = "a model of the {}"
    as_rival: ClassVar[Message] = "from the other columns"

    def described(self, task: Task) -> Message:
        return "a ridge regression on the table's other columns"

    def training(self, task: Task) -> Message:
        return "ridge regression"

    def suits(self, dataset: Outline) -> bool:
        return dataset.has_features

    def fit(self, texts: Sequence[Text], truth: Values, task: Task, imbalanced: bool) -> Classifier:
        from transformerbench.classify.methods.columns.model import ColumnsModel

        return ColumnsModel.fit(texts, truth, task, imbalanced)

    def load(self, folder: ModelFolder) -> Classifier:
        from transformerbench.classify.methods.columns.model import ColumnsModel

        return ColumnsModel.load(folder.path, folder.features)


METHOD = ColumnsMethod()
