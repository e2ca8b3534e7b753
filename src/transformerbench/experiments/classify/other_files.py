"""A dataset's validation and test files, and what the winner makes of them."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from transformerbench.classify.calibration import calibrated, fit_calibration, fitting_errors
from transformerbench.classify.checked import predictions_of
from transformerbench.classify.familiarity import Familiarity
from transformerbench.classify.method import Refitted, Refitting
from transformerbench.classify.records import TestPredictions, Winner
from transformerbench.classify.sample import OUT_OF_SCOPE, Sample
from transformerbench.classify.saved import SavedClassifier
from transformerbench.classify.threshold import (
    at_cut_off,
    choose_threshold,
    cut_off,
    positive_probability,
)
from transformerbench.data.examples import Examples, Text
from transformerbench.data.splits import copy_clusters
from transformerbench.tasks.matching import with_new_labels
from transformerbench.tasks.solvers import Array
from transformerbench.tasks.task import Decoded, Task

FEWEST_FOR_CUT_OFF = 30  # rows of each class


class LabelledFile(NamedTuple):
    texts: list[Text]  # as the model gets them
    labels: list[str]  # as they are stored

    @classmethod
    def read(cls, path: Path | None, saved: SavedClassifier) -> "LabelledFile":
        examples = Examples.load(path) if path else Examples([], [])
        texts = compress(examples.texts, (label is not None for label in examples.labels))
        labels = [label for label in examples.labels if label is not None]
        return cls(list(map(saved.cleaner(), texts)), labels)

    def without(self, left_out: Sequence[bool]) -> "LabelledFile":
        kept = [not each for each in left_out]
        return LabelledFile([*compress(self.texts, kept)], [*compress(self.labels, kept)])

    def as_sample(self, task: Task) -> Sample:
        if not self.texts:
            return Sample()
        truth = with_new_labels(task, self.labels)[1]
        known = [each if each < task.outputs else OUT_OF_SCOPE for each in truth]
        return Sample(self.texts, known, copy_clusters(self.texts))

    def predictions(self, saved: SavedClassifier, raw: Decoded, confidence: Any) -> TestPredictions:
        return predictions_of(saved, self.labels, copy_clusters(self.texts), raw, list(confidence))


def fit_familiarity(
    job: Refitting, refitted: Refitted, known: Sequence[int] | None = None
) -> Familiarity:
    """On the training rows, and these of the sample or all."""
    sample, rows, vectors = job.sample, refitted.rows, refitted.vectors
    known = range(len(sample.texts)) if known is None else known
    texts = job.corpus.texts(rows) + [sample.texts[i] for i in known]
    worded = Familiarity.of(texts, job.corpus.truth(rows) + [sample.truth[i] for i in known])
    places = [*range(len(rows)), *(len(rows) + i for i in known)]
    return worded.with_vectors(None if vectors is None else vectors[places])


def sample_similarity(job: Refitting, refitted: Refitted, outputs: Array) -> Array:
    """Of each row of the sample, out of fold."""
    vectors = None if refitted.vectors is None else refitted.vectors[len(refitted.rows) :]

    def judge(known: list[int], own: list[int]) -> Array:
        given = [job.sample.texts[i] for i in own], outputs[own].argmax(1)
        return fit_familiarity(job, refitted, known)(
            *given, None if vectors is None else vectors[own]
        )

    return np.asarray(job.sample.out_of_fold(judge))


def decode_sample(winner: Winner, method: str, job: Refitting, outputs: Array) -> Decoded:
    """If the study requires a cut-off, and the sample can set that method's, it does."""
    sample, raw = job.sample, job.corpus.task.decode(outputs)
    if not (needs := winner.needs):
        return raw
    if min(sample.truth.count(label) for label in (0, 1)) < FEWEST_FOR_CUT_OFF:
        return job.corpus.task.decode(outputs, winner.cut_offs[method])
    probability = positive_probability(raw, needs.positive)
    winner.cut_offs[method] = cut_off(probability, sample.truth, needs)
    return at_cut_off(raw, sample.truth, sample.clusters, needs)


def calibrate_on_sample(
    winner: Winner, job: Refitting, raw: Decoded, similarity: Array
) -> list[float]:
    """Sets the winner's calibration and threshold, and returns the sample's confidence."""
    assert winner.target_accuracy is not None
    truth, classes = np.array(job.sample.truth), job.corpus.task.outputs
    right = truth == raw.predicted
    winner.calibration = fit_calibration(raw.confidence, right, classes, similarity)
    winner.wrong_rows = int((~right).sum())
    confidence = calibrated(winner.calibration, raw.confidence, similarity)
    errors = fitting_errors(winner.calibration, raw.confidence, similarity)
    winner.threshold = choose_threshold(confidence, right, winner.target_accuracy, errors)
    return list(confidence.tolist())
