"""The figures of a winning classifier. No user's text is in them."""

from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from transformerbench.recommend.handover import CurveRow
from transformerbench.recommend.unsure import FEWEST_ANSWERED, ThresholdRow
from transformerbench.reporting.figures import INK, STYLE, WIDTH_INCHES, address
from transformerbench.reporting.tables import grouped

MARKERS = {"tfidf": ("s", 4), "frozen": ("o", 4), "fine-tuned": ("*", 9)}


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
def learning_curve(rows: Sequence[CurveRow], metric: str, colours: Mapping[str, str]) -> str:
    axes = _axes()
    for line in grouped(rows, lambda row: (row.model, row.method)):
        sizes, scores = [row.train_rows for row in line], [getattr(row, metric) for row in line]
        (marker, size), colour = MARKERS[str(line[0].method)], colours[str(line[0].model)]
        axes.plot(sizes, scores, marker=marker, ms=size, color=colour)
    sizes = [row.train_rows for row in rows]
    axes.set(xscale="log", xlabel="Training rows", xlim=(min(sizes) / 1.3, max(sizes) * 1.3))
    axes.set_ylabel("Accuracy" if metric == "accuracy" else "Macro F1")
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=30))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return address(axes)
