"""Step time and memory by the number of processes."""

from collections.abc import Sequence
from operator import itemgetter

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from transformerbench.reporting.figures import INK, MARKERS, STYLE, WIDTH_INCHES, Row, address
from transformerbench.reporting.tables import grouped

PANELS = {"step_seconds": "A step, s", "peak_mib": "Peak of a process, MiB"}


@matplotlib.rc_context(STYLE)
def figure(timed: Sequence[Row], colour: str) -> str:
    single = [row for row in timed if row["processes"] == 1]
    lines = grouped((row for row in timed if row["processes"] > 1), itemgetter("strategy"))
    counts = sorted({row["processes"] for row in timed})
    whole = Figure(figsize=(WIDTH_INCHES, 2.0), layout="constrained")
    panels = whole.subplots(1, 2)
    for axes, (column, label) in zip(panels, PANELS.items(), strict=True):
        for line, marker in zip(lines, MARKERS, strict=False):
            rows = sorted([*single, *line], key=itemgetter("processes"))
            values = ([row[key] for row in rows] for key in ("processes", column))
            style = {"color": colour, "lw": 0.8, "mfc": "white", "ms": 4.5}
            axes.plot(*values, marker=marker, label=line[0]["strategy"], **style)
        axes.set(xlabel="Processes", ylabel=label, xticks=counts)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.grid(color="#eeeeee")
    for row in single:
        ideal = [row["step_seconds"] / count for count in counts]
        panels[0].plot(counts, ideal, "--", color=INK, lw=0.8, label="ideal")
    whole.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return address(panels[0])
