"""p99 against the rate of requests. What is measured is solid and filled."""

from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.ticker import LogLocator, NullFormatter

from transformerbench.experiments.serving.analysis import TrialRow
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.answer.capacity import CapacityRow
from transformerbench.reporting.figures import INK, STYLE, address, line_axes

LOOKS: dict[str, dict[str, Any]] = {
    "measured": {"linestyle": "-", "lw": 1.5},
    "predicted": {"linestyle": (0, (3, 2)), "lw": 0.9, "markerfacecolor": "white"},
}
GUIDE: dict[str, Any] = {"color": INK, "lw": 0.8}
MOST_OVER_LIMIT = 20  # times; an overloaded queue grows without bound


def _label(row: TrialRow) -> str:
    return f"{row.target}, {row.source}"


@matplotlib.rc_context(STYLE)
def latency(trials: Sequence[TrialRow], asked: CapacityRow, colour: str) -> str:
    shown = [row for row in trials if row.stage != "search" and row.p99_ms]
    axes, markers = line_axes(map(_label, shown))
    keys = []
    for line in grouped(shown, _label):
        label = _label(line[0])
        look: dict[str, Any] = LOOKS[line[0].source] | {"marker": markers[label], "color": colour}
        points = sorted((row.requests_per_second, row.p99_ms) for row in line)
        keys += axes.plot(*zip(*points, strict=True), label=label, ms=4, **look)
    keys += [
        axes.axhline(asked.asked_p99_ms, label="your limit", **GUIDE),
        axes.axvline(asked.asked_requests_per_second, label="your traffic", linestyle=":", **GUIDE),
    ]
    legend = axes.legend(handles=keys, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xscale="log", yscale="log", xlabel="Requests a second", ylabel="p99 latency, ms")
    lowest = min(row.p99_ms for row in shown if row.p99_ms)
    highest = min(max(row.p99_ms or 0 for row in shown), MOST_OVER_LIMIT * asked.asked_p99_ms)
    axes.set_ylim(lowest / 1.5, 1.5 * max(highest, asked.asked_p99_ms))
    for axis, (low, high) in ((axes.xaxis, axes.get_xlim()), (axes.yaxis, axes.get_ylim())):
        multiples = (1, 2, 5) if high < 300 * low else (1,)
        axis.set_major_locator(LogLocator(subs=multiples, numticks=30))
        axis.set_major_formatter("{x:,.10g}")
        axis.set_minor_formatter(NullFormatter())
    return address(axes)
