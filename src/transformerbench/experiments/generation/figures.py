"""Generation speed by the length of the prompt."""

from collections.abc import Mapping, Sequence

import matplotlib

from transformerbench.engines.generation_traits import GENERATOR_TRAITS
from transformerbench.experiments.generation.analysis import GenerationRow
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.figures import INK, STYLE, finished_lines, line_axes

FLAT = 1.15  # a line's highest point over its lowest


def _label(row: GenerationRow) -> str:
    return f"{row.engine}, {row.dtype}"


def with_fixed_cache(rows: Sequence[GenerationRow]) -> list[str]:
    return sorted({row.engine for row in rows if GENERATOR_TRAITS[row.engine].fixed_cache})


def worth_drawing(timed: Sequence[GenerationRow]) -> bool:
    """Whether any line is more than a point, and is not flat."""
    lines = ([row.tokens_per_s or 0 for row in line] for line in grouped(timed, _label))
    return any(max(speeds) > FLAT * min(speeds) for speeds in lines)


@matplotlib.rc_context(STYLE)
def throughput(timed: Sequence[GenerationRow], colours: Mapping[str | None, str]) -> str:
    axes, markers = line_axes(map(_label, timed))
    for line in grouped(timed, _label):
        points = sorted((row.prompt_tokens, row.tokens_per_s) for row in line)
        axes.plot(
            *zip(*points, strict=True),
            marker=markers[_label(line[0])],
            color=colours[line[0].model],
            lw=0.9,
            ms=4,
        )
    limits = {row.dtype: row.limit_tokens_per_s for row in timed if row.limit_tokens_per_s}
    for dtype, limit in limits.items():
        axes.axhline(limit, color=INK, linestyle="--", lw=0.8)
        axes.annotate(
            f"bandwidth limit, {dtype}",
            (0.01, limit),
            xycoords=("axes fraction", "data"),
            xytext=(0, -9),
            textcoords="offset points",
            fontsize=7,
        )
    axes.set_xticks(sorted({row.prompt_tokens for row in timed}))
    axes.set(xlabel="Prompt, tokens", ylabel="Tokens per second")
    return finished_lines(axes)
