"""What a classifier's out-of-fold confidence shows: when to abstain, and which labels to check."""

import math
from dataclasses import dataclass

import numpy as np

from transformerbench.classify.calibration import calibrated, fit_calibration
from transformerbench.classify.checked import Checked
from transformerbench.classify.records import Calibration
from transformerbench.classify.threshold import Steps, typable
from transformerbench.jobs.rows import TableRow
from transformerbench.recommend.classifiers import ScoredClassifier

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


def threshold_rows(dataset: str | None, checked: Checked) -> list[ThresholdRow]:
    """About one for each percent of the rows, and the chosen one."""
    steps, rows = Steps.of(typable(checked.given.confidence)), len(checked.is_right)
    steps.values[0] = 0  # it answers any row
    given = steps.values.tolist(), steps.rows.tolist(), steps.total(checked.is_right).tolist()
    points = list(zip(*given, strict=True))
    kept = {math.ceil(point[1] / rows * CURVE_POINTS): point for point in points[::-1]}
    by_rows = {point[1]: point for point in kept.values()}
    if checked.threshold is not None and (answered := int(checked.is_answered.sum())):
        by_rows[answered] = checked.threshold, answered, checked.is_right[checked.is_answered].sum()
    return [
        ThresholdRow(
            dataset=dataset,
            threshold=threshold,
            coverage=reached / rows,
            accuracy=float(hits / reached),
            rows=reached,
            chosen=threshold == checked.threshold,
        )
        for threshold, reached, hits in sorted(by_rows.values())
    ]


def suspects(
    row: ScoredClassifier, calibration: Calibration, texts: dict[int, str]
) -> list[SuspectRow]:
    """The rows that it gives another label as surely as it usually gives that label rightly.

    Where it gets most of a class wrong, the fault is more likely the model's than the labels'.
    """
    labels, held_out = row.task.labels, row.held_out
    truth, predicted, classes = np.array(row.truth), np.array(row.predicted), len(labels)
    right = truth == predicted
    if calibration.unfamiliar:  # an odd text's label is no likelier to be right
        calibration = fit_calibration(row.confidence, right, classes)
    values = calibrated(calibration, row.confidence)
    hits = np.bincount(truth, right, classes)
    usual = np.bincount(truth, right * values, classes) / np.maximum(hits, 1)
    is_known = 2 * hits >= np.bincount(truth, minlength=classes)
    is_sure = values >= np.maximum(usual[predicted] - ROUNDING, 0.5)
    wrong = np.flatnonzero(~right & is_sure & is_known[truth])
    surest = wrong[np.argsort(-values[wrong], kind="stable")][:MOST_SUSPECTS]
    return [
        SuspectRow(
            dataset=row.dataset,
            row=held_out[i] + 1,
            label=labels[truth[i]],
            predicted=labels[predicted[i]],
            confidence=float(values[i]),
            text=texts.get(held_out[i]),
        )
        for i in surest.tolist()
    ]
