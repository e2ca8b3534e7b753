"""Fine-tuning's figures. A configuration goes by its number, so that no user's text is in them."""

import math
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import (
    MaxNLocator,
)

from transformerbench.experiments.finetune.rows import (
    ConfigurationRow,
    CurvePoint,
    PublishedRow,
    TrainingRow,
)
from transformerbench.jobs.manifest import grid_words
from transformerbench.jobs.rows import grouped
from transformerbench.recommend.classifiers import BaselineRow
from transformerbench.reporting.figures import (
    INK,
    STYLE,
    WIDTH_INCHES,
    address,
    log_axis,
    score_axis,
)
from transformerbench.tasks.kinds import TASKS

MOST_NUMBERED = 24  # with more configurations, only the efficient ones are numbered
CURVES_ACROSS = 4


def differing(row: TrainingRow, rows: Sequence[TrainingRow]) -> list[str]:
    """The settings of `row` in which the rows differ."""
    own, others = row.on_device, [other.on_device for other in rows]
    varied = [key for key in own if any(other[key] != own[key] for other in others)]
    return grid_words({key: own[key] for key in varied})


def shared(rows: Sequence[TrainingRow]) -> list[str]:
    varied = differing(rows[0], rows)
    return [word for word in grid_words(rows[0].on_device) if word not in varied]


def best_first(rows: Sequence[ConfigurationRow]) -> list[ConfigurationRow]:
    return sorted(rows, key=lambda row: (row.status != "ok", -row.score_by(row.metric)))


@matplotlib.rc_context(STYLE)
def trade_off(
    scored: Sequence[ConfigurationRow],
    baselines: Sequence[BaselineRow],
    published: Sequence[PublishedRow],
    colours: Mapping[str, str],
) -> str:
    """The score against training time."""
    metric = scored[0].metric
    axes = Figure(figsize=(WIDTH_INCHES, 2.3)).add_axes((0.09, 0.17, 0.71, 0.8))
    seconds = {row.configuration: row.train_seconds or 0 for row in scored}
    efficient = sorted((r for r in scored if r.efficient), key=lambda r: seconds[r.configuration])
    axes.step(
        [seconds[row.configuration] for row in efficient],
        [row.score_by(metric) for row in efficient],
        where="post",
        color="#999999",
        lw=0.8,
    )
    for row in scored:
        at, colour = (seconds[row.configuration], row.score_by(metric)), colours[str(row.model)]
        axes.plot(
            [at[0]] * 2, np.array([row.score_low, row.score_high], float), color=colour, lw=0.8
        )
        axes.plot(*at, "o", color=colour, markerfacecolor=colour if row.efficient else "white")
        if row.efficient or len(scored) <= MOST_NUMBERED:
            axes.annotate(str(row.configuration), at, xytext=(5, 2), textcoords="offset points")
    baselines = [row for row in baselines if row.scores[metric] is not None]
    for baseline, style in zip(baselines, (":", "--"), strict=False):
        axes.axhline(
            baseline.score_by(metric), color=INK, linestyle=style, lw=0.9, label=baseline.floor
        )
    for number, score in enumerate(published if metric == "accuracy" else []):
        label = None if number else "published"
        axes.axhline(score.accuracy, color="#999999", linestyle="-.", lw=0.9, label=label)
    log_axis(axes, seconds.values(), 1.7)
    axes.set(
        xlabel="Training time of a fold, s",
        ylabel=TASKS[scored[0].label_kind].score_heading(metric),
    )
    score_axis(axes, metric)
    axes.grid(color="#eeeeee")
    if baselines or published:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return address(axes)


@matplotlib.rc_context(STYLE)
def curves(configurations: Sequence[Sequence[CurvePoint]], colours: Mapping[str, str]) -> str:
    """One panel for each configuration's points."""
    across = min(CURVES_ACROSS, len(configurations))
    down = math.ceil(len(configurations) / across)
    height = 0.2 + 1.35 * down
    margins = {
        "left": 0.09,
        "right": 0.98,
        "top": 1 - 0.22 / height,
        "bottom": 0.4 / height,
        "hspace": 0.6,
    }
    grid = Figure(figsize=(WIDTH_INCHES, height)).subplots(
        down, across, sharey=True, squeeze=False, gridspec_kw=margins
    )
    for axes, points in zip(grid.flat, configurations, strict=False):
        for line in grouped(points, lambda point: (point.fold, point.split)):
            epochs = [point.epoch for point in line if point.loss is not None]
            losses = [point.loss for point in line if point.loss is not None]
            if line[0].split == "train":
                axes.plot(epochs, losses, color=colours[line[0].model], lw=0.8)
            else:
                axes.plot(epochs, losses, "o:", color=INK, lw=0.6, ms=3)
        axes.set_title(f"Configuration {points[0].configuration}", fontsize=8)
        axes.set_xlim(0, max(1.05, axes.get_xlim()[1]))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for axes in grid.flat[len(configurations) :]:
        axes.set_visible(False)
    for axes in grid[-1]:
        axes.set_xlabel("Epoch")
    for axes in grid[:, 0]:
        axes.set_ylabel("Loss")
    # One that diverged must not flatten the others.
    highest = [max(point.loss or 0 for point in points) for points in configurations]
    grid[0, 0].set_ylim(0, 1.05 * min(max(highest), 2 * min(highest)) or 1)
    return address(grid[0, 0])
