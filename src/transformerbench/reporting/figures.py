"""The style that all figures share, and the figures of the datasets and the telemetry."""

import base64
import io
import math
import textwrap
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, compress, cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import (
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
    StrMethodFormatter,
)

from transformerbench.classify.registry import QUICK_METHODS
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.datasets import LengthRow
from transformerbench.reporting.telemetry import TimelineRow

# Okabe and Ito's colours and four of Paul Tol's, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442"]
PALETTE += ["#332288", "#882255", "#117733", "#664400"]
MARKERS = "osD^v<>P*X"
INK = "#222222"
WIDTH_INCHES = 6.9
LABEL_CHARACTERS = 52
CHARACTER_INCHES = 0.066
AXIS_INCHES = 0.42
WORDS_LINE: dict[str, Any] = {"color": INK, "lw": 0.7, "zorder": 3}
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "transformerbench",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
}

# The timeline's columns, each with its label and the factor that gives the label's unit.
QUANTITIES = {
    "host_cpu_share": ("CPU\nbusy, %", 100),
    "host_memory_mib": ("Host\nGiB", 1 / 1024),
    "gpu_busy_share": ("GPU\nbusy, %", 100),
    "gpu_memory_mib": ("GPU\nGiB", 1 / 1024),
    "gpu_power_w": ("Power,\nW", 1),
    "gpu_temperature_c": ("Temp.,\n°C", 1),
    "gpu_clock_mhz": ("Clock,\nMHz", 1),
}
THROTTLED = "#D55E00"
SHORTEST_STEP_SECONDS = 5  # a shorter one has too few readings for more than a flat line
MOST_STEPS = 7
NARROWEST = 0.45  # of the widest column, so that a short step has room for its name


class RowsChart(NamedTuple):
    """The page lays the labels over the image. WeasyPrint cannot shape Hindi inside an SVG."""

    address: str
    labels: list[tuple[str, float]]  # each with its middle, as a share of the height from the top
    margin: float  # the share of the width that is left for them


def model_colours(models: Sequence[str]) -> dict[str, str]:
    """Each model has one colour throughout."""
    own = {method.title: INK for method in QUICK_METHODS}
    return _Colours(own | {model: PALETTE[i % len(PALETTE)] for i, model in enumerate(models)})


class _Colours(dict[str, str]):
    def __missing__(self, blend: str) -> str:
        """It takes its first member's."""
        return self.get(blend.split(" + ")[0], INK)


