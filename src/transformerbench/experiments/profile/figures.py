"""The roofline figure, and the colour and mark of each group of operators."""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from transformerbench.reporting.figures import INK, STYLE, WIDTH_INCHES, Row, address
from transformerbench.traces.groups import GROUPS

# Paul Tol's muted colours, so that no group looks like a model. The marks tell them apart in grey.
_COLOURS = "#332288 #117733 #CC6677 #999933 #882255 #44AA99 #88CCEE #AA4499 #777777"
COLOURS = dict(zip(GROUPS, _COLOURS.split(), strict=True))
MARKS = dict(zip(GROUPS, "os^vDP<>X", strict=True))
MARGIN = 3  # times, around all that is drawn


def points(groups: Sequence[Row]) -> list[Row]:
    return [row for row in groups if row["gflops_per_s"]]


@matplotlib.rc_context(STYLE)
def figure(profile: Row, groups: Sequence[Row]) -> str:
    axes = Figure(figsize=(WIDTH_INCHES, 1.9)).add_axes((0.125, 0.2, 0.635, 0.77))
    peak, bandwidth = profile["ceiling_gflops_per_s"], profile["ceiling_gb_per_s"]
    ridge, drawn = peak / bandwidth, points(groups)
    across = [ridge, *(row["flops_per_byte"] for row in drawn)]
    left, right = min(across) / MARGIN, max(across) * MARGIN
    axes.plot(
        [left, ridge, right],
        [left * bandwidth, peak, peak],
        color=INK,
        linestyle="-" if profile["ceilings"] == "measured" else "--",
        label=f"{profile['ceilings']} ceiling",
    )
    for row in drawn:
        look = {
            "marker": MARKS[row["group"]],
            "color": COLOURS[row["group"]],
            "label": row["group"],
        }
        axes.plot(row["flops_per_byte"], row["gflops_per_s"], ls="", ms=6.5, alpha=0.85, **look)
    rates = [peak, left * bandwidth, *(row["gflops_per_s"] for row in drawn)]
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(min(rates) / 2, max(rates) * 2))
    axes.set(xlabel="FLOPs per byte", ylabel="GFLOP/s")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(numticks=12))
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="#dddddd")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return address(axes)


def of_profile(rows: Iterable[dict[str, Any]], profile: dict[str, Any]) -> list[dict[str, Any]]:
    """Two names for one model or dataset share a trace, and each has its own rows."""
    key = itemgetter("trace", "model", "dataset")
    return [row for row in rows if key(row) == key(profile) and row["status"] == "ok"]
