"""The frontier's figures. What is measured is solid and filled; what is predicted never is."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, MaxNLocator

from transformerbench.experiments.frontier.analysis import what_fits
from transformerbench.experiments.frontier.tables import EpochRow, FrontierRow, GpuRow
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.figures import (
    INK,
    STYLE,
    WIDTH_INCHES,
    RowsChart,
    address,
    rows_chart,
    varies,
)
from transformerbench.wording import duration, figure

PANELS_ACROSS = 3
MAX_TICKS = 6
WIDE_RANGE = 5  # beyond it, axes are logarithmic, where a frontier is nearly straight
GREY = "#bbbbbb"
LINE_STYLES: dict[str, dict[str, Any]] = {
    "measured": {"linestyle": "-", "lw": 1.3},
    "predicted": {"linestyle": (0, (3, 2)), "lw": 0.9, "markerfacecolor": "white"},
}
FITS: dict[str, Any] = {"marker": "o", "markersize": 4, "zorder": 3}
FAILS: dict[str, Any] = {"marker": "^", "markersize": 4, "color": INK}
PREDICTED_BAR: dict[str, Any] = {"facecolor": "white", "hatch": "..", "linestyle": (0, (3, 2))}


def caption(rows: Sequence[FrontierRow]) -> str:
    """The finding of one target's panel."""
    return f"{rows[0].source.capitalize()} to fit on {rows[0].place}: {what_fits(rows)}."


def differing(row: EpochRow, rows: Sequence[EpochRow]) -> list[str]:
    """The parts of `row`'s workload in which the rows differ."""
    words = []
    if any(other.dtype != row.dtype for other in rows):
        words.append(row.dtype)
    if any(other.attention != row.attention for other in rows):
        words.append(row.attention)
    if row.gradient_checkpointing and not all(other.gradient_checkpointing for other in rows):
        words.append("checkpointing")
    if any(other.weights != row.weights for other in rows):
        words.append(f"{row.weights} weights")
    if row.lora_rank and any(other.lora_rank != row.lora_rank for other in rows):
        words.append(f"LoRA rank {row.lora_rank}")
    return words


def comparable(timed: Sequence[EpochRow]) -> list[EpochRow]:
    """The epochs of the setting that fits on most GPUs, and is fastest among those."""
    by_time = sorted(timed, key=lambda row: row.seconds or math.inf)
    settings = grouped(by_time, lambda row: (row.workload, row.engine, row.batch_size))
    return max(settings, key=len)


def worth_drawing(targets: Sequence[Sequence[FrontierRow]]) -> list[Sequence[FrontierRow]]:
    """Those on which the batch size changes what fits. What was measured comes first."""
    sloping = [
        rows
        for rows in targets
        if any(varies(r.longest_fit for r in own) for own in grouped(rows, lambda r: r.source))
    ]
    return sorted(sloping, key=lambda rows: not rows[0].device)


