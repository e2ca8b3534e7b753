"""Scaling: what each strategy gains over one process, and what it costs."""

from collections.abc import Iterator
from operator import itemgetter

from transformerbench.experiments.scaling.records import ParallelConfig, Scaling, parallel_configs
from transformerbench.measure.statistics import (
    ENDS,
    geometric_mean,
    process_medians,
    unpaired_speedup,
    verdict,
)
from transformerbench.pipeline.manifest import Manifest
from transformerbench.reporting.compare import timing
from transformerbench.reporting.tables import (
    OUTCOME,
    ReportSection,
    Row,
    SectionResult,
    Timing,
    disturbed,
    frame,
    grouped,
    results,
    unfinished,
)
from transformerbench.reporting.wording import counted, duration, figure, interval, listing, percent

JOB = ["machine", "device", "model", "dtype", "batch_size", "length"]
COLUMNS = [
    *(*JOB, "strategy", "processes", "threads", "steps", "repeats"),
    *("step_seconds", "step_seconds_low", "step_seconds_high"),
    *("speedup", "speedup_low", "speedup_high", "verdict", "efficiency", "peak_mib"),
    *("communication_share", "loss", "loss_error", "shares_cores", *OUTCOME),
]


def analyse(manifest: Manifest) -> SectionResult:
    rows, findings = [], []
    for entry, shared, job in results(manifest, "scaling", Scaling):
        shared = entry.settings | shared | (job.model_dump(exclude={"teams"}) if job else {})
        found = job.teams if job else parallel_configs(entry.settings)
        single, *several = (
            shared | _timed(team, found[0], job)
            if job
            else shared | team.model_dump(include={"strategy", "processes"})
            for team in found
        )
        # On one process, every strategy is the plain loop.
        names = entry.settings["strategies"] if 1 in entry.settings["processes"] else ["single"]
        own = [single | {"strategy": name} for name in names] + several
        rows += [row for same in grouped(own, itemgetter("strategy")) for row in same]
        findings += _finding(single, [row for row in several if row["status"] == "ok"])
    warnings = unfinished("Scaling", rows) + disturbed("scaling", rows) + _warnings(rows)
    return SectionResult({"scaling": frame(rows, COLUMNS)}, findings, warnings)


def _timed(team: ParallelConfig, single: ParallelConfig, job: Scaling) -> Row:
    row = team.model_dump(include={"strategy", "processes", "status", "reason"})
    if team.status != "ok":
        return row
    row |= team.model_dump(include={"peak_mib", "communication_share", "loss_error"})
    row |= {"loss": team.losses[-1], "shares_cores": team.processes * job.threads > job.cores}
    medians = process_medians(team.step_seconds)
    row |= {f"step_seconds{e}": s for e, s in zip(ENDS, geometric_mean(medians), strict=True)}
    if team is single:
        return row | {"speedup": 1.0, "efficiency": 1.0, "loss_error": None}
    if single.status == "ok":
        gain = unpaired_speedup(medians, process_medians(single.step_seconds))
        row |= {f"speedup{end}": value for end, value in zip(ENDS, gain, strict=True)}
        row |= {"verdict": verdict(gain), "efficiency": gain.value / team.processes}
    return row


def _finding(single: Row, several: list[Row]) -> list[str]:
    if not several:
        return []
    best = min(several, key=itemgetter("step_seconds"))
    text = (
        f"A training step of {best['model']} ({best['device']}, {best['dtype']}, "
        f"{counted(best['batch_size'], 'row')} of {counted(best['length'], 'token')}) took "
        f"{duration(best['step_seconds'])} with {best['strategy']} on {best['processes']} processes"
    )
    if best.get("speedup"):
        text += f", {figure(best['speedup'])} times the speed of one"
        text += interval(best["speedup_low"], best["speedup_high"])
        text += f": {best['verdict']}, at an efficiency of {percent(best['efficiency'])}"
    if single.get("peak_mib"):
        least = min(several, key=itemgetter("peak_mib"))
        text += (
            f". The least memory in each process was {figure(least['peak_mib'])} MiB, with "
            f"{least['strategy']} on {least['processes']}; one alone took "
            f"{figure(single['peak_mib'])}"
        )
    return [f"{text}."]


def _warnings(rows: list[Row]) -> list[str]:
    several = [row for row in rows if row["status"] == "ok" and row["processes"] > 1]
    said = []
    if crowded := [str(row["processes"]) for row in several if row["shares_cores"]]:
        said.append(
            f"Scaling to {listing(crowded)} processes had too few cores for each to have its own, "
            "so those times do not show what more hardware would give."
        )
    if unchecked := [row["model"] for row in several if row["loss_error"] is None]:
        said.append(
            f"One process could not train {listing(unchecked)}, so the losses of several are "
            "checked against nothing, and there is no efficiency."
        )
    return said


def timings(manifest: Manifest) -> Iterator[Timing]:
    for entry, shared, job in results(manifest, "scaling", Scaling):
        shared = entry.settings | shared | (job.model_dump(exclude={"teams"}) if job else {})
        for team in job.teams if job else parallel_configs(entry.settings):
            row = shared | team.model_dump(exclude=None if job else {"status", "reason"})
            more = f"length {entry.settings['length']}"
            most = max(entry.settings["processes"])  # among which the threads are divided
            yield timing("training step", row, process_medians(team.step_seconds), most, more=more)


SECTIONS = (
    ReportSection(
        name="scaling",
        steps=("scaling",),
        analyse=analyse,
        title="On several processes",
        templates=("scaling",),
        figures="transformerbench.experiments.scaling.figures",
        timings=timings,
    ),
)
