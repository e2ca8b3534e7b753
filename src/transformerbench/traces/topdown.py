"""Time from the top down, for one trace and for the difference between two."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

from transformerbench.jobs.rows import grouped
from transformerbench.traces.diagnosis import Diagnosis, ranked
from transformerbench.wording import counted, duration, shortened

NO_SHAPE = "(no shape)"
# How many an outline shows under each parent, and the least share of busy time for one.
SHOWN = {"operator": (3, 0.03), "shape": (1, 0.08), "kernel": (1, 0.04)}


@dataclass(kw_only=True)
class Node:
    """A part of the time. The names are columns of breakdown.csv, and keys of `trace --json`."""

    node: int  # its number, from 1
    parent: int | None = None
    level: str
    name: str
    calls: int | None = None
    ms: float
    share: float | None = None  # of its parent


class OutlineEntry(NamedTuple):
    node: Node
    depth: int
    group: str | None  # of operators, that the node is or lies in


@dataclass(kw_only=True)
class Difference:
    """The names are columns of side_by_side.csv, and keys of `trace --json`."""

    level: str
    name: str
    baseline_ms: float
    ms: float
    difference_ms: float


def breakdown(diagnosis: Diagnosis, before: Mapping[str, float] | None = None) -> list[Node]:
    """The nodes, each after its parent. `before` has the stages that precede the trace."""
    nodes: list[Node] = []

    def add(
        parent: Node | None, level: str, name: str, ms: float, calls: int | None = None
    ) -> Node:
        node = Node(node=len(nodes) + 1, level=level, name=name, calls=calls, ms=ms)
        if parent:
            node.parent, node.share = parent.node, ms / parent.ms if parent.ms else None
        nodes.append(node)
        return node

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
        lines = [each.line for each in portion.rated]
        by_operator = {same[0].operator: same for same in grouped(lines, attrgetter("operator"))}
        for cost in ranked((line.operator, line.busy_ms, line.calls) for line in lines):
            operator = add(group, "operator", *cost)
            for line in by_operator[cost.name]:
                shape = add(operator, "shape", line.shape or NO_SHAPE, line.busy_ms, line.calls)
                for kernel in line.kernels:
                    add(shape, "kernel", kernel.name, kernel.busy_ms, kernel.calls)
    idle = add(running, "state", "idle", idle_ms)
    for cause, ms in sorted(diagnosis.idle_ms.items(), key=lambda item: -item[1]):
        add(idle, "cause", cause, ms)
    return nodes


def outline(nodes: Sequence[Node]) -> list[OutlineEntry]:
    """A breakdown that is short enough for a page. What is left out is summed up."""
    children = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    busy_ms = next(node.ms for node in nodes if node.level == "state")

    def walk(node: Node, depth: int, group: str | None) -> Iterator[OutlineEntry]:
        if node.level == "group":
            group = node.name
        name, below = shortened(node.name), children[node.node]
        if node.level == "operator" and len(below) == 1:  # its only shape needs no row of its own
            if below[0].name != NO_SHAPE:
                name += f" {below[0].name}"
            below = children[below[0].node]
        yield OutlineEntry(replace(node, name=name), depth, group)
        shown = below
        if below and below[0].level in SHOWN:
            most, least = SHOWN[below[0].level]
            shown = [child for child in below[:most] if child.ms >= least * busy_ms]
        for child in shown:
            yield from walk(child, depth + 1, group)
        if shown and (rest := below[len(shown) :]):
            yield OutlineEntry(_summed(rest), depth + 1, group)

    return list(walk(nodes[0], 0, None))


def _summed(siblings: list[Node]) -> Node:
    return replace(
        siblings[0],
        name=counted(len(siblings), f"other {siblings[0].level}"),
        calls=sum(node.calls or 0 for node in siblings),
        ms=sum(node.ms for node in siblings),
        share=sum(node.share or 0 for node in siblings),
    )


def differences(baseline: Diagnosis, other: Diagnosis) -> list[Difference]:
    """Empty unless both have the same clock. Each level's differences add up, like its times."""
    if baseline.traced.clock != other.traced.clock:
        return []
    rows, other_levels = [], _levels(other)
    for level, before in _levels(baseline).items():
        after = other_levels[level]
        times = ((name, before.get(name, 0), after.get(name, 0)) for name in before | after)
        found = [
            Difference(level=level, name=name, baseline_ms=old, ms=new, difference_ms=new - old)
            for name, old, new in times
        ]
        if level != "state":  # busy stays before idle
            found.sort(key=lambda row: -abs(row.difference_ms))
        rows += found
    return rows


def _levels(diagnosis: Diagnosis) -> dict[str, dict[str, float]]:
    traced = diagnosis.traced
    operators = ranked((line.operator, line.busy_ms, 0) for line in traced.lines)
    return {
        "stage": {"running": diagnosis.whole.ms},
        "state": {"busy": traced.busy_ms, "idle": diagnosis.whole.idle_ms},
        "cause": diagnosis.idle_ms,
        "group": {group: portion.ms for group, portion in diagnosis.groups.items()},
        "operator": {cost.name: cost.ms for cost in operators},
    }


def difference_words(names: tuple[str, str], baseline: Diagnosis, other: Diagnosis) -> str:
    if not (rows := differences(baseline, other)):
        return f"{names[1]} cannot be compared with {names[0]}: only one of them has GPU times."
    causes = [row for row in rows if row.level == "operator" or row.name == "idle"]
    most = max(causes, key=lambda row: abs(row.difference_ms))
    text = (
        f"{names[1]} runs for {duration(other.whole.ms / 1e3)}, and {names[0]} for "
        f"{duration(baseline.whole.ms / 1e3)}."
    )
    if change := most.difference_ms:
        what = "idle time" if most.level == "state" else shortened(most.name)
        text += (
            f" The largest change is {duration(abs(change) / 1e3)} "
            f"{'more' if change > 0 else 'less'} in {what}."
        )
    steps, before = other.traced.steps, baseline.traced.steps
    if steps and before and steps != before:
        text += (
            f" They hold {steps:,} and {counted(before, 'step')}, which these totals do not "
            "allow for."
        )
    return text
