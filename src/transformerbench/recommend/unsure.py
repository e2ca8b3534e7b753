"""What a classifier's out-of-fold confidence shows: when to abstain, and which labels to check."""

import math
from dataclasses import dataclass

import numpy as np

from transformerbench.models.classifiers.confidence import calibrated, fit_calibration
from transformerbench.recommend.training_rows import ScoredConfiguration
from transformerbench.reporting.tables import TableRow

DIGITS = 4  # of a threshold, so that it can be typed
FEWEST_ANSWERED = 30  # an accuracy from fewer rows sets no threshold
CURVE_POINTS = 100
MOST_SUSPECTS = 200


@dataclass(kw_only=True)
class ThresholdRow(TableRow):
    """A row of thresholds.csv: the rows whose confidence is at least `threshold`."""

    dataset: str | None = None
    threshold: float = 0
    coverage: float = math.nan
    accuracy: float = math.nan
    rows: int = 0
    chosen: bool = False


@dataclass(kw_only=True)
class SuspectRow(TableRow):
    """A row of mislabelled.csv."""

    dataset: str | None = None
    row: int = 0  # among the dataset's examples, from 1
    label: str = ""
    predicted: str = ""
    confidence: float = math.nan
    text: str | None = None


class Confidence:
    """`row` has a confidence for each held-out row."""

    def __init__(self, row: ScoredConfiguration, target_accuracy: float) -> None:
        self._row, self.target_accuracy = row, target_accuracy
        self.calibration = fit_calibration(row.confidence, row.correct)
        self._values = calibrated(self.calibration, row.confidence)
        # Rounded down, so that the rows at a threshold are answered. The lowest answers any row.
        steps = np.floor(self._values * 10**DIGITS) / 10**DIGITS
        steps[steps == steps.min()] = 0
        thresholds, place = np.unique(steps, return_inverse=True)
        answered = np.bincount(place)[::-1].cumsum()[::-1].tolist()
        right = np.bincount(place, row.correct)[::-1].cumsum()[::-1].tolist()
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
        self.chosen = next((each for each in enough if each.accuracy >= target_accuracy), None)
        if self.chosen:
            self.chosen.chosen = True

    def thresholds(self) -> list[ThresholdRow]:
        """About one for each percent of the rows, and the chosen one."""
        by_percent = {math.ceil(each.coverage * CURVE_POINTS): each for each in self._all[::-1]}
        kept = {each.threshold for each in by_percent.values()}
        return [each for each in self._all if each.chosen or each.threshold in kept]

    def suspects(self, texts: dict[int, str]) -> list[SuspectRow]:
        """The held-out rows that it gives another label, and more likely rightly than not."""
        row = self._row
        wrong = np.flatnonzero(np.logical_not(row.correct) & (self._values > 0.5))
        surest = wrong[np.argsort(-self._values[wrong], kind="stable")][:MOST_SUSPECTS]
        return [
            SuspectRow(
                dataset=row.dataset,
                row=row.held_out[i] + 1,
                label=row.classes[row.truth[i]],
                predicted=row.classes[row.predicted[i]],
                confidence=float(self._values[i]),
                text=texts.get(row.held_out[i]),
            )
            for i in surest.tolist()
        ]
