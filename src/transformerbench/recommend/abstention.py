"""What a classifier's out-of-fold confidence shows: when to abstain, and which labels to check."""

import math
from dataclasses import dataclass

import numpy as np

from transformerbench.classify.calibration import calibrated, fit_calibration
from transformerbench.classify.records import ClassShare
from transformerbench.jobs.manifest import Manifest
from transformerbench.jobs.rows import TableRow
from transformerbench.recommend.classifiers import ScoredClassifier
from transformerbench.study.schema import Study

DIGITS = 4  # of a threshold, so that it can be typed
FEWEST_ANSWERED = 30  # an accuracy from fewer rows sets no threshold
FEWEST_OF_CLASS = 10  # answered rows, from which a class is judged
ROUNDING = 1e-9
CURVE_POINTS = 100
MOST_SUSPECTS = 200


@dataclass(kw_only=True)
class ThresholdRow(TableRow):
    """A row of thresholds.csv: the rows whose confidence is at least `threshold`."""

    dataset: str | None
    threshold: float
    coverage: float
    accuracy: float
    rows: int
    chosen: bool = False


@dataclass(kw_only=True)
class SuspectRow(TableRow):
    """A row of mislabelled.csv."""

    dataset: str | None
    row: int  # among the dataset's examples, until `point_into_files` sets both of these
    line: int | None = None
    label: str | float
    predicted: str | float
    confidence: float | None = None
    text: str | None


class Confidence:
    """`row` has a confidence for each held-out row."""

    def __init__(self, row: ScoredClassifier, manifest: Manifest) -> None:
        usual = Study.model_fields["target_accuracy"].default
        self._row, self._right = row, np.equal(row.truth, row.predicted)
        self.target_accuracy: float = manifest.study.get("target_accuracy", usual)
        self.calibration = fit_calibration(row.confidence, self._right.tolist())
        self._values = calibrated(self.calibration, row.confidence)
        # Rounded down, so that the rows at a threshold are answered. The lowest answers any row.
        steps = np.floor(self._values * 10**DIGITS) / 10**DIGITS
        steps[steps == steps.min()] = 0
        thresholds, place = np.unique(steps, return_inverse=True)
        answered = np.bincount(place)[::-1].cumsum()[::-1].tolist()
        right = np.bincount(place, self._right)[::-1].cumsum()[::-1].tolist()
        self._all = [
            ThresholdRow(
                dataset=row.dataset,
                threshold=threshold,
                coverage=rows / len(steps),
                accuracy=hits / rows,
                rows=rows,
            )
            for threshold, rows, hits in zip(thresholds.tolist(), answered, right, strict=True)
        ]
        enough = (each for each in self._all if each.rows >= min(FEWEST_ANSWERED, len(steps)))
        self.chosen = next((each for each in enough if each.accuracy >= self.target_accuracy), None)
        if self.chosen:
            self.chosen.chosen = True

    def thresholds(self) -> list[ThresholdRow]:
        """About one for each percent of the rows, and the chosen one."""
        by_percent = {math.ceil(each.coverage * CURVE_POINTS): each for each in self._all[::-1]}
        kept = {each.threshold for each in by_percent.values()}
        return [each for each in self._all if each.chosen or each.threshold in kept]

    def least_right(self) -> ClassShare | None:
        """The class whose answered rows are right least often, and how often they are."""
        row = self._row
        if not self.chosen:
            return None
        answered = self._values >= self.chosen.threshold
        truth, right = np.array(row.truth)[answered], self._right[answered]
        rows, hits = np.bincount(truth), np.bincount(truth, right)
        judged = np.flatnonzero(rows >= FEWEST_OF_CLASS).tolist()
        shares = (ClassShare(row.task.labels[i], hits[i] / rows[i]) for i in judged)
        return min(shares, key=lambda each: each.share, default=None)

    def suspects(self, texts: dict[int, str]) -> list[SuspectRow]:
        """The rows that it gives another label as surely as it usually gives that label rightly.

        Where it gets most of a class wrong, the fault is more likely the model's than the labels'.
        """
        row, labels, right = self._row, self._row.task.labels, self._right
        truth, predicted, classes = np.array(row.truth), np.array(row.predicted), len(labels)
        held_out = row.held_out
        hits = np.bincount(truth, right, classes)
        usual = np.bincount(truth, right * self._values, classes) / np.maximum(hits, 1)
        is_known = 2 * hits >= np.bincount(truth, minlength=classes)
        is_sure = self._values >= np.maximum(usual[predicted] - ROUNDING, 0.5)
        wrong = np.flatnonzero(~right & is_sure & is_known[truth])
        surest = wrong[np.argsort(-self._values[wrong], kind="stable")][:MOST_SUSPECTS]
        return [
            SuspectRow(
                dataset=row.dataset,
                row=held_out[i] + 1,
                label=labels[truth[i]],
                predicted=labels[predicted[i]],
                confidence=float(self._values[i]),
                text=texts.get(held_out[i]),
            )
            for i in surest.tolist()
        ]
