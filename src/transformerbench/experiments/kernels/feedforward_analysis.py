"""SAXPY and networks: times, and the size at which the lead changes hands."""

from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter

from transformerbench.experiments.kernels.records import (
    Feedforward,
    KernelCase,
    kernel_cases,
)
from transformerbench.measure.statistics import (
    geometric_mean,
    paired_speedup,
    process_medians,
    verdict,
)
from transformerbench.pipeline.manifest import Manifest
from transformerbench.reporting.compare import timing
from transformerbench.reporting.tables import (
    ENDINGS,
    OUTCOME,
    ReportSection,
    Row,
    SectionResult,
    Timing,
    disturbed,
    frame,
    grouped,
    results,
)
from transformerbench.reporting.wording import figure, listing

WHO = ["machine", "device", "implementation"]
TIMES = [
    *("seconds", "seconds_low", "seconds_high", "kernel_seconds", "seconds_with_transfers"),
    *(
        "against_pytorch",
        "against_pytorch_low",
        "against_pytorch_high",
        "verdict",
        "relative_error",
    ),
]
COLUMNS = {
    "feedforward": [*WHO, "width", "depth", "batch_size", *TIMES, *OUTCOME],
    "saxpy": [*WHO, "size", *TIMES, "gb_per_s", *OUTCOME],
    "crossovers": [
        *WHO,
        "problem",
        "depth",
        "batch_size",
        "below",
        "above",
        "leader_below",
        "words",
    ],
}
SAXPY_BYTES = 12  # for each element: two reads and a write
NO_GPU = {"device": "cuda", "status": "skipped", "reason": "the study's device is not cuda"}


def analyse(manifest: Manifest) -> SectionResult:
    rows, found = [], list(results(manifest, "feedforward", Feedforward))
    for entry, shared, job in found:
        if job:
            rows += [shared | job.model_dump(exclude={"laps"}) | _timed(lap) for lap in job.laps]
        else:
            rows += [_timed(lap) | shared for lap in kernel_cases(entry.settings, shared["device"])]
    part = SectionResult(warnings=_warnings(rows))
    if all(entry.device != "cuda" for entry, _, _ in found):
        on_gpu = [
            lap
            for lap in kernel_cases(found[0][0].settings, "cuda")
            if lap.implementation != "pytorch"
        ]
        rows += [_timed(lap) | NO_GPU | {"machine": manifest.machine_name} for lap in on_gpu]
    timed = [row for row in rows if row["status"] == "ok"]
    for same in grouped(timed, itemgetter("device", "width", "depth", "batch_size", "size")):
        _compare(same)
    tuned = [row for row in timed if row["implementation"].endswith("_tiled") and "verdict" in row]
    lines = grouped(tuned, itemgetter("device", "depth", "batch_size"))
    crossovers = [row for line in lines for row in _crossovers(line)]
    for device in grouped(lines, lambda line: line[0]["device"]):
        part.findings.append(_finding(device, crossovers))
    tables = {"feedforward": [row for row in rows if not row["size"]], "crossovers": crossovers}
    tables["saxpy"] = [row for row in rows if row["size"]]
    part.tables = {name: frame(tables[name], columns) for name, columns in COLUMNS.items()}
    return part


def _timed(lap: KernelCase) -> Row:
    row = lap.model_dump(exclude={"seconds", "seconds_with_transfers"})
    if lap.status != "ok" or not lap.seconds:
        return row
    time = geometric_mean(medians := process_medians(lap.seconds))
    row |= dict(zip(TIMES[:3], time, strict=True)) | {"medians": medians}
    if lap.seconds_with_transfers:
        row["seconds_with_transfers"] = geometric_mean(
            process_medians(lap.seconds_with_transfers)
        ).value
    return row | {"gb_per_s": lap.size and SAXPY_BYTES * lap.size / 1e9 / time.value}


