"""A linear model of whether a text has an even number of characters."""

import numpy as np

from transformerbench.classify.method import Classifier, QuickMethod
from transformerbench.classify.weights import read_arrays, write_arrays
from transformerbench.data.examples import joined
from transformerbench.tasks.solvers import LinearHead


def features(texts):
    return np.eye(2, dtype=np.float32)[[len(joined(text)) % 2 for text in texts]]


class Parity(Classifier):
    def __init__(self, head):
        self.head = head

    @property
    def width(self):
        return len(self.head.bias)

    def outputs(self, texts):
        return self.head.logits(features(texts))

    def save(self, folder):
        write_arrays(folder / "parity.safetensors", self.head._asdict())


class ParityMethod(QuickMethod):
    name, title, libraries = "parity", "Parity", ("safetensors",)

    def described(self, task):
        return "a count of characters"

    def training(self, task):
        return "odd or even"

    def fit(self, texts, truth, task, imbalanced):
        return Parity(task.fit_linear(features(texts), truth, 1, 0))

    def load(self, folder):
        return Parity(LinearHead(**read_arrays(folder.path / "parity.safetensors")))


METHOD = ParityMethod()
