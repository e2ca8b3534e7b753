"""Time from the top down, for one trace and for the difference between two."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from transformerbench.reporting.wording import counted, duration, shortened
from transformerbench.traces.diagnosis import Cost, Diagnosis, ranked

Row = dict[str, Any]

NO_SHAPE = "(no shape)"
COLUMNS = ["node", "parent", "level", "name", "calls", "ms", "share"]
# How many an outline shows under each parent, and the least share of busy time for one.
SHOWN = {"operator": (3, 0.03), "shape": (1, 0.08), "kernel": (1, 0.04)}

DIFFERENCE_COLUMNS = ["level", "name", "baseline_ms", "ms", "difference_ms"]


def breakdown(diagnosis: Diagnosis, before: Mapping[str, float] | None = None) -> list[Row]:
    """The nodes, each after its parent. `before` has the stages that precede the trace."""
    rows: list[Row] = []

    def add(parent: Row | None, level: str, name: str, ms: float, **more: Any) -> Row:
        row: Row = dict.fromkeys(COLUMNS) | {"node": len(rows) + 1, "level": level, "name": name}
        row |= {"ms": ms, **more}
        if parent:
            row |= {"parent": parent["node"], "share": ms / parent["ms"] if parent["ms"] else None}
        rows.append(row)
        return row

    busy_ms, idle_ms = diagnosis.traced.busy_ms, sum(diagnosis.idle_ms.values())
    wall = None
    if before:
        wall = add(None, "wall", "wall time", sum(before.values()) + busy_ms + idle_ms)
        for stage, ms in before.items():
            add(wall, "stage", stage, ms)
    running = add(wall, "stage", "running", busy_ms + idle_ms)
    busy = add(running, "state", "busy", busy_ms)
    for name, portion in diagnosis.groups.items():
        group = add(busy, "group", name, portion.ms)
        by_operator = defaultdict(list)
        for line, *_ in portion.rated:
            by_operator[line.operator].append(line)
        for cost in ranked(Cost(x.operator, x.busy_ms, x.calls) for x, *_ in portion.rated):
            operator = add(group, "operator", cost.name, cost.ms, calls=cost.calls)
            for line in by_operator[cost.name]:
                shape = add(
                    operator, "shape", line.shape or NO_SHAPE, line.busy_ms, calls=line.calls
                )
                for kernel in line.kernels:
                    add(shape, "kernel", kernel.name, kernel.busy_ms, calls=kernel.calls)
    idle = add(running, "state", "idle", idle_ms)
    for cause, ms in sorted(diagnosis.idle_ms.items(), key=lambda item: -item[1]):
        add(idle, "cause", cause, ms)
    return rows


def outline(rows: Sequence[Row]) -> list[Row]:
    """Short enough for a page, with a `depth` and a `group`. What is left out is summed up."""
    children = defaultdict(list)
    for row in rows:
        children[row["parent"]].append(row)
    busy_ms = next(row["ms"] for row in rows if row["level"] == "state")

    def walk(row: Row, depth: int, group: str | None) -> Iterator[Row]:
        group, name = row["name"] if row["level"] == "group" else group, shortened(row["name"])
        below = children[row["node"]]
        if row["level"] == "operator" and not below[1:]:  # its only shape needs no row of its own
            name += f" {below[0]['name']}" * (below[0]["name"] != NO_SHAPE)
            below = children[below[0]["node"]]
        yield row | {"name": name, "depth": depth, "group": group}
        shown = below
        if below and (level := below[0]["level"]) in SHOWN:
            most, least = SHOWN[level]
            shown = [child for child in below[:most] if child["ms"] >= least * busy_ms]
        for child in shown:
            yield from walk(child, depth + 1, group)
        if shown and (rest := below[len(shown) :]):
            totals = {key: sum(child[key] for child in rest) for key in ("calls", "ms", "share")}
            named = {"name": counted(len(rest), f"other {level}"), "depth": depth + 1}
            yield rest[0] | totals | named | {"group": group}

    return list(walk(rows[0], 0, None))


def differences(baseline: Diagnosis, other: Diagnosis) -> list[dict[str, Any]]:
    """Empty unless both have the same clock. Each level's differences add up, like its times."""
    if baseline.traced.clock != other.traced.clock:
        return []
    rows = []
    for (level, before), after in zip(
        _levels(baseline).items(), _levels(other).values(), strict=True
    ):
        found = [
            (level, name, old := before.get(name, 0), new := after.get(name, 0), new - old)
            for name in before | after
        ]
        found.sort(key=lambda row: 0 if level == "state" else -abs(row[-1]))
        rows += [dict(zip(DIFFERENCE_COLUMNS, row, strict=True)) for row in found]
    return rows


def _levels(diagnosis: Diagnosis) -> dict[str, dict[str, float]]:
    traced = diagnosis.traced
    operators = ranked(Cost(line.operator, line.busy_ms, 0) for line in traced.lines)
    return {
        "stage": {"running": diagnosis.whole.ms},
        "state": {"busy": traced.busy_ms, "idle": diagnosis.whole.idle_ms},
        "cause": diagnosis.idle_ms,
        "group": {group: portion.ms for group, portion in diagnosis.groups.items()},
        "operator": {cost.name: cost.ms for cost in operators},
    }


def difference_words(names: tuple[str, str], baseline: Diagnosis, other: Diagnosis) -> str:
    if not (rows := differences(baseline, other)):
        return f"{names[1]} cannot be set beside {names[0]}, since only one of them has GPU times."
    parts = [row for row in rows if row["level"] == "operator" or row["name"] == "idle"]
    most = max(parts, key=lambda row: abs(row["difference_ms"]))
    text = (
        f"{names[1]} runs for {duration(other.whole.ms / 1e3)}, and {names[0]} for "
        f"{duration(baseline.whole.ms / 1e3)}."
    )
    if change := most["difference_ms"]:
        what = "idle time" if most["level"] == "state" else shortened(most["name"])
        text += (
            f" The largest change is {duration(abs(change) / 1e3)} "
            f"{'more' if change > 0 else 'less'} in {what}."
        )
    steps = other.traced.steps, baseline.traced.steps
    if steps[0] and steps[1] and steps[0] != steps[1]:
        text += (
            f" They hold {steps[0]:,} and {counted(steps[1], 'step')}, which these totals do not "
            "allow for."
        )
    return text