def _compare(rows: list[Row]) -> None:
    """Against the quicker way of PyTorch, eager or under a graph."""
    rivals = [row for row in rows if row["implementation"].startswith("pytorch")]
    for row in (row for row in rows if rivals and row not in rivals):
        gain = paired_speedup(row["medians"], min(rivals, key=itemgetter("seconds"))["medians"])
        row |= dict(zip(TIMES[5:8], gain, strict=True)) | {"verdict": verdict(gain)}


def _crossovers(line: list[Row]) -> Iterator[Row]:
    """Only sizes at which one side is shown to be faster count. A line without any has one row."""
    first = line[0]
    axis = "size" if first["size"] else "width"
    row = {key: first[key] for key in (*WHO, "depth", "batch_size")}
    row["problem"] = "saxpy" if first["size"] else "network"
    leaders = {"faster": first["implementation"], "slower": "PyTorch"}
    decided = [(r[axis], leaders[r["verdict"]]) for r in line if r["verdict"] in leaders]
    changes = [(a, b) for a, b in pairwise(decided) if a[1] != b[1]]
    for (below, before), (above, after) in changes:
        words = f"{before} leads at {axis} {below:,}, and {after} at {above:,}"
        yield row | {"below": below, "above": above, "leader_below": before, "words": words}
    if not decided:
        yield row | {"words": f"neither is shown to lead at any {axis}"}
    elif not changes:
        where = (
            f"every {axis}"
            if len(decided) == len(line)
            else f"{axis} {listing(f'{n:,}' for n, _ in decided)}"
        )
        rest = "" if len(decided) == len(line) else ", and the others are too close to tell"
        yield row | {
            "leader_below": decided[0][1],
            "words": f"no crossover is shown: {decided[0][1]} leads at {where}{rest}",
        }


def _finding(lines: list[list[Row]], crossovers: list[Row]) -> str:
    first = lines[0][0]
    gains = [row["against_pytorch"] for line in lines for row in line]
    span = " to ".join(dict.fromkeys([figure(min(gains)), figure(max(gains))]))
    text = (
        f"On {first['device']}, {first['implementation']} ran networks and SAXPY at {span} times "
        "the speed of PyTorch's quickest way. "
    )
    said = [
        (f"at depth {row['depth']} and batch {row['batch_size']:,}" if row["depth"] else "in SAXPY")
        + f", {row['words']}"
        for row in crossovers
        if row["device"] == first["device"] and row.get("above")
    ]
    if not said:
        return f"{text}No crossover is shown within these sizes."
    more = f"; {len(said) - 2} more are in the report" * (len(said) > 2)
    return f"{text}The lead changes hands: {'; '.join(said[:2])}{more}."


def _warnings(rows: list[Row]) -> list[str]:
    lacking = grouped((r for r in rows if r["status"] != "ok"), itemgetter("status", "reason"))
    named = (row | {"model": f"the kernels' race on {row['device']}"} for row in rows)
    return [
        f"The race of {listing(row['implementation'] for row in same)} "
        f"{ENDINGS[same[0]['status']]}: {same[0]['reason'].rstrip('.')}."
        for same in lacking
    ] + disturbed("feedforward", named)


def timings(manifest: Manifest) -> Iterator[Timing]:
    for entry, shared, job in results(manifest, "feedforward", Feedforward):
        shared |= {"model": ""} | (job.model_dump(exclude={"laps"}) if job else {})
        for lap in job.laps if job else kernel_cases(entry.settings, shared["device"]):
            row = shared | lap.model_dump(exclude=None if job else {"status", "reason"})
            size = f"SAXPY of {lap.size:,}" if lap.size else f"{lap.depth} × {lap.width}"
            yield timing(
                "call", row, process_medians(lap.seconds), more=f"{size}, {lap.implementation}"
            )


SECTIONS = (
    ReportSection(
        name="feedforward",
        steps=("feedforward",),
        analyse=analyse,
        title="Hand-written kernels",
        templates=("feedforward",),
        figures="transformerbench.experiments.kernels.figures",
        timings=timings,
    ),
)
