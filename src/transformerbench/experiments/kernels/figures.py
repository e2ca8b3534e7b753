"""GPT-2's versions as a ladder, and the curves of the networks and SAXPY."""

import math
from collections.abc import Sequence
from operator import itemgetter

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, NullLocator

from transformerbench.reporting.figures import INK, PALETTE, STYLE, WIDTH_INCHES, Row, address
from transformerbench.reporting.tables import grouped

STYLES = {
    "plain": {"color": PALETTE[1], "marker": "s"},
    "tiled": {"color": PALETTE[0], "marker": "o"},
    "pytorch": {"color": INK, "marker": "^", "ls": "--"},
    "graph": {"color": PALETTE[6], "marker": "v", "ls": ":"},
}
ACROSS = 3
PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:,.10g}")


@matplotlib.rc_context(STYLE)
def ladder(timed: Sequence[Row], colour: str) -> str:
    lengths = grouped(timed, itemgetter("tokens"))[-ACROSS:]
    figure = Figure(figsize=(WIDTH_INCHES, 1.8), layout="constrained")
    panels = figure.subplots(1, len(lengths), sharex=True, sharey=True, squeeze=False)[0]
    for axes, rows in zip(panels, lengths, strict=True):
        fills = ["#bbbbbb" if row["version"] == "pytorch" else colour for row in rows]
        rates = [row["gflops_per_s"] for row in rows]
        bars = axes.barh([row["version"] for row in rows], rates, 0.7, color=fills)
        axes.bar_label(
            bars,
            [f"{rate:,.3g}" if rate < 999 else f"{rate:,.0f}" for rate in rates],
            padding=2,
            fontsize=7,
        )
        if rows[0]["matrix_share"]:
            axes.axvline(rates[0] / rows[0]["matrix_share"], color=INK, ls="--", lw=0.8, zorder=0)
        axes.set_xlabel(f"GFLOP/s at {rows[0]['tokens']:,} tokens")
    panels[0].invert_yaxis()
    panels[0].set_xlim(0, 1.15 * panels[0].get_xlim()[1])
    return address(panels[0])


@matplotlib.rc_context(STYLE)
def curves(groups: Sequence[Sequence[Row]]) -> str:
    """One panel for each group, which is a depth and batch size, or SAXPY."""
    down = math.ceil(len(groups) / ACROSS)
    figure = Figure(figsize=(WIDTH_INCHES, 0.3 + 1.65 * down), layout="constrained")
    for place, rows in enumerate(groups, 1):
        axes, first = figure.add_subplot(down, min(ACROSS, len(groups)), place), rows[0]
        axis = "size" if "size" in first else "width"
        for line in grouped(rows, itemgetter("implementation")):
            name = line[0]["implementation"]
            points = [(row[axis], 1e6 * row["seconds"]) for row in line]
            style = STYLES[name.rpartition("_")[2]]
            axes.loglog(*zip(*points, strict=True), label=name, lw=0.9, ms=3, **style)
        title = (
            "SAXPY" if "size" in first else f"Depth {first['depth']}, batch {first['batch_size']:,}"
        )
        axes.set_title(title, fontsize=8)
        axes.set(xlabel=axis.capitalize(), ylabel="A call, µs" * (place % ACROSS == 1))
        sizes = sorted({row[axis] for row in rows})
        axes.set_xticks(sizes[:: math.ceil(len(sizes) / (3 if "size" in first else 4))])
        axes.xaxis.set_minor_locator(NullLocator())
        low, high = axes.get_ylim()
        axes.set_ylim(
            10 ** math.floor(math.log10(low)), max(high, 10 ** math.ceil(math.log10(low)))
        )
        for each in (axes.xaxis, axes.yaxis):
            each.set_major_formatter(PLAIN_NUMBER)
            each.set_minor_formatter(NullFormatter())
        axes.grid(color="#eeeeee")
    keys = figure.axes[0].get_legend_handles_labels()
    figure.legend(*keys, loc="outside upper center", ncols=4, frameon=False)
    return address(figure.axes[0])
