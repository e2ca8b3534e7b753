"""Inference's figures: throughput, and sweeps along one axis of the grid."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import matplotlib
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from transformerbench.recommend.speed import setting
from transformerbench.reporting.figures import (
    INK,
    LABEL_CHARACTERS,
    STYLE,
    Row,
    RowsChart,
    address,
    finished_lines,
    line_axes,
    rows_chart,
)
from transformerbench.reporting.tables import grouped

AXES = ("batch_size", "max_length", "threads")
X_LABELS = {
    "batch_size": "Time for a batch, ms",
    "max_length": "Mean length after cutting, tokens",
    "threads": "CPU threads",
}
MOST_LINES = 8


def each_at_its_best(timed: Sequence[Row]) -> list[Row]:
    kinds = grouped(timed, itemgetter("model", "engine", "dtype"))
    return [max(own, key=itemgetter("tokens_per_s")) for own in kinds]


def bars_to_a_page(timed: Sequence[Row]) -> int:
    """So that two charts fit on one, however many lines a name takes."""
    return 18 // (1 + (max(len(row["model"]) for row in timed) + 20) // LABEL_CHARACTERS)


def swept(timed: Sequence[Row], axis: str) -> list[list[Row]]:
    """One line for each model, engine and dtype, through its best row at each value of `axis`."""
    lines = [
        [max(same, key=itemgetter("rows_per_s")) for same in grouped(own, itemgetter(axis))]
        for own in grouped(timed, itemgetter("model", "engine", "dtype"))
    ]
    quickest = sorted(lines, key=lambda line: max(row["rows_per_s"] for row in line))[-MOST_LINES:]
    lines = [line for line in lines if line in quickest]
    return lines if any(line[1:] for line in lines) else []


def _x(row: Row, axis: str) -> float:
    values = {"batch_size": row["batch_ms"], "max_length": row["tokens"] / row["rows"]}
    return float(values[axis] if axis in values else row["threads"])


@matplotlib.rc_context(STYLE)
def sweep(lines: Sequence[Sequence[Row]], axis: str, colours: Mapping[str, str]) -> str:
    labels = [f"{line[0]['engine']}, {line[0]['dtype']}" for line in lines]
    axes, markers = line_axes(labels)
    for label, line in zip(labels, lines, strict=True):
        line = sorted(line, key=lambda row: _x(row, axis))
        points = [(_x(row, axis), row["rows_per_s"]) for row in line]
        axes.plot(
            *zip(*points, strict=True),
            marker=markers[label],
            color=colours[line[0]["model"]],
            lw=0.9,
            ms=4,
        )
        for row, point in zip(line, points, strict=True) if axis == "batch_size" else []:
            axes.annotate(
                str(row["batch_size"]),
                point,
                xytext=(3, 3),
                textcoords="offset points",
                fontsize=6.5,
            )
    if axis == "batch_size":
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=30))
        axes.xaxis.set_minor_formatter(NullFormatter())
    if axis == "threads":
        axes.set_xticks(sorted({row["threads"] for line in lines for row in line}))
    axes.set(xlabel=X_LABELS[axis], ylabel="Rows per second")
    return finished_lines(axes)


@matplotlib.rc_context(STYLE)
def throughput(rows: Sequence[Row], colours: Mapping[str, str]) -> RowsChart:
    batches = len({row["batch_size"] for row in rows}) > 1
    axes, chart = rows_chart(
        [f"{r['model']}, {setting(r, rows)}" + f", batch {r['batch_size']}" * batches for r in rows]
    )
    for place, row in enumerate(rows):
        colour, plain = colours[row["model"]], row["engine"] == "padded"
        fill = "white" if plain else colour
        axes.barh(
            place, row["tokens_per_s"], 0.7, color=fill, edgecolor=colour, hatch="////" * plain
        )
        if row["seconds_low"]:
            ends = [row["tokens"] / row[end] for end in ("seconds_high", "seconds_low")]
            axes.plot(ends, [place, place], "|-", color=INK, linewidth=1, markersize=4)
    # One wild interval must not squeeze every bar into a corner.
    axes.set_xlim(0, min(axes.get_xlim()[1], 2 * max(row["tokens_per_s"] for row in rows)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel("Tokens per second")
    return chart._replace(address=address(axes))
