"""Page one's chart. The page lays the names over the image, as it does for `RowsChart`."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter

from transformerbench.pipeline.summary import Chart, ChartPoint
from transformerbench.reporting.figures import (
    INK,
    STYLE,
    WIDTH_INCHES,
    RowsChart,
    address,
    rows_chart,
    text_width,
)
from transformerbench.wording import duration, money, shortened

LARGER_STYLE: dict[Any, Any] = STYLE | {"font.size": 9}
LEFT, RIGHT, BOTTOM, TOP = 0.75, 0.1, 0.5, 0.1  # margins, in inches
CHARACTER_INCHES, LINE_INCHES, GAP_INCHES = 0.078, 0.15, 0.13
LONGEST_NAME = 42
GREY, PALE = "#909090", "#dcdcdc"
# So that a difference of no importance does not fill the chart.
LEAST_SPAN, LEAST_SPAN_BESIDE_BASELINE = 0.06, 0.3
TIME_TICKS = (1e-3, 0.01, 0.1, 1, 10, 60, 600, 3600, 36_000, 360_000, 3_600_000)
FINER_TIME_TICKS = (0.3, 3, 30, 180, 1800, 10_800, 108_000)


class Name(NamedTuple):
    text: str
    left: float  # as a share of the chart's width
    width: float
    middle: float  # as a share of its height, from the top
    align: str  # towards its point
    chosen: bool


class Scatter(NamedTuple):
    address: str
    names: list[Name]


class _Box(NamedTuple):
    """In inches."""

    left: float
    bottom: float
    right: float
    top: float

    def overlap(self, other: "_Box") -> float:
        across = min(self.right, other.right) - max(self.left, other.left)
        return max(0, across) * max(0, min(self.top, other.top) - max(self.bottom, other.bottom))


@matplotlib.rc_context(LARGER_STYLE)
def scatter(chart: Chart, colours: Mapping[str, str], mark: str, height: float) -> Scatter:
    """`mark` follows the name of the chosen point. Without one, no point stands out."""
    inside = _Box(LEFT, BOTTOM, WIDTH_INCHES - RIGHT, height - TOP)
    place = LEFT / WIDTH_INCHES, BOTTOM / height, 1 - (LEFT + RIGHT) / WIDTH_INCHES
    axes = Figure(figsize=(WIDTH_INCHES, height)).add_axes((*place, 1 - (BOTTOM + TOP) / height))
    if front := [(point.expense, point.quality or 0) for point in chart.held_out]:
        axes.plot(*zip(*front, strict=True), "o-", color=PALE, mfc=GREY, mec=GREY, ms=5)
    for point in reversed(chart.points):
        colour, starred = colours[point.model], point.chosen and bool(mark)
        fill = colour if point.meets_requirements else "white"
        marker, size = ("*", 19) if starred else ("o", 8)
        axes.plot(point.expense, point.quality or 0, marker, color=colour, mfc=fill, ms=size)
    if chart.baseline is not None:
        axes.axhline(chart.baseline, color=INK, linestyle="--", lw=0.8)
    _scale(axes, chart)
    dpi, names = axes.figure.dpi, list[Name]()
    points = [*chart.points, *chart.held_out]
    spots = [axes.transData.transform((p.expense, p.quality or 0)) / dpi for p in points]
    taken = [_Box(x - 0.06, y - 0.06, x + 0.06, y + 0.06) for x, y in spots]
    if chart.baseline is not None:
        level = axes.transData.transform((1, chart.baseline))[1] / dpi
        taken.insert(0, inside._replace(bottom=level - 0.01, top=level + 0.01))
    labels = {point.label for point in chart.points}
    for point, (x, y) in zip(points, spots, strict=True):
        if len(names) >= len(chart.points) and point.label in labels:  # it has its name already
            continue
        text = _marked(shortened(point.label, LONGEST_NAME), point, mark)
        box, align = _place(text, x, y, inside, taken)
        taken.append(box)
        left, width = box.left / WIDTH_INCHES, (box.right - box.left) / WIDTH_INCHES
        middle = 1 - (box.bottom + box.top) / 2 / height
        names.append(Name(text, left, width, middle, align, point.chosen))
    return Scatter(address(axes), names)


def _marked(text: str, point: ChartPoint, mark: str) -> str:
    return f"{text}: {mark}" if point.chosen and mark else text


def _scale(axes: Axes, chart: Chart) -> None:
    expenses = [point.expense for point in (*chart.points, *chart.held_out)]
    low, high = min(expenses), max(expenses)
    low, high = low / max(1.5, (high / low) ** 0.08), high * max(2.5, (high / low) ** 0.4)
    axes.set(xscale="log", xlim=(low, high), xlabel=chart.expense_label, ylabel=chart.quality_label)
    if chart.is_cost:
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 3)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: _round(money(x))))
    else:
        ticks = TIME_TICKS if high > 300 * low else (*TIME_TICKS, *FINER_TIME_TICKS)
        shown = [tick for tick in ticks if low <= tick <= high]
        axes.set_xticks(shown, [_round(duration(tick)) for tick in shown])
    axes.xaxis.set_minor_locator(NullLocator())
    scores = [point.quality or 0 for point in (*chart.points, *chart.held_out)]
    least = LEAST_SPAN
    if chart.baseline is not None:
        scores, least = [*scores, chart.baseline], LEAST_SPAN_BESIDE_BASELINE
    span = max(least, 1.35 * (max(scores) - min(scores)))
    top = min(1 + 0.08 * span, (max(scores) + min(scores) + span) / 2)
    if min(scores) >= 0:
        top = max(top, 0.92 * span)  # or the axis would reach far below 0
    axes.set_ylim(top - span, top)
    axes.locator_params(axis="y", nbins=4, steps=[1, 2, 5, 10])
    axes.set_yticks([y for y in axes.get_yticks() if top - span <= y <= min(top, 1)])
    if chart.is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(color="#e8e8e8")


def _round(text: str) -> str:
    """Without the zeros that end a tick's number."""
    number, space, unit = text.partition(" ")
    return (number.rstrip("0").rstrip(".") if "." in number else number) + space + unit


