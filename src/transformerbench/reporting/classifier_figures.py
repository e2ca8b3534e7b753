"""The figures of a winning classifier. No user's text is in them."""

from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from transformerbench.classify.registry import METHODS
from transformerbench.classify.threshold import FEWEST_ANSWERED
from transformerbench.jobs.rows import grouped
from transformerbench.recommend.abstention import ThresholdRow
from transformerbench.reporting.answer.handover import CurveRow, WinnerClassRow, WinnerValueRow
from transformerbench.reporting.figures import (
    INK,
    STYLE,
    WIDTH_INCHES,
    address,
    log_axis,
    score_axis,
)


def _axes() -> Axes:
    axes = Figure(figsize=(WIDTH_INCHES / 2, 2.1)).add_axes((0.22, 0.19, 0.72, 0.77))
    axes.grid(color="#eeeeee")
    return axes


@matplotlib.rc_context(STYLE)
def coverage(rows: Sequence[ThresholdRow], colour: str) -> str:
    """Accuracy against the share of rows that are answered."""
    axes = _axes()
    shown = [row for row in rows if row.rows >= FEWEST_ANSWERED] or rows
    axes.plot([row.coverage for row in shown], [row.accuracy for row in shown], color=colour)
    for row in rows:
        if row.chosen:
            axes.plot(row.coverage, row.accuracy, "o", color=INK, ms=4, clip_on=False)
    axes.set(xlabel="Rows answered", ylabel="Accuracy on them", xlim=(0, 1))
    axes.set_ylim(min(axes.get_ylim()[0], 0.98), 1.002)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return address(axes)


@matplotlib.rc_context(STYLE)
def learning_curve(rows: Sequence[CurveRow], title: str, colours: Mapping[str, str]) -> str:
    axes = _axes()
    for line in grouped(rows, lambda row: (row.model, row.method)):
        sizes, scores = [row.train_rows for row in line], [row.score_by(row.metric) for row in line]
        (marker, size), colour = METHODS[str(line[0].method)].marker, colours[str(line[0].model)]
        axes.plot(sizes, scores, marker=marker, ms=size, color=colour)
    axes.set(xlabel="Training rows", ylabel=title)
    score_axis(axes, rows[0].metric)
    _count_rows(axes, [row.train_rows for row in rows])
    return address(axes)


@matplotlib.rc_context(STYLE)
def predicted_against_true(rows: Sequence[WinnerValueRow], colour: str) -> str:
    axes = _axes()
    truth, predicted = [row.label for row in rows], [row.predicted for row in rows]
    opacity = min(0.7, max(0.12, 12 / len(rows) ** 0.5))
    # As one image, since thousands of points would make the PDF slow to open.
    axes.plot(truth, predicted, "o", color=colour, ms=2.5, mew=0, alpha=opacity, rasterized=True)
    ends = [min(truth), max(truth)]
    axes.plot(ends, ends, color=INK, lw=0.8)
    axes.set(xlabel="True value", ylabel="Predicted value")
    axes.locator_params(nbins=5)
    return address(axes)


@matplotlib.rc_context(STYLE)
def f1_against_rows(rows: Sequence[WinnerClassRow], colour: str) -> str:
    """A point for each label."""
    axes, seen = _axes(), [row for row in rows if row.rows]
    sizes = [row.rows for row in seen]
    axes.plot(sizes, [row.f1 for row in seen], "o", color=colour, ms=4, alpha=0.8, clip_on=False)
    axes.set(xlabel="Held-out rows with the label", ylabel="F1 of the label", ylim=(0, 1))
    _count_rows(axes, sizes)
    return address(axes)


def _count_rows(axes: Axes, sizes: Sequence[int]) -> None:
    log_axis(axes, sizes, 1.3, (1, 2, 5) if max(sizes) < 50 * min(sizes) else (1,))
