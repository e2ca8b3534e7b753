"""What the profiles' templates draw with: the roofline, the outline, and each group's look."""

from collections.abc import Iterable, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from transformerbench.experiments.profile.analysis import (
    ProfileRow,
    RooflineRow,
    TraceRow,
)
from transformerbench.reporting.figures import INK, STYLE, WIDTH_INCHES, address
from transformerbench.traces import topdown
from transformerbench.traces.groups import GROUPS

# Paul Tol's muted colours, so that no group looks like a model. The marks tell them apart in grey.
_COLOURS = "#332288 #117733 #CC6677 #999933 #882255 #44AA99 #88CCEE #AA4499 #777777"
COLOURS = dict(zip(GROUPS, _COLOURS.split(), strict=True))
MARKS = dict(zip(GROUPS, "os^vDP<>X", strict=True))
MARGIN = 3  # times, around all that is drawn
outline = topdown.outline


def of_profile(rows: Iterable[TraceRow], profile: ProfileRow) -> list[TraceRow]:
    """Two names for one model or dataset share a trace, and each has its own rows."""
    key = profile.trace, profile.model, profile.dataset
    return [
        row for row in rows if (row.trace, row.model, row.dataset) == key and row.status == "ok"
    ]


def points(groups: Sequence[RooflineRow]) -> list[RooflineRow]:
    return [row for row in groups if row.gflops_per_s]


@matplotlib.rc_context(STYLE)
def roofline(profile: ProfileRow, groups: Sequence[RooflineRow]) -> str:
    axes = Figure(figsize=(WIDTH_INCHES, 1.9)).add_axes((0.125, 0.2, 0.635, 0.77))
    peak, bandwidth = profile.ceiling_gflops_per_s, profile.ceiling_gb_per_s
    assert peak and bandwidth
    ridge, drawn = peak / bandwidth, points(groups)
    intensities = [row.flops_per_byte or 0 for row in drawn]
    throughputs = [row.gflops_per_s or 0 for row in drawn]
    left, right = min([ridge, *intensities]) / MARGIN, max([ridge, *intensities]) * MARGIN
    axes.plot(
        [left, ridge, right],
        [left * bandwidth, peak, peak],
        color=INK,
        linestyle="-" if profile.ceilings == "measured" else "--",
        label=f"{profile.ceilings} peak",
    )
    for row, x, y in zip(drawn, intensities, throughputs, strict=True):
        marker, colour = MARKS[row.group], COLOURS[row.group]
        axes.plot(x, y, ls="", ms=6.5, alpha=0.85, marker=marker, color=colour, label=row.group)
    heights = [peak, left * bandwidth, *throughputs]
    axes.set(xscale="log", yscale="log", xlabel="FLOPs per byte", ylabel="GFLOP/s")
    axes.set(xlim=(left, right), ylim=(min(heights) / 2, max(heights) * 2))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(numticks=12))
        axis.set_major_formatter("{x:,.10g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#dddddd")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return address(axes)
