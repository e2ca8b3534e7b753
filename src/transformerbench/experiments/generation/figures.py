"""Generation speed by the length of the prompt."""

from collections.abc import Mapping, Sequence
from operator import itemgetter

import matplotlib

from transformerbench.reporting.figures import (
    INK,
    STYLE,
    Row,
    finished_lines,
    line_axes,
)
from transformerbench.reporting.tables import grouped


@matplotlib.rc_context(STYLE)
def generation(timed: Sequence[Row], colours: Mapping[str, str]) -> str:
    lines = grouped(timed, itemgetter("engine", "dtype"))
    labels = [f"{line[0]['engine']}, {line[0]['dtype']}" for line in lines]
    axes, markers = line_axes(labels)
    for label, line in zip(labels, lines, strict=True):
        line = sorted(line, key=itemgetter("prompt_tokens"))
        values = ([row[key] for row in line] for key in ("prompt_tokens", "tokens_per_s"))
        axes.plot(
            *values,
            marker=markers[label],
            color=colours[line[0]["model"]],
            lw=0.9,
            ms=4,
        )
    limits = {row["dtype"]: row["limit_tokens_per_s"] for row in timed if row["limit_tokens_per_s"]}
    for dtype, limit in limits.items():
        axes.axhline(limit, color=INK, linestyle="--", lw=0.8)
        place = {
            "xycoords": ("axes fraction", "data"),
            "xytext": (0, -9),
            "textcoords": "offset points",
        }
        axes.annotate(f"bandwidth limit, {dtype}", (0.01, limit), fontsize=7, **place)  # type: ignore[arg-type]
    axes.set_xticks(sorted({row["prompt_tokens"] for row in timed}))
    axes.set(xlabel="Prompt, tokens", ylabel="Tokens per second")
    return finished_lines(axes)
