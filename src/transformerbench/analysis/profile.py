"""Profiles: the costliest operators and kernels."""

from operator import itemgetter

import pandas as pd

from transformerbench.analysis.part import (
    OUTCOME,
    SUBJECT,
    Part,
    Row,
    disturbed,
    frame,
    grouped,
    results,
    subject,
    unfinished,
)
from transformerbench.analysis.traces import Cost, read_costs
from transformerbench.analysis.wording import listing, percent
from transformerbench.results.files import TRACE
from transformerbench.results.manifest import Manifest
from transformerbench.results.profile import Profile

AXES = [*SUBJECT, "engine", "dtype", "batch_size", "rows", "tokens"]
COST = ["rank", "self_ms", "share", "calls", "trace", *OUTCOME]
CALLED_OUT = 3
LONGEST_NAME = 60
NO_KERNELS = (
    "the trace holds no kernels, which happens when the profiler cannot load CUPTI or lacks "
    "permission to use it"
)


def analyse(manifest: Manifest) -> Part:
    operators: list[Row] = []
    kernels: list[Row] = []
    for entry, row, profile in results(manifest, "profile", Profile):
        row |= entry.settings | (profile.model_dump() if profile else {})
        trace = entry.record.with_suffix(TRACE)
        if row["status"] == "ok" and not trace.exists():
            row |= {"status": "failed", "reason": f"its trace is gone; delete {entry.record} too"}
        if row["status"] != "ok":
            operators.append(row)
            continue
        row["trace"] = trace.as_posix()
        costs = read_costs(trace)
        if costs.kernels:
            operators += _rows(row | {"clock": "gpu"}, "operator", costs.gpu_operators)
            kernels += _rows(row, "kernel", costs.kernels)
        else:
            operators += _rows(row | {"clock": "host"}, "operator", costs.host_operators)
            if entry.device == "cuda":
                kernels.append(row | {"status": "skipped", "reason": NO_KERNELS})

    warnings = unfinished("Profiling", operators) + unfinished("The kernel table", kernels)
    warnings += disturbed("profile", operators)
    if blind := [
        subject(r) for r in operators if r.get("clock") == "host" and r["device"] != "cpu"
    ]:
        warnings.append(
            f"The profile of {listing(blind)} shows the host's time to queue work, not the GPU's."
        )
    return Part(
        {
            "operators": frame(operators, [*AXES, "operator", "clock", *COST]),
            "kernels": frame(kernels, [*AXES, "kernel", *COST]),
        },
        _costliest(operators, "operator") + _costliest(kernels, "kernel"),
        warnings,
    )


def _rows(shared: Row, column: str, costs: list[Cost]) -> list[Row]:
    total = sum(cost.self_ms for cost in costs)
    return [
        shared | {column: name, "rank": rank, "self_ms": ms, "share": ms / total, "calls": calls}
        for rank, (name, ms, calls) in enumerate(costs, 1)
    ]


def _costliest(rows: list[Row], column: str) -> list[str]:
    """One sentence for each model and engine, with its datasets' times added up."""
    findings = []
    measured = (row for row in rows if row["status"] == "ok")
    key = itemgetter("device", "model", "engine", "batch_size")
    for same in grouped(measured, lambda row: (key(row), row.get("clock"))):
        times = pd.DataFrame(same).groupby(column)["self_ms"].sum()
        top = (
            f"{_short(str(name))} ({percent(ms / times.sum())})"
            for name, ms in times.nlargest(CALLED_OUT).items()
        )
        first = same[0]
        findings.append(
            f"The costliest {column}s of {first['model']} ({first['engine']}, batch "
            f"{first['batch_size']}, {first['device']}) on {listing(r['dataset'] for r in same)}: "
            f"{listing(top)}."
        )
    return findings


def _short(name: str) -> str:
    name = name.removeprefix("void ")
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"
