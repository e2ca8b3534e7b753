"""The frontier's section of the report: what fits where, and how long an epoch would take."""

import math
from collections.abc import Iterator, Sequence

from transformerbench.experiments.frontier.tables import (
    EpochRow,
    FrontierRow,
    GpuRow,
    ProbeRow,
    frontier_tables,
)
from transformerbench.jobs.manifest import Manifest, grid_words
from transformerbench.jobs.rows import grouped
from transformerbench.reporting.tables import (
    ENDINGS,
    ReportSection,
    SectionResult,
    table_of,
    why_and_remedy,
)
from transformerbench.training.traits import TRAINING_TRAITS
from transformerbench.wording import counted, duration, listing, money

MAX_FINDINGS = 3  # of each kind, on the first page
MAX_FRONTIERS = 5  # in one finding


def analyse(manifest: Manifest) -> SectionResult:
    frontier, probes, gpus, epochs, notes = frontier_tables(manifest)
    return SectionResult(
        tables={
            "frontier": table_of(FrontierRow, frontier),
            "probes": table_of(ProbeRow, probes),
            "gpus": table_of(GpuRow, gpus),
            "epochs": table_of(EpochRow, epochs),
        },
        findings=list(_findings(frontier, epochs)),
        warnings=[*_warnings(frontier, epochs), *dict.fromkeys(notes)],
    )


def _findings(frontier: list[FrontierRow], epochs: list[EpochRow]) -> Iterator[str]:
    found = [row for row in frontier if row.status == "ok"]
    measured = [row for row in found if row.source == "measured"]
    elsewhere = [row for row in found if not row.device]
    for rows in (measured, elsewhere):
        for own in grouped(rows, lambda row: row.model)[:MAX_FINDINGS]:
            yield _fit_finding([row for row in own if row.workload == own[0].workload])
    timed = [row for row in epochs if row.status == "ok"]
    passes = grouped(timed, lambda r: (r.model, r.dataset, r.mode, r.lora_rank, r.weights))
    yield from map(_epoch_finding, passes[:MAX_FINDINGS])


def _fit_finding(rows: list[FrontierRow]) -> str:
    """For one model and workload. Targets on which the same fits are named together."""
    alike = grouped(grouped(rows, lambda row: row.target), what_fits)
    frontiers = "; ".join(
        f"on {listing(target[0].place for target in same)}, {what_fits(same[0])}"
        for same in alike[:MAX_FRONTIERS]
    )
    first = rows[0]
    return (
        f"{first.source.capitalize()} to fit, for {first.model} ({first.workload.words()}): "
        f"{frontiers}."
    )


def what_fits(rows: Sequence[FrontierRow]) -> str:
    """The two ends of one target's frontier, in words."""
    rows = sorted(rows, key=lambda row: row.batch_size)
    if not any(row.longest_fit for row in rows):
        return f"nothing at batch {rows[0].batch_size}"
    unlimited = [row for row in rows if not row.shortest_failure]
    limited = [row for row in rows if row.shortest_failure]
    if unlimited:
        first = unlimited[-1]
        text = f"all {first.longest_fit:,} tokens"
    else:
        first = limited[0]
        text = f"{first.longest_fit:,} tokens" if first.longest_fit else "nothing"
    text += f" at batch {first.batch_size}"
    if limited and (last := limited[-1]) is not first:
        tokens = f"{last.longest_fit:,}" if last.longest_fit else "nothing"
        text += f" and {tokens} at batch {last.batch_size}"
    return text


def _epoch_finding(rows: list[EpochRow]) -> str:
    """Each GPU at its fastest setting, of which the fastest and the slowest are named."""

    def seconds(row: EpochRow) -> tuple[float, bool]:
        """Where the host sets the pace, the engines tie."""
        return float(f"{row.seconds or math.inf:.3g}"), not TRAINING_TRAITS[row.engine].packs

    best = [min(own, key=seconds) for own in grouped(rows, lambda row: row.gpu)]
    best.sort(key=seconds)
    fastest, slowest = best[0], best[-1]
    what = "an epoch" if fastest.mode == "training" else "a pass"
    text = (
        f"Predicted time for {what} of {fastest.model} on {fastest.dataset} "
        f"({_setting(fastest)}): {_time(fastest)}"
    )
    if slowest is not fastest:
        text += f", against {_time(slowest)}"
        if _setting(slowest) != _setting(fastest):
            text += f" with {_setting(slowest)}"
    if costs := {row.gpu: row.cost for row in best if row.cost is not None}:
        gpu, cost = min(costs.items(), key=lambda item: item[1])
        verb = "costs least, at" if len(costs) > 1 else "costs"
        text += f". At the study's prices, the {gpu} {verb} {money(cost)}"
    return f"{text}."


def _time(row: EpochRow) -> str:
    low, high = duration(row.seconds_low), duration(row.seconds_high)
    return f"{duration(row.seconds)} on the {row.gpu} ({low} to {high}, {row.basis} efficiency)"


def _setting(row: EpochRow) -> str:
    text = f"{row.engine}, {row.dtype}, {row.attention}, batch {row.batch_size}"
    more = {name: getattr(row, name) for name in ("lora_rank", "weights", "gradient_checkpointing")}
    new = [f"generating {counted(row.new_tokens, 'token')}"] if row.new_tokens else []
    return ", ".join([text, *grid_words(more), *new])


def _warnings(frontier: list[FrontierRow], epochs: list[EpochRow]) -> Iterator[str]:
    missing = (row for row in frontier if row.status != "ok")
    for same in grouped(missing, lambda row: (row.source, row.status, row.reason)):
        yield (
            f"The {same[0].source} frontier {ENDINGS[same[0].status]} for "
            f"{listing(str(row.model) for row in same)} in {listing(row.dtype for row in same)}: "
            f"{why_and_remedy(same[0])}"
        )
    if spilled := [row for row in frontier if "spilled" in (row.failure or "")]:
        yield (
            f"When a batch does not fit, {spilled[0].place} gives no error: the driver spills "
            "into host memory, and steps slow down. Stay below the longest fit."
        )
    if disturbed := [str(row.model) for row in frontier if row.other_gpu_processes]:
        yield (
            "Other programs held some of the GPU's memory while the frontier of "
            f"{listing(disturbed)} was measured. Measure again on an idle GPU, with "
            "--forcerun frontier."
        )
    too_large = []
    for own in grouped(epochs, lambda row: (row.model, row.dataset)):
        statuses = {row.status for row in own}
        if "out_of_memory" in statuses and "ok" not in statuses:
            too_large.append(f"{own[0].model} on {own[0].dataset}")
    if too_large:
        yield (
            f"No epoch of {listing(too_large)} is predicted to fit on the study's GPUs at these "
            "batch sizes. Add a smaller one to frontier.batch_sizes."
        )


SECTIONS = (
    ReportSection(
        name="frontier",
        steps=("frontier", "predict"),
        analyse=analyse,
        tables={"frontier": FrontierRow, "probes": ProbeRow, "gpus": GpuRow, "epochs": EpochRow},
        title="What fits where",
        templates=("frontier",),
        figures="transformerbench.experiments.frontier.figures",
        files_only=("probes",),
        shown_once=("predict",),
    ),
)
