"""Inference's figures: throughput, and sweeps along one axis of the grid."""

from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from transformerbench.engines.traits import ENGINE_TRAITS, PLAIN_ENGINE
from transformerbench.jobs.rows import grouped
from transformerbench.recommend.inference_rows import InferenceRow, TimedRow
from transformerbench.reporting.answer.speed_words import setting
from transformerbench.reporting.figures import (
    INK,
    LABEL_CHARACTERS,
    STYLE,
    RowsChart,
    address,
    finished_lines,
    line_axes,
    rows_chart,
)

# The axes of the grid that are drawn as sweeps, with the label of each x axis.
SWEEPS = {
    "batch_size": "Time for a batch, ms",
    "max_length": "Mean length after truncation, tokens",
    "threads": "CPU threads",
}
MOST_LINES = 8


def engine_words(name: str) -> str:
    return ENGINE_TRAITS[name].message


def timed(rows: Sequence[InferenceRow]) -> list[TimedRow]:
    return [TimedRow(**vars(row)) for row in rows if row.status == "ok"]


def _by_engine(rows: Sequence[TimedRow]) -> list[list[TimedRow]]:
    return grouped(rows, lambda row: (row.model, row.engine, row.dtype))


def each_at_its_best(rows: Sequence[TimedRow]) -> list[TimedRow]:
    """Each engine in each dtype or, if those would not fit one chart, in its quickest."""
    groups = _by_engine(rows)
    if len(groups) > bars_to_a_page(rows):
        groups = grouped(rows, lambda row: (row.model, row.engine))
    return [max(same, key=lambda row: row.tokens_per_s) for same in groups]


def bars_to_a_page(rows: Sequence[TimedRow]) -> int:
    """So that two charts fit on one page, however many lines a name takes."""
    return 18 // (1 + (max(len(row.model) for row in rows) + 20) // LABEL_CHARACTERS)


@matplotlib.rc_context(STYLE)
def throughput(rows: Sequence[TimedRow], colours: Mapping[str, str]) -> RowsChart:
    labels = [f"{row.model}, {setting(row, rows)}" for row in rows]
    if len({row.batch_size for row in rows}) > 1:
        labels = [f"{text}, batch {row.batch_size}" for text, row in zip(labels, rows, strict=True)]
    axes, chart = rows_chart(labels)
    for place, row in enumerate(rows):
        colour = colours[row.model]
        fill, hatch = ("white", "////") if row.engine == PLAIN_ENGINE else (colour, "")
        axes.barh(place, row.tokens_per_s, 0.7, color=fill, edgecolor=colour, hatch=hatch)
        if row.seconds_low and row.seconds_high:
            ends = [row.tokens / row.seconds_high, row.tokens / row.seconds_low]
            axes.plot(ends, [place, place], "|-", color=INK, linewidth=1, markersize=4)
    # One very wide interval must not squeeze every bar into a corner.
    axes.set_xlim(0, min(axes.get_xlim()[1], 2 * max(row.tokens_per_s for row in rows)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel("Tokens per second")
    return chart._replace(address=address(axes))


def swept(rows: Sequence[TimedRow], axis: str) -> list[list[TimedRow]]:
    """One line for each model, engine and dtype, through its best row at each value of `axis`."""
    lines = [
        [_best(same) for same in grouped(own, lambda row: row.settings[axis])]
        for own in _by_engine(rows)
    ]
    quickest = sorted(lines, key=lambda line: _best(line).rows_per_s)[-MOST_LINES:]
    lines = [line for line in lines if line in quickest]
    return lines if any(len(line) > 1 for line in lines) else []


def best_and_worst(lines: Sequence[Sequence[TimedRow]]) -> tuple[TimedRow, TimedRow]:
    """The extremes of the quickest line that has more than one point."""
    line = max((line for line in lines if len(line) > 1), key=lambda line: _best(line).rows_per_s)
    return _best(line), min(line, key=lambda row: row.rows_per_s)


def _best(rows: Sequence[TimedRow]) -> TimedRow:
    return max(rows, key=lambda row: row.rows_per_s)


def _x(row: TimedRow, axis: str) -> float:
    if axis == "batch_size":
        return row.batch_ms
    return row.tokens / row.rows if axis == "max_length" else row.threads or 0


@matplotlib.rc_context(STYLE)
def sweep(lines: Sequence[Sequence[TimedRow]], axis: str, colours: Mapping[str, str]) -> str:
    labels = [f"{line[0].engine}, {line[0].dtype}" for line in lines]
    axes, markers = line_axes(labels)
    for line, label in zip(lines, labels, strict=True):
        rows = sorted(line, key=lambda row: _x(row, axis))
        points = [(_x(row, axis), row.rows_per_s) for row in rows]
        colour = colours[rows[0].model]
        axes.plot(*zip(*points, strict=True), marker=markers[label], color=colour, lw=0.9, ms=4)
        if axis == "batch_size":
            for row, point in zip(rows, points, strict=True):
                text = str(row.batch_size)
                axes.annotate(text, point, xytext=(3, 3), textcoords="offset points", fontsize=6.5)
    if axis == "batch_size":
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=30))
        axes.xaxis.set_minor_formatter(NullFormatter())
    if axis == "threads":
        axes.set_xticks(sorted({_x(row, axis) for line in lines for row in line}))
    axes.set(xlabel=SWEEPS[axis], ylabel="Rows per second")
    return finished_lines(axes)
