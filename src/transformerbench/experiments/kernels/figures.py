"""The FLOP/s of each version of GPT-2 in C, and the time of a network or SAXPY by its size."""

import math
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator

from transformerbench.experiments.kernels.feedforward_analysis import ImplementationRow
from transformerbench.experiments.kernels.gpt2_analysis import Gpt2Row
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.figures import INK, PALETTE, STYLE, WIDTH_INCHES, address

# By the last word of an implementation's name.
LINE_STYLES = {
    "plain": {"color": PALETTE[1], "marker": "s"},
    "tiled": {"color": PALETTE[0], "marker": "o"},
    "pytorch": {"color": INK, "marker": "^", "ls": "--"},
    "graph": {"color": PALETTE[6], "marker": "v", "ls": ":"},
}
PANELS_ACROSS = 3


@matplotlib.rc_context(STYLE)
def versions(timed: Sequence[Gpt2Row], colour: str) -> str:
    """One panel for each of the last lengths of prompt, with the peak as a dashed line."""
    lengths = grouped(timed, lambda row: row.tokens)[-PANELS_ACROSS:]
    figure = Figure(figsize=(WIDTH_INCHES, 1.8), layout="constrained")
    panels = figure.subplots(1, len(lengths), sharex=True, sharey=True, squeeze=False)[0]
    for axes, rows in zip(panels, lengths, strict=True):
        fills = ["#bbbbbb" if row.version == "pytorch" else colour for row in rows]
        gflops = [row.gflops_per_s or 0 for row in rows]
        bars = axes.barh([row.version for row in rows], gflops, 0.7, color=fills)
        labels = [f"{value:,.3g}" if value < 999 else f"{value:,.0f}" for value in gflops]
        axes.bar_label(bars, labels, padding=2, fontsize=7)
        if rows[0].matrix_share:
            axes.axvline(gflops[0] / rows[0].matrix_share, color=INK, ls="--", lw=0.8, zorder=0)
        axes.set_xlabel(f"GFLOP/s at {rows[0].tokens:,} tokens")
    panels[0].invert_yaxis()
    panels[0].set_xlim(0, 1.15 * panels[0].get_xlim()[1])
    return address(panels[0])


@matplotlib.rc_context(STYLE)
def curves(groups: Sequence[Sequence[ImplementationRow]]) -> str:
    """One panel for each group, which is a depth and batch size, or SAXPY."""
    down, across = math.ceil(len(groups) / PANELS_ACROSS), min(PANELS_ACROSS, len(groups))
    figure = Figure(figsize=(WIDTH_INCHES, 0.3 + 1.65 * down), layout="constrained")
    for index, rows in enumerate(groups):
        axes, first = figure.add_subplot(down, across, index + 1), rows[0]
        for line in grouped(rows, lambda row: row.implementation):
            name = line[0].implementation
            points = [(row.axis_value, 1e6 * row.seconds) for row in line if row.seconds]
            style = LINE_STYLES[name.rpartition("_")[2]]
            axes.loglog(*zip(*points, strict=True), label=name, lw=0.9, ms=3, **style)
        title = "SAXPY" if first.size else f"Depth {first.depth}, batch {first.batch_size:,}"
        axes.set_title(title, fontsize=8)
        axes.set_xlabel(first.axis.capitalize())
        if index % PANELS_ACROSS == 0:
            axes.set_ylabel("Time per call, µs")
        sizes = sorted({row.axis_value for row in rows})
        axes.set_xticks(sizes[:: math.ceil(len(sizes) / (3 if first.size else 4))])
        axes.xaxis.set_minor_locator(NullLocator())
        low, high = axes.get_ylim()
        power = math.log10(low)
        axes.set_ylim(10 ** math.floor(power), max(high, 10 ** math.ceil(power)))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,.10g}")
            axis.set_minor_formatter(NullFormatter())
        axes.grid(color="#eeeeee")
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside upper center", ncols=4, frameon=False)
    return address(figure.axes[0])
