"""Step time and memory by the number of processes."""

from collections.abc import Callable, Sequence

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from transformerbench.experiments.scaling.analysis import ScalingRow
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.figures import INK, MARKERS, STYLE, WIDTH_INCHES, address

PANELS: dict[str, Callable[[ScalingRow], float | None]] = {
    "Step time, s": lambda row: row.step_seconds,
    "Peak MiB per process": lambda row: row.peak_mib,
}


@matplotlib.rc_context(STYLE)
def time_and_memory(timed: Sequence[ScalingRow], colour: str) -> str:
    single = [row for row in timed if row.processes == 1]
    lines = grouped((row for row in timed if row.processes > 1), lambda row: row.strategy)
    counts = sorted({row.processes for row in timed})
    figure = Figure(figsize=(WIDTH_INCHES, 2.0), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, (label, value) in zip(panels, PANELS.items(), strict=True):
        for line, marker in zip(lines, MARKERS, strict=False):
            rows = sorted([*single, *line], key=lambda row: row.processes)
            points = [(row.processes, value(row)) for row in rows]
            style = {"color": colour, "lw": 0.8, "mfc": "white", "ms": 4.5}
            axes.plot(*zip(*points, strict=True), marker=marker, label=line[0].strategy, **style)
        axes.set(xlabel="Processes", ylabel=label, xticks=counts)
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axes.grid(color="#eeeeee")
    if single and (seconds := single[0].step_seconds):
        ideal = [seconds / count for count in counts]
        panels[0].plot(counts, ideal, "--", color=INK, lw=0.8, label="ideal")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return address(panels[0])