def _place(text: str, x: float, y: float, inside: _Box, taken: list[_Box]) -> tuple[_Box, str]:
    """The nearest place beside a point where its name covers the least."""
    width, options = CHARACTER_INCHES * text_width(text), []
    lefts = {"left": x + GAP_INCHES, "right": x - GAP_INCHES - width, "center": x - width / 2}
    for lines, (align, left) in product((0, 0.5, -0.5, 1.1, -1.1, 2, -2), lefts.items()):
        middle = y + lines * LINE_INCHES
        box = _Box(left, middle - LINE_INCHES / 2, left + width, middle + LINE_INCHES / 2)
        outside = width * LINE_INCHES - box.overlap(inside)
        options.append((round(outside + sum(map(box.overlap, taken)), 4), box, align))
    return min(options, key=lambda option: option[0])[1:]


@matplotlib.rc_context(STYLE)
def bars(chart: Chart, colours: Mapping[str, str], mark: str) -> RowsChart:
    """For choices that have no quality to compare."""
    points = sorted(chart.points, key=lambda point: point.expense)
    axes, drawn = rows_chart([point.label for point in points], least_row_inches=0.34)
    for place, point in enumerate(points):
        colour = colours[point.model]
        fill = colour if point.meets_requirements else "white"
        axes.barh(place, point.expense, 0.66, color=fill, edgecolor=colour)
        axes.annotate(
            _marked(
                money(point.expense) if chart.is_cost else duration(point.expense), point, mark
            ),
            (point.expense, place),
            xytext=(5, 0),
            textcoords="offset points",
            va="center",
            weight="bold" if point.chosen else "normal",
        )
    axes.set(xlabel=chart.expense_label, xticks=[], xlim=(0, 1.45 * points[-1].expense))
    axes.spines["bottom"].set_visible(False)
    return drawn._replace(address=address(axes))