@matplotlib.rc_context(STYLE)
def lengths(
    series: Sequence[Sequence[LengthRow]], limits: Sequence[int], colours: Mapping[str, str]
) -> str:
    """For words and for each model's tokens, the share of rows that are no longer than x."""
    axes = Figure(figsize=(WIDTH_INCHES, 1.55), layout="constrained").subplots()
    for rows in series:
        lengths, total = [row.length for row in rows], sum(row.rows for row in rows)
        shares = [count / total for count in accumulate(row.rows for row in rows)]
        model = rows[0].model
        line = {"color": colours[model], "lw": 1.6} if model else WORDS_LINE
        axes.step([lengths[0], *lengths], [0, *shares], where="post", **line)
    ends = [row.length for rows in series for row in (rows[0], rows[-1])]
    for limit in set(limits):
        axes.axvline(limit, color=INK, linestyle="--", linewidth=0.8)
    log_axis(axes, ends, 1.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Length in words or tokens", ylabel="Rows up to it", ylim=(0, 1.03))
    axes.grid(color="#dddddd")
    return address(axes)


def log_axis(
    axes: Axes, values: Collection[float], margin: float, steps: Sequence[int] = (1, 2, 5)
) -> None:
    """Along x, with plain numbers. `margin` is the factor to spare at each end."""
    axes.set(xscale="log", xlim=(min(values) / margin, max(values) * margin))
    axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=30))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def score_axis(axes: Axes, metric: str) -> None:
    """Along y. No score lies above 1."""
    axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))
    if metric == "accuracy":
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def rows_chart(labels: Sequence[str], least_row_inches: float = 0) -> tuple[Axes, RowsChart]:
    wrapped = [
        textwrap.wrap(text, LABEL_CHARACTERS * len(text) // text_width(text)) for text in labels
    ]
    widest = max(text_width(line) for lines in wrapped for line in lines)
    margin = (0.15 + CHARACTER_INCHES * widest) / WIDTH_INCHES
    row_inches = max(least_row_inches, 0.06 + 0.13 * max(map(len, wrapped)))
    height = AXIS_INCHES + len(labels) * row_inches
    place = (margin, AXIS_INCHES / height, 0.96 - margin, 1 - AXIS_INCHES / height)
    axes = Figure(figsize=(WIDTH_INCHES, height)).add_axes(place)
    axes.set_yticks([])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.grid(axis="x", color="#dddddd")
    placed = [
        ("\n".join(lines), (i + 0.5) * row_inches / height) for i, lines in enumerate(wrapped)
    ]
    return axes, RowsChart("", placed, margin)


def varies(values: Iterable[float | None]) -> bool:
    """A chart of values that do not would show a point or a flat line, and is left out."""
    return len(set(values) - {None}) > 1


def text_width(text: str) -> int:
    """A Chinese character is as wide as two letters."""
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def address(axes: Axes) -> str:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure
    figure.savefig(svg, format="svg", dpi=300, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


@matplotlib.rc_context(STYLE | {"font.size": 7})
def timeline(readings: Sequence[TimelineRow]) -> str:
    shown = [key for key in QUANTITIES if not all(map(math.isnan, _series(readings, key)))]
    by_step = grouped(readings, lambda row: row.step)
    steps = [grouped(rows, lambda row: row.record) for rows in by_step]
    longest = sorted(steps, key=_seconds)[-MOST_STEPS:]
    least = min(SHORTEST_STEP_SECONDS, _seconds(longest[-1]))
    steps = [jobs for jobs in steps if jobs in longest and _seconds(jobs) >= least]
    lengths = list(map(_seconds, steps))
    # Margins by hand, since the layout engine's last digits differ from run to run.
    height = 0.55 + 0.62 * len(shown)
    margins = {"left": 0.095, "right": 0.985, "top": 1 - 0.2 / height, "bottom": 0.35 / height}
    grid = Figure(figsize=(WIDTH_INCHES, height)).subplots(
        len(shown),
        len(steps),
        sharex="col",
        sharey="row",
        squeeze=False,
        gridspec_kw=margins | {"wspace": 0.25, "hspace": 0.2},
        width_ratios=[max(NARROWEST, length / max(lengths)) for length in lengths],
    )
    for column, jobs, length in zip(grid.T, steps, lengths, strict=True):
        unit, size = ("s", 1) if length < 120 else ("min", 60) if length < 7200 else ("h", 3600)
        for axes, key in zip(column, shown, strict=True):
            _draw(axes, jobs, key, size)
        column[0].set_title(jobs[0][0].step, fontsize=7.5)
        column[-1].set(xlabel=unit, xlim=(0, length / size))
        column[-1].xaxis.set_major_locator(MaxNLocator(2))
        column[-1].xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    for axes, key in zip(grid.T[0], shown, strict=True):
        label, factor = QUANTITIES[key]
        known = [value for value in _series(readings, key) if not math.isnan(value)]
        highest = factor if key.endswith("share") else max(known)
        axes.set(ylabel=label, ylim=(0, 1.08 * highest or 1))
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5]))
    return address(grid[0, 0])


def _series(readings: Sequence[TimelineRow], key: str) -> list[float]:
    """One of `QUANTITIES` in its label's unit, with NaN where it could not be read."""
    values = (getattr(row, key) for row in readings)
    return [math.nan if value is None else value * QUANTITIES[key][1] for value in values]


def _seconds(jobs: list[list[TimelineRow]]) -> float:
    return float(sum(job[-1].seconds for job in jobs) or 1)


def _draw(axes: Axes, jobs: list[list[TimelineRow]], key: str, unit_seconds: int) -> None:
    """The jobs lie end to end, with every second one shaded."""
    start = 0.0
    for number, job in enumerate(jobs):
        times = [start + row.seconds / unit_seconds for row in job]
        values = _series(job, key)
        if key.endswith("share"):  # a share is that of the time before its reading
            axes.step(times, [*values[1:], values[-1]], where="post", color=INK, linewidth=0.7)
        else:
            axes.plot(times, values, color=INK, linewidth=0.7)
        if number % 2:
            axes.axvspan(start, times[-1], color="#eeeeee", linewidth=0)
        if key == "gpu_clock_mhz":
            slowed = [row.gpu_throttled for row in job]
            axes.plot(
                [*compress(times, slowed)],
                [*compress(values, slowed)],
                "v",
                color=THROTTLED,
                ms=2.5,
            )
        start = times[-1]


def line_axes(labels: Iterable[str]) -> tuple[Axes, dict[str, str]]:
    markers = dict(zip(dict.fromkeys(labels), cycle(MARKERS)))
    height = max(2.1, 0.3 + 0.17 * len(markers))
    legend = (0.55 + 0.066 * max(map(text_width, markers), default=0)) / WIDTH_INCHES
    width = min(0.64, max(0.4, 0.88 - legend))
    axes = Figure(figsize=(WIDTH_INCHES, height)).add_axes(
        (0.12, 0.4 / height, width, 1 - 0.48 / height)
    )
    keys = [
        Line2D([], [], marker=m, color=INK, lw=0, ms=4, label=kind) for kind, m in markers.items()
    ]
    axes.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.grid(color="#eeeeee")
    return axes, markers


def finished_lines(axes: Axes) -> str:
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    return address(axes)