@matplotlib.rc_context(STYLE)
def lines(targets: Sequence[Sequence[FrontierRow]], colour: str) -> str:
    """One panel for each target's rows, with the lengths that fit and those that fail."""
    across = 2 if len(targets) in (1, 2, 4) else PANELS_ACROSS
    down = math.ceil(len(targets) / across)
    height = 0.3 + 1.75 * down
    margins = {"left": 0.09, "right": 0.98, "top": 1 - 0.5 / height, "bottom": 0.4 / height}
    drawing = Figure(figsize=(WIDTH_INCHES, height))
    grid = drawing.subplots(
        down, across, sharey=True, squeeze=False, gridspec_kw=margins | {"hspace": 0.5}
    )
    for axes, rows in zip(grid.flat, targets, strict=False):
        _panel(axes, sorted(rows, key=lambda row: row.batch_size), colour)
    for axes in grid.flat[len(targets) :]:
        axes.set_visible(False)
    for axes in grid.flat[max(0, len(targets) - across) :]:
        axes.set_xlabel("Batch size")
    for axes in grid[:, 0]:
        axes.set_ylabel("Length, tokens")
    shown = [row for rows in targets for row in rows]
    sizes = [row.batch_size for row in shown]
    first, top = grid[0, 0], max(row.longest_searched or 0 for row in shown)
    first.set_ylim(0, 1.08 * top)
    if max(sizes) > WIDE_RANGE * min(sizes):
        first.set_yscale("symlog", linthresh=1, linscale=0.3)
        first.set_ylim(min(row.longest_fit or 0 for row in shown) / 1.6, 1.4 * top)
        first.yaxis.set_major_locator(FixedLocator([0, *(4**n // 2 for n in range(1, 12))]))
        first.yaxis.set_major_formatter("{x:,.0f}")
    keys = [
        Line2D([], [], label=f"{verb}, {source}", **LINE_STYLES[source], **look)
        for source in dict.fromkeys(row.source for row in shown)
        for verb, look in (("fits", FITS | {"color": colour}), ("fails", FAILS))
    ]
    drawing.legend(handles=keys, loc="upper center", ncols=4, frameon=False, handlelength=3)
    return address(first)


def _panel(axes: Axes, rows: Sequence[FrontierRow], colour: str) -> None:
    for own in grouped(rows, lambda row: row.source):
        look, sizes = LINE_STYLES[own[0].source], [row.batch_size for row in own]
        fails = [row.shortest_failure or math.nan for row in own]
        # A predicted failure is one token past the fit, so it is drawn large enough to show.
        behind: dict[str, Any] = {"markersize": 8} if own[0].source == "predicted" else {}
        axes.plot(sizes, fails, **look, **FAILS | behind)
        axes.plot(sizes, [row.longest_fit or 0 for row in own], color=colour, **look, **FITS)
    first = rows[0]
    axes.axhline(first.longest_searched or 0, color=GREY, lw=0.8, zorder=1)
    title = f"{first.target}, {first.capacity_mib:,.0f} MiB".removeprefix("NVIDIA ")
    if first.budgeted:
        title += " budget"
    axes.set_title(title, fontsize=8, parse_math=False)
    if sizes[-1] > WIDE_RANGE * sizes[0]:
        axes.set_xscale("log")
    ticks = sizes[:: math.ceil(len(sizes) / MAX_TICKS)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.margins(x=0.08)
    axes.grid(color="#eeeeee")


@matplotlib.rc_context(STYLE)
def gpus(rows: Sequence[GpuRow]) -> RowsChart:
    """Each GPU's release date, memory and FLOP/s, in one dtype."""
    rows = sorted(rows, key=lambda row: (not row.released, row.released or ""))
    dates, chart = rows_chart([row.gpu for row in rows], least_row_inches=0.3)
    left, bottom, width, height = dates.get_position().bounds
    dates.set_position((left, bottom, 0.3 * width, height))
    memory, tflops = (
        dates.figure.add_axes((left + start * width, bottom, share * width, height), sharey=dates)
        for start, share in ((0.35, 0.25), (0.65, 0.38))
    )
    years = []
    for at, row in enumerate(rows):
        if row.released:
            year, month = map(int, row.released.split("-"))
            years.append(year + (month - 0.5) / 12)
            dates.plot(years[-1], at, "D", color=INK, markersize=4)
            _label(dates, row.released, years[-1], at)
        gib = row.capacity_mib / 1024
        memory.barh(at, gib, 0.6, color=GREY)
        _label(memory, figure(gib), gib, at)
        advertised, delivered = row.advertised_tflops, row.delivered_tflops
        if advertised and delivered:
            _bar_pair(tflops, at, advertised, delivered, INK)
            _label(tflops, figure(advertised), advertised, at - 0.2)
            _label(tflops, f"{figure(delivered)} {row.basis}", delivered, at + 0.2)
    if years:
        span = max(years) - min(years) + 2
        dates.set_xlim(min(years) - 0.5, max(years) + 0.55 * span)
    dates.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    dates.xaxis.set_major_formatter("{x:.0f}")
    dates.set_xlabel("Released")
    memory.set(xlabel="Usable memory, GiB", xlim=(0, 1.3 * memory.get_xlim()[1]))
    tflops.set(xlabel=f"{rows[0].dtype} TFLOPS: advertised, delivered")
    tflops.set_xlim(0, 1.35 * tflops.get_xlim()[1])
    return chart._replace(address=address(dates))


@matplotlib.rc_context(STYLE)
def epochs(rows: Sequence[EpochRow], colour: str) -> RowsChart:
    """Each GPU's predicted time with its range, under the time at its advertised FLOP/s."""
    axes, chart = rows_chart([row.gpu for row in rows], least_row_inches=0.3)
    for at, row in enumerate(rows):
        advertised, predicted = row.advertised_seconds or 0, row.seconds or 0
        _bar_pair(axes, at, advertised, predicted, colour)
        ends = [row.seconds_low or 0, row.seconds_high or 0]
        axes.plot(ends, [at + 0.2] * 2, "|-", color=INK, lw=0.8, markersize=3)
        _label(axes, duration(advertised), advertised, at - 0.2)
        _label(axes, f"{duration(predicted)}, {row.basis}", ends[1], at + 0.2)
    axes.set(xlabel="Seconds", xlim=(0, 1.25 * max(row.seconds_high or 0 for row in rows)))
    axes.xaxis.set_major_formatter("{x:,g}")
    keys = [
        Patch(color=GREY, label="at the advertised FLOP/s"),
        Patch(edgecolor=colour, label="predicted", **PREDICTED_BAR),
    ]
    axes.figure.legend(
        handles=keys, loc="lower right", ncols=2, frameon=False, borderaxespad=0, fontsize=7
    )
    axes.xaxis.label.set(x=0.2)
    return chart._replace(address=address(axes))


def _bar_pair(axes: Axes, at: int, advertised: float, delivered: float, colour: str) -> None:
    axes.barh(at - 0.2, advertised, 0.36, color=GREY)
    axes.barh(at + 0.2, delivered, 0.36, edgecolor=colour, lw=0.7, **PREDICTED_BAR)


def _label(axes: Axes, text: str, x: float, y: float) -> None:
    axes.annotate(text, (x, y), xytext=(4, 0), textcoords="offset points", va="center", fontsize=7)
